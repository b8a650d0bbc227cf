import pytest
import torch

from geomrecon import Camera, convert_normals
from geomrecon.geometry.normal_checks import check_normal_map
from tests.normal_maps import make_constant_normals, make_room_normals, make_sphere_normals

TELEPHOTO = Camera.from_fov(10, (96, 128))
WIDE_ANGLE = Camera.from_fov(90, (48, 64))
ORTHOGRAPHIC = Camera(torch.eye(3)[None], (48, 64), orthographic=True)
SPHERE = make_sphere_normals()
WALL = make_constant_normals([0, 0, -1])


@pytest.mark.parametrize("camera", [TELEPHOTO, ORTHOGRAPHIC])
@pytest.mark.parametrize(("frame", "normals"), [("opengl", SPHERE), ("dsine", WALL)])
def test_check_normal_map_names_frame(camera, frame, normals):
    for scale in (1, 1e-3, 40):
        check_normal_map(normals * scale, camera)
        with pytest.raises(ValueError, match=rf"normal_map face away.*'{frame}'.*convert_normals"):
            check_normal_map(convert_normals(normals * scale, "opencv", frame), camera)


@pytest.mark.parametrize("frame", ["opengl", "dsine", "pytorch3d"])
@pytest.mark.parametrize("half_extents", [(1, 1, 2), (1, 2, 9)], ids=["room", "corridor"])
def test_check_normal_map_uses_view_rays(frame, half_extents):
    normals = make_room_normals(half_extents)
    check_normal_map(normals, WIDE_ANGLE)
    with pytest.raises(ValueError, match=f"'{frame}'"):
        check_normal_map(convert_normals(normals, "opencv", frame), WIDE_ANGLE)


def test_check_normal_map_accepts_positive_z_off_axis():
    """The view rays of this crop are near (-2, 0, 1), so (0.8, 0, 0.6) faces the camera."""
    normals = make_constant_normals([0.8, 0, 0.6])
    check_normal_map(normals, WIDE_ANGLE.crop(torch.tensor([[-20.0, 20, -12, 28]]), (8, 8)))
    with pytest.raises(ValueError, match="100% of the normals"):
        check_normal_map(normals, TELEPHOTO)


@pytest.mark.parametrize("white", [1, 255, 65535])
@pytest.mark.parametrize("normals", [SPHERE, WALL, -SPHERE], ids=["sphere", "wall", "inward"])
def test_check_normal_map_names_colour_range(white, normals):
    with pytest.raises(ValueError, match=f"colours from 0 to {white},"):
        check_normal_map((normals + 1) * white / 2, TELEPHOTO)


def test_check_normal_map_tolerates_noise_and_backgrounds():
    noise = torch.randn_like(SPHERE)
    inside = SPHERE.any(1, keepdim=True)
    for normals in (
        SPHERE + 0.5 * noise * inside,
        make_constant_normals([1, 0, 0]) + 0.1 * noise,
        SPHERE.where(inside, 1.0),
        SPHERE.where(inside, torch.nan),
        torch.zeros(1, 3, 4, 4),
        torch.zeros(0, 3, 4, 4),
    ):
        check_normal_map(normals, ORTHOGRAPHIC)
    with pytest.raises(ValueError, match="face away"):
        check_normal_map((-SPHERE).where(inside, WALL), ORTHOGRAPHIC)


def test_check_normal_map_checks_each_item_within_its_mask():
    normals = SPHERE.where(SPHERE.any(1), 0.1 * torch.rand_like(SPHERE) - WALL)
    mask = make_sphere_normals(96, 128).any(1)
    check_normal_map(normals, TELEPHOTO, torch.cat([mask, torch.zeros_like(mask)]))
    with pytest.raises(ValueError, match=r"item 1 of a\.png .*\. Pass --normal-frame$"):
        masks = torch.cat([mask, ~mask])
        check_normal_map(normals, TELEPHOTO, masks, name="a.png", hint="Pass --normal-frame")
