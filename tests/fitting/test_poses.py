import pytest
import torch
from torch.testing import assert_close

from geomrecon import Camera, Pose, fit_pose, fit_to_cube, metrics, project_voxels, voxelize
from geomrecon.data.procedural import procedural_mesh
from tests import rough
from tests.shapes import random_camera, random_pose

EYES = [(2, 1, 1.5), (-2, 1.2, 1), (0.3, 0.5, -2.6)]


@pytest.fixture(scope="module")
def grids():
    meshes = (fit_to_cube(procedural_mesh(kind, 400))[0] for kind in ("chair", "desk"))
    return torch.cat([voxelize(mesh, 24) for mesh in meshes])


def iou(grids, pose, camera, masks):
    return metrics.silhouette_iou(project_voxels(grids, pose, camera), masks)


def test_one_view_is_matched_and_the_scale_is_kept(grids):
    camera = Camera.from_fov(35, (90, 120)).look_at(EYES[:2])
    masks, start = project_voxels(grids, Pose.identity(), camera) > 0.5, rough.off_poses(2)
    fitted = fit_pose(grids, start, camera, masks)
    assert iou(grids, start, camera, masks).max() < 0.8
    assert iou(grids, fitted, camera, masks).min() > 0.95
    assert torch.equal(fitted.scale, start.scale) and fitted.dtype == torch.float32


@pytest.mark.parametrize("cameras", [3, 6])
def test_several_views_give_the_true_pose(grids, cameras):
    camera = Camera.from_fov(35, (96, 96)).look_at(EYES * (cameras // 3))
    masks = torch.stack([project_voxels(g[None], Pose.identity(), camera[:3]) for g in grids])
    fitted = fit_pose(grids, rough.off_poses(2), camera, masks > 0.5)
    assert metrics.rotation_error(fitted.rotation, Pose.identity().rotation).max() < 1
    assert fitted.translation.norm(dim=1).max() < 0.01


def test_a_silhouette_cut_by_the_frame_is_matched(grids):
    whole = Camera.from_fov(35, (96, 96)).look_at(EYES[0])
    camera = whole.crop(torch.tensor([[0, 0, 56, 96]]), (96, 56))
    masks = project_voxels(grids[:1], Pose.identity(), camera) > 0.5
    fitted = fit_pose(grids[:1], rough.off_poses(1), camera, masks)
    assert iou(grids[:1], fitted, whole, project_voxels(grids[:1], Pose.identity(), whole)) > 0.9


@pytest.mark.parametrize("orthographic", [False, True])
def test_the_fit_is_never_worse(body, orthographic):
    grids, start = torch.rand(3, 3, 3, 3).double(), random_pose(3)
    camera = random_camera(3, orthographic=orthographic)
    masks = torch.rand(3, 13, 18) > 0.7
    masks[0], masks[1] = project_voxels(grids, start, camera)[0] >= 0.5, False
    fitted = fit_pose(grids, start, camera, masks)
    assert (iou(grids, fitted, camera, masks) >= iou(grids, start, camera, masks)).all()
    assert_close(fitted[:2].matrix(), start[:2].matrix(), atol=0, rtol=0)
    assert not len(fit_pose(grids[:0], start[:0], camera[:0], masks[:0]))


@pytest.mark.parametrize(
    ("cameras", "masks", "message"),
    [
        (1, torch.zeros(1, 13, 17), "silhouettes must have shape"),
        (1, torch.full((1, 13, 18), 255), "from 0 to 1"),
        (3, torch.zeros(1, 2, 13, 18), "2 views for each item"),
        (3, torch.zeros(2, 13, 18), "camera has 3"),
    ],
)
def test_bad_arguments_are_named(cameras, masks, message):
    with pytest.raises(ValueError, match=message):
        fit_pose(torch.ones(1, 2, 2, 2), random_pose(1), random_camera(cameras), masks)


def test_fit_pose_treats_silhouette_of_exactly_half_as_empty(grids):
    camera, start = Camera.from_fov(35, (30, 40)).look_at(EYES[0]), rough.off_poses(1)
    masks = (project_voxels(grids[:1], Pose.identity(), camera) > 0.5) * 0.5
    assert torch.equal(fit_pose(grids[:1], start, camera, masks).matrix(), start.matrix())


@pytest.mark.parametrize(("scale", "offset"), [(255, 0), (8, -4)])
def test_fit_pose_rejects_voxels_that_are_not_probabilities(grids, scale, offset):
    camera = Camera.from_fov(35, (30, 40)).look_at(EYES[0])
    with pytest.raises(ValueError, match="voxels must have values from 0 to 1"):
        fit_pose(grids * scale + offset, Pose.identity(), camera, torch.ones(1, 30, 40))
