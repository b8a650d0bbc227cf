"""Each example runs with --quick in an empty folder, and shows what it claims to."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import settings

FOLDER = Path(__file__).parents[1] / "examples"


def figures(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text)]


def agree(text):
    rows = [figures(line) for line in text.splitlines()[1:]]
    return rows == [[400, 200, 0.48, -0.6, -0.64]] * 3


CLAIMS = {
    "snap_mesh": lambda text: figures(text)[2] < figures(text)[0] / 2,
    "learn_alpha": lambda text: figures(text)[1] > 2 * figures(text)[9],
    "projection_loss": lambda text: figures(text)[1] > 2 * figures(text)[0],
    "recover_pose": lambda text: figures(text)[2] < 2 < 15 < figures(text)[0],
    "carve_shape": lambda text: figures(text)[2] > max(figures(text)[0], 0.7),
    "convert_cameras": agree,
    "score_predictions": lambda text: "100.0%" in text and "mean" in text,
    "train_and_reconstruct": lambda text: Path("outputs/room/scene.glb").exists(),
    "property_test": lambda text: [part.count("broken") for part in text.split("mended")] == [2, 0],
}


def test_every_example_is_listed_here_and_in_the_docs():
    assert {path.stem for path in FOLDER.glob("*.py")} == {*CLAIMS, "demo"}
    page = (FOLDER.parent / "docs" / "examples.md").read_text("utf-8")
    assert all(f'--8<-- "examples/{name}.py"' in page for name in CLAIMS)


@pytest.mark.parametrize("name", CLAIMS)
def test_an_example_shows_its_claim(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    try:
        runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    finally:
        settings.load_profile("seeded")
    assert CLAIMS[name](text := capsys.readouterr().out), text
