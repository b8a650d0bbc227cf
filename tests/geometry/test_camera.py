import cv2
import numpy as np
import pytest
import torch
from pytorch3d import renderer
from torch.autograd import gradcheck
from torch.testing import assert_close

from geomrecon import Camera
from tests.shapes import random_camera

both_kinds = pytest.mark.parametrize("orthographic", [False, True])
both_shapes = pytest.mark.parametrize("size", [(48, 80), (75, 31)])


def points_ahead(batch=2, dtype=torch.float64):
    return torch.rand(batch, 20, 3, dtype=dtype) + torch.tensor([-0.5, -0.5, 2])


@both_kinds
def test_projection_by_hand(orthographic):
    K = torch.tensor([[[100.0, 0, 30], [0, 50, 20], [0, 0, 1]]])
    pixels = Camera(K, (40, 60), orthographic=orthographic).project(torch.tensor([[[1.0, 2, 4]]]))
    assert pixels.flatten().tolist() == ([130, 120] if orthographic else [55, 45])


@both_kinds
def test_unproject_and_matrix_agree_with_project(orthographic):
    camera, points = random_camera(2, orthographic=orthographic, placed=True), points_ahead()
    camera.K[:, 0, 1] = 0.7
    pixels, depth = camera.project(points), camera.to_camera_frame(points)[..., 2]
    assert_close(camera.unproject(pixels, depth), points)
    mapped = torch.nn.functional.pad(points, (0, 1), value=1) @ camera.matrix().mT
    assert_close(mapped[..., :2], pixels if orthographic else pixels * depth[..., None])
    assert_close(mapped[..., 2], depth)


@both_kinds
def test_crop_and_resize_move_pixels_with_the_image(orthographic):
    camera, points = random_camera(1, (40, 60), orthographic, placed=True), points_ahead()
    boxes = torch.tensor([[10.0, 5, 40, 25], [-3, 2.5, 7, 50]]).double()
    pixels = camera.project(points)
    share = (pixels - boxes[:, None, :2]) / (boxes[:, 2:] - boxes[:, :2])[:, None]
    assert_close(camera.crop(boxes, (8, 16)).project(points), share * torch.tensor([16, 8]))
    assert_close(camera.resize((80, 30)).project(points), pixels * torch.tensor([0.5, 2]))
    assert len(camera.crop(boxes[:0], (8, 8))) == 0


@both_shapes
def test_opencv_projects_alike_both_ways(size):
    K = torch.tensor([[[70.0, 0, 33], [0, 60, 21], [0, 0, 1]]]).double()
    rvec, tvec = torch.tensor([[[0.1, -0.3, 2.5]], [[0.2, 0.1, 1]]]).double()
    camera, points = Camera.from_opencv(K, size, rvec=rvec, tvec=tvec), points_ahead(1)
    arrays = (x[0].numpy() for x in (points, rvec, tvec, K))
    expected = torch.tensor(cv2.projectPoints(*arrays, None)[0][:, 0]) + 0.5
    assert_close(camera.project(points)[0], expected)
    assert_close(camera.to_opencv(), (K, rvec, tvec))
    assert Camera.from_opencv(K, size).world_to_camera is None


@both_kinds
@both_shapes
@pytest.mark.parametrize("in_ndc", [False, True])
def test_to_pytorch3d_projects_alike_and_comes_back(orthographic, size, in_ndc):
    camera = random_camera(2, size, orthographic, torch.float32, placed=True)
    points, theirs = points_ahead(dtype=torch.float32), camera.to_pytorch3d(in_ndc=in_ndc)
    assert theirs.in_ndc() == in_ndc
    expected = camera.project(points)
    assert_close(theirs.transform_points_screen(points)[..., :2], expected, atol=1e-4, rtol=0)
    assert_close(Camera.from_pytorch3d(theirs).project(points), expected, atol=1e-4, rtol=0)


@both_shapes
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("FoVPerspectiveCameras", {"fov": 40, "aspect_ratio": 1.2}),
        ("FoVOrthographicCameras", {"min_x": -1, "max_x": 2, "min_y": -1.5, "max_y": 1}),
        ("PerspectiveCameras", {"focal_length": ((2, 3),), "principal_point": ((0.1, -0.2),)}),
        ("OrthographicCameras", {"focal_length": ((2, 3),), "principal_point": ((0.1, -0.2),)}),
        (
            "PerspectiveCameras",
            {"focal_length": 50, "principal_point": ((9, 30),), "in_ndc": False},
        ),
        (
            "OrthographicCameras",
            {"focal_length": 9, "principal_point": ((9, 30),), "in_ndc": False},
        ),
    ],
)
def test_from_pytorch3d_projects_alike(size, kind, options):
    R, T = renderer.look_at_view_transform(4, [20, -30], [50, 170])
    held = {"image_size": (size,)} if "in_ndc" in options else {}
    theirs, points = getattr(renderer, kind)(R=R, T=T, **options, **held), torch.rand(2, 20, 3)
    expected = theirs.transform_points_screen(points, image_size=(size, size))[..., :2]
    ours = Camera.from_pytorch3d(theirs, None if held else size)
    assert_close(ours.project(points), expected, atol=1e-4, rtol=1e-5)


def test_look_at_agrees_with_pytorch3d():
    eye, target, up = torch.randn(3, 2, 3)
    R, T = renderer.look_at_view_transform(eye=eye, at=target, up=up)
    expected = Camera.from_pytorch3d(renderer.FoVPerspectiveCameras(fov=50, R=R, T=T), (30, 44))
    camera = Camera.from_fov(50, (30, 44)).look_at(eye, target, up)
    assert_close(camera.matrix(), expected.matrix(), atol=1e-4, rtol=1e-5)


def test_a_horizontal_field_of_view_reaches_the_side():
    camera = Camera.from_fov(90, (30, 44), axis="horizontal")
    assert_close(camera.project(torch.tensor([[[1.0, 0, 1]]])), torch.tensor([[[44.0, 15]]]))


def test_gradients():
    camera = random_camera(2, placed=True)
    boxes = torch.tensor([[1.0, 2, 9, 8]]).double()
    leaves = [
        x.requires_grad_() for x in (camera.K, camera.world_to_camera, boxes, points_ahead(1))
    ]

    def there_and_back(K, extrinsics, boxes, points):
        whole = Camera(K, (13, 18), extrinsics)
        return whole.unproject(whole.crop(boxes, (4, 4)).project(points), points[..., 2])

    assert gradcheck(there_and_back, leaves, fast_mode=True)


def test_joining_fills_in_missing_extrinsics():
    cameras, points = [random_camera(), random_camera(placed=True)], points_ahead(1)
    expected = torch.cat([camera.project(points) for camera in cameras])
    assert_close(Camera.cat(cameras).project(points), expected)
    assert_close(Camera.cat(cameras)[1].project(points), expected[1:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Camera(torch.eye(3), (4, 4)), r"K must have shape \(B, 3, 3\)"),
        (lambda: Camera(torch.eye(3)[None], 4), r"image_size must be \(height, width\)"),
        (lambda: Camera(torch.eye(3)[None], (4, 10**6)), "width must be between 1 and 16384"),
        (lambda: Camera(torch.eye(3)[None], (4.5, 4)), "height must be an integer"),
        (lambda: Camera.from_fov(180, (4, 4)), "between 0 and 180"),
        (lambda: Camera.from_fov("60", (4, 4)), "degrees must be numbers"),
        (lambda: random_camera().look_at(None), "eye must be numbers"),
        (lambda: random_camera().look_at((0, 3, 0)), "along the view"),
        (lambda: random_camera(orthographic=True).to_opencv(), "orthographic"),
        (lambda: Camera.from_pytorch3d(renderer.FoVPerspectiveCameras()), "image_size is needed"),
        (lambda: Camera.cat([random_camera(), random_camera(size=(2, 2))]), "share one"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("kind", [renderer.PerspectiveCameras, renderer.OrthographicCameras])
def test_screen_cameras_that_hold_no_size_take_the_given_one(kind):
    theirs, points = kind(40.0, ((9, 30),), in_ndc=False), points_ahead(1, torch.float32)
    expected = theirs.transform_points_screen(points, image_size=(48, 80))[..., :2]
    assert_close(Camera.from_pytorch3d(theirs, (48, 80)).project(points), expected)


def test_no_cameras_go_to_pytorch3d():
    assert len(random_camera(0).to_pytorch3d()) == 0


def test_look_at_keeps_a_float64_eye():
    eye = torch.tensor([0.3, 0.4, 0], dtype=torch.float64) + 1e7
    target = eye + torch.tensor([0.2, 0.1, 3])
    camera = Camera.from_fov(40, (48, 64)).look_at(eye, target)
    assert_close(camera.project(target[None, None]).float(), torch.tensor([[[32.0, 24]]]))


@pytest.mark.parametrize("convert", [tuple, np.array])
@pytest.mark.parametrize("target", [(500_000.3, 4_649_776.2, 100.0), (3000.3, 2000.7, 100.0)])
def test_look_at_preserves_distant_coordinates(convert, target):
    eye = np.add(target, (0.3, 0.1, 2)).tolist()
    camera = Camera.from_fov(40, (480, 640)).look_at(convert(eye), convert(target))
    pixel = camera.project(torch.tensor([[target]], dtype=torch.float64))
    assert pixel.flatten().tolist() == pytest.approx([320, 240], abs=1e-4)


@pytest.mark.parametrize("eye", [(0.1, 0.2, 4), np.array([[0.1, 0.2, 4]]), (500.1, 0, 2000.3)])
def test_look_at_keeps_ordinary_cameras_float32(eye):
    assert Camera.from_fov(40, (48, 64)).look_at(eye).dtype == torch.float32


def test_project_does_not_round_float64_camera_for_float32_points():
    points = torch.tensor([[[500_000.25, 4_649_776.5, 100]]])
    target = points[0, 0].tolist()
    camera = Camera.from_fov(40, (48, 64)).look_at(np.add(target, (1, 2, 2)), target)
    pixels, depth = torch.tensor([[[32.0, 24]]]), torch.tensor([[3.0]])
    assert_close(camera.project(points), pixels)
    assert_close(camera.to_camera_frame(points), torch.tensor([[[0.0, 0, 3]]]))
    assert torch.equal(camera.unproject(pixels, depth), points)
    assert_close(camera.resize((96, 128)).project(points), 2 * pixels)


def test_to_pytorch3d_rejects_georeferenced_camera():
    camera = Camera.from_fov(40, (48, 64)).look_at((5e5, 4e6, 104), (5e5, 4e6, 100))
    with pytest.raises(ValueError, match="float32 cameras would round"):
        camera.to_pytorch3d()
    assert len(camera.to(torch.float32).to_pytorch3d()) == 1


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (1, 3, 1)])
def test_from_opencv_accepts_column_vectors_of_mixed_dtype(shape):
    K = torch.tensor([[[70.0, 0, 33], [0, 60, 21], [0, 0, 1]]])
    rvec, point = torch.tensor([0.1, -0.3, 2.5]), np.array([5e5, 4e6, 100])
    tvec = (0.1, 0.2, 3) - cv2.Rodrigues(rvec.double().numpy())[0] @ point
    camera = Camera.from_opencv(
        K, (48, 64), rvec=rvec.view(shape), tvec=torch.tensor(tvec).view(shape)
    )
    pixel = camera.project(torch.tensor(point)[None, None])
    assert pixel.flatten().tolist() == pytest.approx([33.5 + 7 / 3, 21.5 + 4], abs=1e-4)


def test_from_opencv_distinguishes_rotation_matrix_from_three_vectors():
    K, rotation = random_camera().K, random_camera(placed=True).world_to_camera[0, :3, :3]
    for rvec in (rotation, rotation[None], rotation.round(decimals=3)):
        with pytest.raises(ValueError, match=r"rvec .* rotation matrix"):
            Camera.from_opencv(K, (13, 18), rvec=rvec)
    assert len(Camera.from_opencv(K, (13, 18), rvec=rotation[:, :, None])) == 3
    assert len(Camera.from_opencv(K, (13, 18), rvec=torch.rand(3, 3))) == 3


PERSPECTIVE_K = [[1.5, 0.1, 0.2, 0.45], [0, 1.4, -0.1, -0.2], [0.3, 0, 1.01, -1.01], [0, 0, 1, 0.1]]
SCREEN_K = [[50.0, 2, 30, 15], [0, 60, 20, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
ORTHOGRAPHIC_K = [[1.5, 0.1, 0, 0.45], [0, 1.4, 0, -0.2], [0, 0, -2, 5], [0, 0, 0, 1]]


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize(
    ("kind", "K", "options"),
    [
        (renderer.FoVPerspectiveCameras, PERSPECTIVE_K, {}),
        (renderer.PerspectiveCameras, SCREEN_K, {"in_ndc": False, "image_size": ((48, 64),)}),
        (renderer.OrthographicCameras, ORTHOGRAPHIC_K, {}),
    ],
)
def test_from_pytorch3d_matches_custom_projection_matrix(kind, K, options, factor):
    R, T = renderer.look_at_view_transform(4, [20, -30], [50, 170])
    source, points = kind(R=R, T=T, K=factor * torch.tensor([K, K]), **options), torch.rand(2, 9, 3)
    expected = source.transform_points_screen(points, image_size=(48, 64))[..., :2]
    assert_close(Camera.from_pytorch3d(source, (48, 64)).project(points), expected)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Perspective", {"R": 2 * torch.eye(3)[None]}, r"cameras\.R .* scales"),
        ("Perspective", {"R": -torch.eye(3)[None]}, r"cameras\.R .* mirrors"),
        ("Perspective", {"focal_length": 0.0}, "focal length of zero"),
        ("Perspective", {"K": torch.eye(4)[None]}, r"last row of cameras\.K"),
        ("Perspective", {"K": torch.tensor([SCREEN_K]).mT}, r"last row of cameras\.K"),
        ("Perspective", {"K": -torch.tensor([SCREEN_K])}, r"last row of cameras\.K"),
        ("Orthographic", {"K": torch.tensor([SCREEN_K])}, r"last row of cameras\.K"),
        ("Orthographic", {"K": torch.ones(1, 4, 4).triu()}, "oblique"),
        ("Perspective", {"in_ndc": False, "image_size": ((48, 64), (24, 32))}, "different image"),
        ("Perspective", {"in_ndc": False, "image_size": ((64, 48),)}, "another aspect ratio"),
    ],
)
def test_from_pytorch3d_rejects_unrepresentable_cameras(kind, options, message):
    with pytest.raises(ValueError, match=message):
        Camera.from_pytorch3d(getattr(renderer, f"{kind}Cameras")(**options), (48, 64))


def test_look_at_compiles_without_graph_break():
    def project_points(points):
        return Camera.from_fov(40, (48, 64)).look_at((0, 0, 4)).project(points)

    compiled = torch.compile(project_points, fullgraph=True, backend="eager")
    assert_close(compiled(torch.zeros(1, 1, 3)), torch.tensor([[[32.0, 24]]]))
