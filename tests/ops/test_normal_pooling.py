import math

import pytest
import torch
from torch.testing import assert_close

from geomrecon import Camera, convert_normals, pool_face_normals, rasterize
from tests.shapes import as_meshes, bumpy_sphere, load_chair, random_camera


def scene(size=(24, 32)):
    meshes = as_meshes(bumpy_sphere(0, distance=3), bumpy_sphere(1, distance=3))
    return meshes, torch.randn(2, 3, *size).double(), random_camera(2, (24, 32))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16])
def test_the_mean_is_over_visible_known_pixels_within_the_mask(body, dtype):
    meshes, normal_map, camera = scene()
    known, masks = torch.rand(2, 2, 24, 32) > 0.3
    normal_map = (normal_map * known[:, None]).requires_grad_()
    index = rasterize(meshes, camera).face_index
    pixels = [normal_map.movedim(1, 3)[(index == face) & known & masks] for face in range(100)]
    expected = torch.stack([found.sum(0) / max(len(found), 1) for found in pixels])
    pooled, upstream = (
        pool_face_normals(meshes, normal_map, camera, masks.to(dtype)),
        torch.randn_like(expected),
    )
    assert_close(pooled, expected)
    assert_close(*(torch.autograd.grad(x, normal_map, upstream) for x in (pooled, expected)))


def test_a_coarse_map_and_mask_reach_every_visible_face(body):
    meshes, normal_map, camera = scene((3, 8))
    masks = torch.rand(2, 12, 4) > 0.3
    fine_map = normal_map.repeat_interleave(8, 2).repeat_interleave(4, 3)
    fine_masks = masks.repeat_interleave(2, 1).repeat_interleave(8, 2)
    assert_close(
        pool_face_normals(meshes, normal_map, camera, masks),
        pool_face_normals(meshes, fine_map, camera, fine_masks),
    )


def test_a_fine_map_is_used_whole(body):
    meshes, normal_map, camera = scene((50, 77))
    assert_close(
        pool_face_normals(meshes, normal_map, camera),
        pool_face_normals(meshes, normal_map, camera.resize((50, 77))),
    )


@pytest.mark.parametrize("where", ["verts", "normal_map", "K", "masks"])
def test_a_non_finite_number_spoils_its_own_mesh_only(body, where):
    meshes, normal_map, camera = scene()
    masks = torch.ones(2, 24, 32)
    inputs = {
        "verts": meshes.verts_list()[0],
        "normal_map": normal_map,
        "K": camera.K,
        "masks": masks,
    }
    inputs[where].view(-1)[0] = math.inf
    pooled = pool_face_normals(meshes, normal_map, camera, masks)
    assert pooled[:20].isnan().all()
    assert pooled[20:].isfinite().all()


def test_the_chair_matches_the_authors_where_the_rasters_agree(shared_data):
    chair = load_chair(shared_data)
    normal_map = convert_normals(chair["normal_map"], "pytorch3d")
    pooled = pool_face_normals(
        as_meshes((chair["verts"], chair["faces"])), normal_map, chair["camera"]
    )
    assert ((pooled - chair["face_normals"]).abs().amax(1) < 1e-5).float().mean() > 0.98


def test_pool_face_normals_ignores_scale_of_learnable_extrinsics():
    camera, meshes = random_camera(placed=True), as_meshes(bumpy_sphere(1, distance=3))
    scaled = (camera.world_to_camera * torch.tensor([[9], [9], [9], [1]])).requires_grad_()
    normal_map = torch.randn(1, 3, *camera.image_size, dtype=torch.float64)
    actual = pool_face_normals(meshes, normal_map, Camera(camera.K, camera.image_size, scaled))
    assert_close(actual, pool_face_normals(meshes, normal_map, camera))
