import math

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch3d.structures import Meshes, join_meshes_as_batch
from pytorch3d.utils import ico_sphere

from geomrecon import Camera, Pose, rasterize, viz, voxels_to_meshes

CAMERA = Camera(torch.tensor([[[10.0, 0, 30], [0, 10, 20], [0, 0, 1]]]), (40, 60), None, True)


def ball(x=0.0, y=0.0, z=5.0):
    return ico_sphere(3).offset_verts(torch.tensor([x, y, z]))


def inked(picture):
    return (np.asarray(picture) != 255).any(2)


def test_a_mesh_is_drawn_where_the_camera_sees_it_and_the_photo_stays_elsewhere():
    photo = torch.randint(0, 256, (40, 60, 3), dtype=torch.uint8).numpy()
    picture = np.asarray(viz.draw_meshes(ball(1.0, -0.5), CAMERA, photo=photo, colors="red"))
    rows, columns = np.indices((40, 60)) + 0.5
    radius = np.hypot(columns - 40, rows - 15)
    assert (picture[radius > 11] == photo[radius > 11]).all()
    assert picture[radius < 9, 0].all() and not picture[radius < 9, 1:].any()


def test_the_rim_of_a_mesh_takes_no_colour_from_another():
    meshes = join_meshes_as_batch([ball(-1.5), ball(1.5)])
    picture = viz.draw_meshes(meshes, CAMERA, photo=torch.zeros(3, 40, 60), colors=["red", "blue"])
    assert not np.asarray(picture)[:, :30, 2].any() and not np.asarray(picture)[:, 30:, 0].any()


def test_the_nearer_mesh_hides_the_farther_and_winding_is_ignored():
    near = ball(z=3.0)
    near = Meshes(near.verts_list(), [near.faces_packed().flip(1)])
    both = viz.draw_meshes(join_meshes_as_batch([ball(), near]), CAMERA, colors=["red", "blue"])
    assert both.getpixel((30, 20)) == viz.draw_meshes(ball(), CAMERA, colors="blue").getpixel(
        (30, 20)
    )


def test_a_cube_shows_three_shades():
    colors = viz.draw_voxels(torch.ones(1, 2, 2, 2)).convert("L").getcolors()
    shades = sorted(shade for count, shade in colors if count > 5000 and shade < 255)
    assert len(shades) == 3 and min(np.diff(shades)) > 15


def test_voxels_stand_at_their_pose():
    voxels = torch.zeros(1, 2, 2, 2)
    voxels[0, 0, 0, 1] = 0.3
    pose = Pose(torch.eye(1, 4), torch.tensor([[0.0, 0, 5]]), torch.full((1, 3), 2.0))
    expected = np.zeros((40, 60), bool)
    expected[10:20, 30:40] = True
    assert (inked(viz.draw_voxels(voxels, pose, CAMERA, threshold=0.25)) == expected).all()
    assert not inked(viz.draw_voxels(voxels, pose, CAMERA)).any()


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1, 1000), (1e5, 0)])
def test_any_size_and_place_is_framed(scale, shift):
    mesh = ico_sphere(2).scale_verts(float(scale)).offset_verts(torch.full((3,), float(shift)))
    rows, columns = inked(viz.draw_meshes(mesh, viz.auto_camera(mesh, (60, 100)))).nonzero()
    assert 2 <= rows.min() <= 4 and 55 <= rows.max() <= 57
    assert columns.mean() == pytest.approx(49.5, abs=1)


@pytest.mark.parametrize(("up", "top"), [("y", (0, 1, 0)), ("-y", (0, -1, 0)), ("z", (0, 0, 1))])
def test_the_automatic_camera_is_upright_and_not_mirrored(up, top):
    camera = viz.auto_camera(ico_sphere(1), azimuth=0, elevation=0, up=up)
    middle, above, right = camera.project(torch.tensor([[(0, 0, 0), top, (1, 0, 0)]]).double())[0]
    assert above[1] < middle[1] - 100 and right[0] > middle[0] + 100


def test_empty_and_broken_meshes_leave_the_rest_drawn():
    assert not inked(viz.draw_meshes(Meshes([], []))).any()
    scene = join_meshes_as_batch(
        [ball(), ball(math.nan), voxels_to_meshes(torch.zeros(1, 1, 1, 1))]
    )
    assert viz.draw_meshes(scene) == viz.draw_meshes(ball())


def test_normals_have_the_usual_colours():
    picture = viz.draw_normals(rasterize(ball(), CAMERA).normals)
    assert picture.getpixel((0, 0)) == (255, 255, 255)
    for channel, pixel in enumerate([(38, 20), (30, 11), (30, 20)]):
        assert picture.getpixel(pixel)[channel] > 225


def test_silhouettes_are_tinted_and_outlined():
    mask = torch.zeros(40, 60, dtype=torch.bool)
    mask[10:20, 30:50] = True
    picture = viz.draw_silhouettes(mask, photo=Image.new("L", (60, 40)), colors="red")
    assert [picture.getpixel((x, 15))[0] for x in (29, 30, 31, 49, 50)] == [0, 255, 128, 255, 0]


def test_a_photo_reads_alike_in_each_form():
    pixels = torch.randint(0, 256, (3, 40, 60), dtype=torch.uint8)
    array = pixels.permute(1, 2, 0).numpy()
    for photo in (pixels, pixels[None] / 255, array, array / 255, Image.fromarray(array)):
        assert (
            np.asarray(viz.draw_silhouettes(torch.zeros(0, 40, 60), photo=photo)) == array
        ).all()


def test_before_and_after_share_a_camera():
    ink = inked(viz.before_after(ico_sphere(3), ico_sphere(3).scale_verts(0.5)))[50:]
    before, after = (half.sum() for half in np.array_split(ink, 2, axis=1))
    assert before / after == pytest.approx(4, rel=0.1)


def test_a_grid_keeps_its_order_and_shows_labels():
    tiles = [Image.new("RGB", (20, 20), color) for color in ("red", "lime", "blue")]
    sheet = viz.grid(tiles, columns=2)
    assert [np.argmax(sheet.getpixel(at)) for at in ((15, 15), (40, 15), (15, 40))] == [0, 1, 2]
    assert inked(viz.grid({"a long label": torch.ones(3, 9, 9)})).any(0).sum() > 30


def test_a_failed_save_leaves_the_old_picture(tmp_path):
    path = tmp_path / "old.jpg"
    viz.save_image(path, torch.zeros(3, 4, 6))
    with pytest.raises(OSError, match="RGBA"):
        viz.save_image(path, Image.new("RGBA", (9, 9)))
    assert list(tmp_path.iterdir()) == [path]
    with Image.open(path) as kept:
        assert kept.size == (6, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"photo": torch.zeros(3, 40, 60), "camera": None}, "needs the camera"),
        ({"photo": torch.zeros(3, 60, 40)}, r"photo must have the \(H, W\) of the camera"),
        ({"photo": torch.zeros(40, 60, 3)}, r"photo must be a \(3, H, W\) tensor"),
        ({"photo": torch.randn(3, 40, 60)}, "floats from 0 to 1"),
        ({"opacity": 50}, "opacity must be"),
        ({"colors": "reddish"}, "reddish"),
        ({"camera": CAMERA.look_at([(0, 0, 3), (3, 0, 0)])}, "batch of one"),
    ],
)
def test_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        viz.draw_meshes(ball(), **{"camera": CAMERA, **options})


@pytest.mark.parametrize(
    ("picture", "level"),
    [
        (torch.ones(9, 9, dtype=torch.bool), 255),
        (Image.new("I;16", (9, 9), 257 * 100), 100),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), 255),
    ],
)
def test_masks_deep_pictures_and_clear_ones_keep_their_brightness(picture, level):
    drawn = viz.draw_silhouettes(torch.zeros(9, 9), photo=picture)
    assert drawn.getpixel((4, 4)) == (level,) * 3


def test_a_drawing_does_not_take_on_its_photos_colour_profile(tmp_path):
    photo = Image.new("CMYK", (8, 4))
    photo.info["icc_profile"] = b"for CMYK"
    viz.save_image(tmp_path / "drawn.png", viz.draw_silhouettes(torch.ones(4, 8), photo=photo))
    with Image.open(tmp_path / "drawn.png") as drawn:
        assert "icc_profile" in photo.info and "icc_profile" not in drawn.info
