from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from geomrecon.training import tables
from geomrecon.training.report import ExperimentOptions, write_sections


def test_class_table_renders_class_names_as_text():
    names = [
        "a | b",
        "<b>c</b>",
        "*d* _e_ `f` ~~g~~",
        "![h](i)",
        "&lt; & j\\|",
        "$k$",
        "l_m",
        "椅子",
    ]
    precision = dict.fromkeys(["box", *(f"box/{name}" for name in [*names, "n\no\x1b[31m"])], 0.5)
    text = tables.class_table({"# row|": (precision, "box")})
    html = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    header, row = ([cell.text for cell in tr] for tr in ElementTree.fromstring(html).iter("tr"))
    assert header[1:] == [*names, r"n\no\x1b[31m", "mean"]
    assert row == ["# row|", *["50.0"] * 10]
    assert " l_m " in text


def write_report(directory, text, split="test", seeds=3):
    options = ExperimentOptions("silhouettes", split, seeds)
    pictures = {"comparison.png": Image.new("RGB", (1, 1))}
    return write_sections(directory, options, 1, 1, {"Scores": (str, text)}, pictures)


def test_write_sections_replaces_only_results_with_fewer_seeds(tmp_path):
    write_report(tmp_path, "one seed", seeds=1)
    expected = write_report(tmp_path, "three seeds")
    write_report(tmp_path, "three seeds")
    assert len(list(tmp_path.iterdir())) == 3
    with pytest.warns(UserWarning, match=r"report-2\.md"):
        fewer_seeds = write_report(tmp_path, "two seeds", seeds=2)
    with pytest.warns(UserWarning, match=r"report-3\.md"):
        other_split = write_report(tmp_path, "val", split="val", seeds=4)
    reports = [(tmp_path / f"report{suffix}.md").read_text() for suffix in ("", "-2", "-3")]
    assert reports == [expected, fewer_seeds, other_split]


def test_write_sections_keeps_user_file(tmp_path):
    (tmp_path / "report.md").write_text("my notes")
    with pytest.warns(UserWarning, match=r"report-2\.md"):
        write_report(tmp_path, "scores")
    assert (tmp_path / "report.md").read_text() == "my notes"
