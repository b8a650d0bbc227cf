from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere

from geomrecon import Camera, io, rasterize

SNAP = ("snap", "rough.ply", "normals.png", "camera.json", "-o", "snapped.ply")


@pytest.fixture
def scene(run):
    """A dented ball, and the normals of the smooth one."""
    ball, camera = ico_sphere(2), Camera.from_fov(40, (96, 128)).look_at((0, 0, 4))
    dents = 0.04 * torch.randn(len(ball.verts_packed()), 1) * ball.verts_packed()
    io.save_mesh("rough.ply", ball.offset_verts(dents))
    io.save_normal_map("normals.png", rasterize(ball, camera).normals)
    io.save_camera("camera.json", camera)
    return ball, camera


def verts(path):
    return io.load_mesh(path).verts_packed()


def test_the_side_in_view_and_in_the_mask_gets_smoother(run, scene):
    Image.fromarray(np.tile(np.arange(128) < 64, (96, 1))).save("left.png")
    assert run(*SNAP, "--mask", "left.png").status == 0
    ball, camera = scene
    column = camera.project(ball.verts_packed()[None])[0, :, 0]
    chosen = (ball.verts_packed()[:, 2] > 0.4) & (column < 60)
    before, after = verts("rough.ply"), verts("snapped.ply")
    assert after[chosen].norm(dim=1).std() < 0.5 * before[chosen].norm(dim=1).std()
    torch.testing.assert_close(after[column > 85], before[column > 85])


def test_the_authors_chair(run, shared_data):
    chair = shared_data / "snapping_chair"
    files = [chair / name for name in ("chair.obj", "normal_map.npy", "camera.json")]
    done = run("snap", *files, "-o", "out.obj", "--normal-frame", "pytorch3d", "--alpha", 2)
    assert (done.status, done.err) == (0, "")
    expected = np.load(chair / "expected.npz")
    error, move = (
        np.linalg.norm(other - expected["snapped_alpha_2.0"], axis=1).mean()
        for other in (verts("out.obj").numpy(), expected["verts"])
    )
    assert error < 0.1 * move


def test_a_map_in_another_frame_needs_the_option(run, refusal, scene):
    run(*SNAP)
    expected = verts("snapped.ply")
    io.save_normal_map("normals.png", rasterize(*scene).normals, frame="opengl")
    assert "--normal-frame opengl" in refusal(*SNAP)
    assert torch.equal(verts("snapped.ply"), expected)
    assert run(*SNAP, "--normal-frame", "opengl").err == ""
    torch.testing.assert_close(verts("snapped.ply"), expected, atol=1e-3, rtol=0)
    assert "face away" in refusal(*SNAP, "--normal-frame", "opencv")
    assert "matches in the frame 'opengl'" in refusal(*SNAP, "--normal-frame", "dsine")


def test_a_right_map_is_used_however_badly_the_mesh_fits_it(run, scene):
    """A wall that leans the wrong way fits the map better in PyTorch3D's frame."""
    corners = torch.tensor([[-1.0, -1, -1], [1, -1, 1], [1, 1, 1], [-1, 1, -1]]) / 2
    faces = torch.tensor([[0, 1, 2], [0, 2, 3]])
    io.save_mesh("rough.ply", Meshes([corners * torch.tensor([1, 1, -1])], [faces]))
    io.save_normal_map("normals.png", rasterize(Meshes([corners], [faces]), scene[1]).normals)
    done = run(*SNAP, "--alpha", 100)
    assert done.status == 0 and "warning" in done.err and "pytorch3d" in done.err
    x, _, z = verts("snapped.ply").T
    assert (x - z).std() < 0.05


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path("camera.json").unlink(), "camera.json: No such file"),
        (lambda: Path("rough.ply").write_text("ply\n"), "rough.ply: its header is cut short"),
        (lambda: io.save_camera("camera.json", Camera.from_fov(40, (128, 96))), "(96, 128)"),
        (lambda: io.save_normal_map("normals.png", torch.zeros(1, 3, 96, 128)), "known normal"),
        (lambda: io.save_mesh("rough.ply", ico_sphere(0).offset_verts(torch.ones(3) * 9)), "see"),
    ],
)
def test_bad_input_writes_nothing(refusal, scene, spoil, cause):
    spoil()
    assert cause in refusal(*SNAP)
    assert not Path("snapped.ply").exists()
