import csv
import json
import os
import sys
from io import BytesIO, TextIOWrapper
from pathlib import Path

import pytest
from pytorch3d.utils import ico_sphere

from geomrecon import io
from geomrecon.metrics import compare_meshes

BALL = ico_sphere(2)
FOLDERS = ("compare", "pred", "true", "--samples", 3000)


def save(path, scale=1.0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    io.save_mesh(path, BALL.scale_verts(scale))


def pairs(done):
    return {pair["name"]: pair for pair in json.loads(done.out)["pairs"]}


def test_two_files_score_as_in_the_library(run):
    save("big.obj", 1.08)
    save("ball.ply")
    done = run("compare", "big.obj", "ball.ply", "--format", "json")
    assert (done.status, done.err) == (0, "")
    found = pairs(done)["ball.ply"]
    # The ball is rescaled to radius 5, so the gap is 0.4.
    assert found["chamfer"] == pytest.approx(2 * 0.4**2, rel=0.1)
    assert (found["f1@0.3"], round(found["f1@0.5"], 2)) == (0, 1)
    expected = compare_meshes(BALL.scale_verts(1.08), BALL).chamfer.item()
    assert found["chamfer"] == pytest.approx(expected, rel=1e-4)

    table = run("compare", "big.obj", "ball.ply", "--no-rescale", "--thresholds", "0.05,0.2").out
    heading, row = table.splitlines()
    assert heading.endswith("F1@0.05 %  F1@0.2 %") and row.split()[-2:] == ["0.0", "100.0"]


def test_bad_files_are_reported_and_the_rest_are_scored(run):
    for name in ("sub/good", "broken", "empty", "missing", "twice"):
        save(f"true/{name}.obj")
    for name in ("sub/good.glb", "twice.ply", "twice.stl", "spare.obj", "unscored.obj"):
        save(f"pred/{name}")
    Path("pred/broken.obj").write_text("v 1 2\n")
    Path("pred/empty.obj").write_text("# nothing\n")
    Path("true/unscored.obj").write_text("# nothing\n")
    Path("true/._good.obj").write_bytes(b"\0\5")

    done = run(*FOLDERS, "--format", "json")
    sheet = json.loads(done.out)
    assert done.status == 1
    assert sheet["counts"] == {"ok": 1, "failed": 4, "bad_target": 1}
    assert pairs(done)["sub/good.obj"]["f1@0.5"] == pytest.approx(1, abs=0.01)
    assert sheet["mean"]["f1@0.5"] == pytest.approx(1 / 5, abs=0.01)
    assert sheet["mean"]["chamfer"] is None
    causes = ["spare.obj", "three coordinates", "empty", "no prediction", "twice.stl", "no surface"]
    for line, cause in zip(done.err.splitlines(), causes, strict=True):
        assert cause in line
    assert "1 scored, 4 failed" in run(*FOLDERS).out


def test_the_suffix_of_the_output_chooses_the_format(run):
    save("pred/a.obj")
    save("true/a.obj")
    assert run(*FOLDERS, "-o", "scores.json").out == run(*FOLDERS, "-o", "scores.csv").out == ""
    (pair,) = json.loads(Path("scores.json").read_text())["pairs"]
    (row,) = csv.DictReader(Path("scores.csv").read_text().splitlines())
    assert row == {key: "" if value is None else str(value) for key, value in pair.items()}


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_file_names_stay_text(run, form):
    Path("pred").mkdir()
    for name in ("=1+1", "\x1b[2Jred\nline", '@a,"b"', os.fsdecode(b"caf\xe9")):
        save(f"true/{name}.obj")
    done = run(*FOLDERS, "--format", form)
    assert (done.out + done.err).replace("\n", "").isprintable() and done.err.count("\n") == 4
    if form == "csv":
        names = {row["name"] for row in csv.DictReader(done.out.splitlines())}
        assert names == {"'=1+1.obj", r"\x1b[2Jred\nline.obj", '\'@a,"b".obj', r"caf\udce9.obj"}


def test_linked_folders_are_followed_but_not_in_circles(run):
    save("pred/link/a.obj")
    save("elsewhere/a.obj")
    Path("true").mkdir()
    Path("true/link").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../true")
    assert list(pairs(run(*FOLDERS, "--format", "json"))) == ["link/a.obj"]


def test_progress_shows_on_a_terminal_only(run, monkeypatch):
    save("pred/a.obj")
    save("true/a.obj")
    assert run(*FOLDERS).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/1" in run(*FOLDERS).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["a.obj", "absent.obj"], "absent.obj: No such file"),
        (["a.obj", "empty"], "two files or two directories"),
        (["empty", "empty"], "holds no file"),
        (["a.obj", "a.obj", "-o", "absent/scores.csv"], "absent: No such file"),
        (["a.obj", "a.obj", "-o", "a.obj"], "is a mesh"),
        (["a.obj", "a.obj", "--thresholds", "nan"], "above 0"),
        (["a.obj", "a.obj", "--samples", 10**12], "at most"),
    ],
)
def test_bad_arguments(refusal, words, cause):
    save("a.obj")
    Path("empty").mkdir()
    assert cause in refusal("compare", *words)


@pytest.mark.parametrize(("output", "cause"), [(".", "Is a directory"), ("s.xlsx", "must end in")])
def test_a_useless_output_is_refused_before_any_mesh_is_read(refusal, output, cause):
    Path("broken.obj").write_text("f 1 2 3")
    assert cause in refusal("compare", "broken.obj", "broken.obj", "-o", output)


def test_compare_pairs_normalization_forms_and_skips_side_files(run):
    save("pred/e\u0301/u\u0308.obj")
    save("pred/e\u0301/u\u0308.ply", 2)
    save("true/é/ü.obj")
    for name in ("ü.mtl", "ü.bin", "ü.png"):
        Path("true/é", name).write_text("side file")
    done = run(*FOLDERS, "--format", "json")
    (warning,) = done.err.splitlines()
    assert done.status == 0 and warning.endswith(
        "1 in pred had no target, such as e\u0301/u\u0308.ply"
    )
    assert {name: pair["f1@0.5"] > 0.9 for name, pair in pairs(done).items()} == {"é/ü.obj": True}


@pytest.mark.parametrize("output", ["symlink.csv", "hardlink.csv", "true/a.mtl"])
@pytest.mark.parametrize("inputs", [("pred", "true"), ("pred/a.obj", "true/a.obj")])
def test_compare_does_not_overwrite_input(refusal, inputs, output):
    save("pred/a.obj")
    save("true/a.obj")
    Path("true/a.mtl").write_text("newmtl wood")
    Path("symlink.csv").symlink_to("true/a.obj")
    Path("hardlink.csv").hardlink_to("pred/a.obj")
    contents = Path(output).read_bytes()
    assert "a." in refusal("compare", *inputs, "--format", "csv", "-o", output)
    assert Path(output).read_bytes() == contents


def test_compare_escapes_name_that_stdout_cannot_encode(run, monkeypatch):
    save("椅子.obj")
    monkeypatch.setattr(sys, "stdout", stdout := TextIOWrapper(BytesIO(), "ascii"))
    assert run("compare", "椅子.obj", "椅子.obj", "--samples", 10).status == 0
    stdout.seek(0)
    assert r"\u6905\u5b50.obj" in stdout.read()
