import cv2
import numpy as np
import pytest
import torch
from pytorch3d.structures import Meshes, join_meshes_as_batch
from pytorch3d.utils import ico_sphere

from geomrecon import Camera, RoIFrame

BOXES = torch.tensor([[10.0, 20.0, 70.0, 50.0], [40.0, 5.0, 60.0, 90.0]]).double()
DEPTHS = torch.tensor([[2.0, 3.5], [4.0, 9.0]]).double()
K = torch.tensor([[[120.0, 0.0, 64.0], [0.0, 110.0, 48.0], [0.0, 0.0, 1.0]]]).double()


def placed_frame(orthographic=False, boxes=BOXES, depths=DEPTHS):
    return RoIFrame(Camera(K, (96, 128), None, orthographic).look_at((1, 2, 5)), boxes, depths)


@pytest.mark.parametrize("axis", [0, 1])
def test_is_the_homography_from_the_frustum_to_the_square(axis):
    """Mesh R-CNN defines the frame so, by four corners in each of the xz and yz planes."""
    points = torch.rand(2, 50, 3).double() + torch.tensor([-0.5, -0.5, 3.0])
    ours = RoIFrame(Camera(K, (96, 128)), BOXES, DEPTHS).points_to_roi(points)
    square = np.float32([[-1, -1], [1, -1], [-1, 1], [1, 1]])
    for item in range(2):
        slopes = (BOXES[item, axis::2] - K[0, axis, 2]) / K[0, axis, axis]
        corners = np.float32([[slope * z, z] for z in DEPTHS[item] for slope in slopes])
        homography = cv2.getPerspectiveTransform(corners, square)
        theirs = cv2.perspectiveTransform(points[None, item, :, [axis, 2]].numpy(), homography)
        np.testing.assert_allclose(ours[item, :, [axis, 2]], theirs[0], atol=1e-4)


@pytest.mark.parametrize("orthographic", [False, True])
def test_corners_and_round_trip(orthographic):
    frame = placed_frame(orthographic)
    corners = frame.points_to_world(torch.tensor([[[-1.0] * 3, [1.0] * 3]]).double())
    torch.testing.assert_close(frame.camera.project(corners).flatten(1), BOXES)
    torch.testing.assert_close(frame.camera.to_camera_frame(corners)[..., 2], DEPTHS)
    points = torch.rand(2, 20, 3).double() * 2 - 1
    torch.testing.assert_close(frame.points_to_roi(frame.points_to_world(points)), points)


def test_ragged_meshes_move_like_their_points_and_stay_outward():
    frame, meshes = placed_frame(), join_meshes_as_batch([ico_sphere(0), ico_sphere(1)])
    world = frame.meshes_to_world(meshes)
    for item, (verts, faces) in enumerate(zip(world.verts_list(), world.faces_list(), strict=True)):
        expected = frame.points_to_world(meshes.verts_list()[item][None])[item]
        torch.testing.assert_close(verts, expected)
        assert torch.linalg.det(verts[faces]).sum() > 0
    back = frame.meshes_to_roi(world).verts_packed()
    torch.testing.assert_close(back, meshes.verts_packed(), atol=1e-4, rtol=0)


def test_empty_meshes_and_batches():
    nothing = Meshes([torch.zeros(0, 3)], [torch.zeros(0, 3).long()])
    moved = placed_frame().meshes_to_world(join_meshes_as_batch([nothing, ico_sphere(0)]))
    assert moved.num_verts_per_mesh().tolist() == [0, 12]
    assert len(placed_frame(boxes=BOXES[:0], depths=DEPTHS[:0]).meshes_to_roi(ico_sphere(0))) == 0


def test_depth_extent():
    frame = placed_frame()
    assert frame.depth_extent()[0].item() == pytest.approx(1.5 / 2.75 * 110 / 30)
    rebuilt = RoIFrame.from_depth_extent(frame.camera, BOXES, DEPTHS.mean(1), frame.depth_extent())
    torch.testing.assert_close(rebuilt.depth_range, DEPTHS)


@pytest.mark.parametrize("method", ["points_to_roi", "points_to_world"])
def test_gradients(method):
    def move(boxes, depths, points):
        return getattr(placed_frame(False, boxes, depths), method)(points)

    inputs = [
        part.clone().requires_grad_() for part in (BOXES, DEPTHS, torch.rand(2, 3, 3).double())
    ]
    assert torch.autograd.gradcheck(move, inputs)


@pytest.mark.parametrize(
    ("boxes", "depths", "message"),
    [
        (BOXES.flip(1), DEPTHS, "boxes must be xyxy"),
        (BOXES, DEPTHS.flip(1), "near < far"),
        (BOXES, DEPTHS - 2, "0 < near"),
        (BOXES, DEPTHS.repeat(2, 1), "batch sizes"),
    ],
)
def test_refuses(boxes, depths, message):
    with pytest.raises(ValueError, match=message):
        placed_frame(False, boxes, depths)
