import re

import pytest
import torch
from PIL import Image

from examples import demo
from geomrecon import Camera, Pose, metrics, project_voxels
from geomrecon.io import load_mesh


def run(capsys, folder, *arguments):
    """The printed errors, as name: (before, after)."""
    demo.main([*map(str, arguments), "--output", str(folder)])
    rows = re.findall(r"^  (\w+).*?([\d.]+) -> ([\d.]+)$", capsys.readouterr().out, re.MULTILINE)
    return {name: (float(before), float(after)) for name, before, after in rows}


def test_the_demo_lowers_every_error_and_draws_a_picture(capsys, tmp_path):
    errors = run(capsys, tmp_path / "new")
    assert errors["angle"][1] < errors["angle"][0] / 3
    assert errors["rotation"][1] < 1 < 20 < errors["rotation"][0]
    assert errors["translation"][1] < 0.02 < 0.4 < errors["translation"][0]
    with Image.open(tmp_path / "new" / "demo.png") as picture:
        assert picture.getcolors(256) is None


def test_the_demo_snaps_the_real_chair(capsys, tmp_path, shared_data, monkeypatch):
    monkeypatch.setattr(demo, "POSE_STEPS", 1)
    names = "chair.obj", "normal_map.npy", "camera.json"
    files = [shared_data / "snapping_chair" / name for name in names]
    before, after = run(capsys, tmp_path, *files, "--normal-frame", "pytorch3d")["angle"]
    assert after < 0.7 * before
    assert len(load_mesh(tmp_path / "demo.obj").verts_packed()) == 2020


@pytest.mark.parametrize(
    ("frame", "message"), [([], "--normal-frame, or none"), (["--normal-frame=opengl"], "b.png")]
)
def test_bad_arguments_end_in_a_message(capsys, tmp_path, frame, message):
    with pytest.raises(SystemExit):
        run(capsys, tmp_path, "a.obj", "b.png", "c.json", *frame)
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_guess_that_alone_ends_in_a_local_minimum_still_finds_the_pose():
    voxels, camera = demo.voxel_chair(), Camera.from_fov(30, (64, 64))
    truth = Pose(torch.tensor([[0.92, 0.18, 0.33, 0.06]]), torch.tensor([[0.0, 0.0, 2.6]]))
    start = Pose(torch.tensor([[0.858, -0.01, 0.462, -0.088]]), torch.tensor([[-0.03, 0.03, 2.8]]))
    found = demo.descend(
        voxels, start, camera, project_voxels(voxels, truth, camera, reduce="alpha")
    )
    assert metrics.rotation_error(found.rotation, truth.rotation) < 1
