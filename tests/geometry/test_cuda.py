"""Cameras and poses on a GPU."""

from contextlib import contextmanager

import pytest
import torch
from pytorch3d.renderer import TexturesAtlas, TexturesUV
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import DataLoader

from geomrecon import Camera, Pose
from tests.shapes import as_meshes, bumpy_sphere, random_camera, random_pose

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@contextmanager
def forbid_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_camera_rejects_invalid_cuda_matrices():
    camera = random_camera(2, placed=True).to("cuda")
    with pytest.raises(ValueError, match="transposed"):
        Camera(camera.K.mT, camera.image_size)
    with pytest.raises(ValueError, match="transposed"):
        Camera(camera.K, camera.image_size, camera.world_to_camera.mT)


def test_derived_cameras_do_not_synchronize_on_cuda():
    def derive_camera(camera, boxes):
        joined = Camera.cat([camera[0], camera[1:]]).detach().to(torch.float32)
        return tree_map(torch.clone, joined.crop(boxes, (8, 8)).resize((4, 6)).look_at((1, 2, 3)))

    camera, boxes = random_camera(2, placed=True), torch.tensor([[1.0, 2, 9, 8]])
    inputs = camera.to("cuda"), boxes.cuda()
    with forbid_synchronization():
        actual = derive_camera(*inputs).matrix()
    assert_close(actual.cpu(), derive_camera(camera, boxes).matrix())


@pytest.mark.parametrize("kind", [None, "atlas", "uv"])
def test_transform_meshes_mirrors_without_synchronizing(kind):
    meshes = as_meshes(*(bumpy_sphere(level, dtype=torch.float32) for level in (0, 1)))
    if kind == "atlas":
        meshes.textures = TexturesAtlas([torch.rand(count, 2, 2, 3) for count in (20, 80)])
    elif kind == "uv":
        uvs = [torch.rand(count, 2) for count in (12, 42)]
        meshes.textures = TexturesUV(torch.rand(2, 4, 4, 3), meshes.faces_list(), uvs)
    pose = Pose(torch.randn(2, 4), torch.zeros(1, 3), torch.tensor([[1.0, 1, 1], [-1, 1, 1]]))
    expected = pose.transform_meshes(meshes)
    pose, meshes = pose.to("cuda"), meshes.to("cuda")
    with forbid_synchronization():
        actual = pose.transform_meshes(meshes)
    assert torch.equal(actual.faces_packed().cpu(), expected.faces_packed())
    assert_close(actual.verts_packed().cpu(), expected.verts_packed())


def test_camera_constructor_can_be_captured_in_cuda_graph():
    K, points = random_camera().K.cuda(), torch.rand(1, 5, 3, dtype=torch.float64).cuda() + 1
    expected, graph = Camera(K, (13, 18)).project(points), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = Camera(K, (13, 18)).project(points)
    graph.replay()
    assert_close(actual, expected)


def test_data_loader_pins_poses_and_cameras():
    broadcast = random_camera().look_at(torch.randn(2, 3))
    (loaded,) = DataLoader([(random_pose(2), broadcast)], batch_size=None, pin_memory=True)
    assert [leaf.is_pinned() for leaf in tree_leaves(loaded)] == [True] * 5
