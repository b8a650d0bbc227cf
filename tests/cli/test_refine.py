import pytest
from PIL import Image
from pytorch3d.utils import ico_sphere

from geomrecon import Camera, io, rasterize


@pytest.fixture(autouse=True)
def scene(run):
    camera = Camera.from_fov(40, (96, 128)).look_at((0, 0, 4))
    seen = rasterize(ico_sphere(4), camera)
    io.save_mesh("rough.ply", ico_sphere(2).scale_verts(1.1))
    io.save_normal_map("normals.png", seen.normals)
    io.save_camera("camera.json", camera)
    Image.fromarray(seen.mask[0].numpy()).save("mask.png")


@pytest.mark.parametrize(
    ("words", "splits"),
    [
        (("normals.png", "camera.json"), True),
        (("normals.png", "camera.json", "--keep-faces"), False),
        (("camera.json",), False),
    ],
)
def test_a_swollen_ball_is_brought_to_its_mask(run, words, splits):
    done = run("refine", "rough.ply", *words, "--mask", "mask.png", "-o", "out.ply")
    assert (done.status, done.err) == (0, "")
    verts = io.load_mesh("out.ply").verts_packed()
    assert abs(verts.norm(dim=1).mean() - 1) < 0.04 and (len(verts) > 162) == splits


def test_it_needs_a_cue_of_the_right_size(refusal):
    words = "refine", "rough.ply", "camera.json", "-o", "out.ply"
    assert "a --mask, or both" in refusal(*words)
    Image.new("1", (5, 5)).save("small.png")
    assert "small.png has" in refusal(*words, "--mask", "mask.png", "--unknown", "small.png")
