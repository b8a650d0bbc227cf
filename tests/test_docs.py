"""Runs the `python` blocks of the README and of each page, top to bottom, in an empty folder."""

import os
import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\b[^\n]*\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
OUTSIDE_DATA = ("pix3d", "/usr/share/sweethome3d/furniture")
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if folder := os.environ.get("GEOMRECON_TEST_DATA"):
        Path("pix3d").symlink_to(Path(folder, "pix3d"))
    text, names = page.read_text("utf-8"), {"__name__": "page"}
    for block in BLOCK.finditer(text):
        if any(f'"{path}"' in block[2] and not Path(path).exists() for path in OUTSIDE_DATA):
            continue
        # Blank lines in front make a traceback name the page's own line.
        code = "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        exec(compile(code, page, "exec"), names)
