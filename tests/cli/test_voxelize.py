from pathlib import Path

import numpy as np
import pytest
import trimesh

from geomrecon import io


@pytest.fixture(autouse=True)
def brick(run):
    trimesh.creation.box(bounds=[(10, 0, 0), (18, 3, 5)]).export("brick.stl")


@pytest.mark.parametrize("output", ["brick.binvox", "brick.npy"])
def test_a_brick_is_centred_and_filled(run, output):
    done = run("voxelize", "-r", 8, "brick.stl", "-o", output)
    assert done.status == 0 and "side 8 centred at (14, 1.5, 2.5)" in done.out
    expected = np.zeros((1, 8, 8, 8))
    expected[:, 1:7, 2:6] = 1
    assert np.array_equal(io.load_voxels(output), expected)


def test_binvox_says_where_the_mesh_was(run):
    run("voxelize", "brick.stl", "-o", "brick.binvox")
    assert b"\ntranslate 10 -2.5 -1.5\nscale 8\n" in Path("brick.binvox").read_bytes()


def test_a_hollow_grid_that_is_not_a_cube(run):
    run("voxelize", "brick.stl", "-o", "brick.npy", "-r", "8,12,4", "--no-fill")
    grid = np.load("brick.npy")
    assert grid.shape == (8, 12, 4) and grid[4, 6].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-r", 100_000], "512"),
        (["-r", 0], "above 0"),
        (["-r", "8,8"], "one count or three"),
        (["--no-fit"], "cube"),
        (["-o", "brick.stl"], ".binvox, .npy"),
        (["-o", "absent/brick.npy"], "absent/brick.npy: No such file"),
    ],
)
def test_bad_options(refusal, options, cause):
    assert cause in refusal("voxelize", "brick.stl", "-o", "brick.npy", *options)


def test_voxelize_does_not_overwrite_input(refusal):
    contents = Path("brick.stl").read_bytes()
    Path("link.npy").symlink_to("brick.stl")
    assert "overwrite the input brick.stl" in refusal("voxelize", "brick.stl", "-o", "link.npy")
    assert Path("brick.stl").read_bytes() == contents


@pytest.mark.parametrize("output", ["absent/brick.npy", "brick.txt"])
def test_voxelize_checks_output_before_reading(refusal, output):
    assert output in refusal("voxelize", "missing.obj", "-o", output)
