import pytest
import torch
import trimesh
from hypothesis import Phase, find, given, settings

from geomrecon import project_voxels, testing

QUICK = settings(max_examples=1000, phases=[Phase.generate], database=None, derandomize=True)


def as_trimesh(mesh):
    return trimesh.Trimesh(mesh.verts_list()[0], mesh.faces_list()[0], process=False)


def most_faces_on_an_edge(mesh):
    return torch.tensor(mesh.edges_unique_inverse).bincount().max()


MESH_FLAWS = {
    "open": lambda mesh: len(mesh.faces) > 10 and not mesh.is_watertight,
    "disconnected": lambda mesh: mesh.referenced_vertices.all() and mesh.body_count > 1,
    "non-manifold": lambda mesh: most_faces_on_an_edge(mesh) > 2,
    "unused vertex": lambda mesh: not mesh.referenced_vertices.all(),
    "sliver": lambda mesh: 0 < mesh.area_faces.min() < 1e-3 * mesh.area_faces.max(),
    "no area": lambda mesh: mesh.area_faces.min() == 0,
    "miswound": lambda mesh: mesh.is_watertight and not mesh.is_winding_consistent,
    "far": lambda mesh: mesh.vertices.min() > 1000,
}


@pytest.mark.parametrize("flaw", MESH_FLAWS)
def test_meshes_reach_each_flaw(flaw):
    meshes = testing.mesh_batches(1, allow_empty=False).map(as_trimesh)
    assert MESH_FLAWS[flaw](find(meshes, MESH_FLAWS[flaw], settings=QUICK))


@pytest.mark.parametrize(
    ("strategy", "awkward"),
    [
        (testing.mesh_batches(2), lambda batch: batch.valid.sum() == 1),
        (testing.rotations(), lambda turns: turns[0, 0] == 0),
        (testing.poses(), lambda pose: pose.translation.min() > 1000),
        (testing.cameras(), lambda camera: camera.K[0, 0, 1] != 0),
        (testing.voxel_grids(), lambda voxels: voxels.numel() > 20 and not voxels.any()),
        (testing.point_sets(), lambda points: len(points[0].unique(dim=0)) < points.shape[1]),
        (testing.ragged_point_sets(), lambda drawn: drawn[1].min() == 0 < drawn[1].max()),
        (testing.normal_maps(), lambda normals: 0 < normals.any(1).double().mean() < 1),
    ],
)
def test_each_strategy_reaches_an_awkward_case(strategy, awkward):
    assert awkward(find(strategy, awkward, settings=QUICK))


@given(testing.meshes(awkward=False))
def test_a_plain_mesh_is_a_solid(mesh):
    assert as_trimesh(mesh).is_volume


@given(
    testing.voxel_grids(2, awkward=False, dtype=torch.float32),
    testing.poses(2, awkward=False, dtype=torch.float32),
    testing.cameras(2, image_size=(16, 16), awkward=False, dtype=torch.float32),
)
def test_a_plain_camera_sees_a_plain_object(voxels, pose, camera):
    assert voxels.dtype == pose.dtype == camera.dtype == torch.float32
    assert project_voxels(voxels, pose, camera).flatten(1).any(1).all()


@given(testing.normal_maps(2))
def test_normals_are_unit_or_unknown(normals):
    lengths = normals.norm(dim=1)
    assert (((lengths - 1).abs() < 1e-12) | (lengths == 0)).all() and (normals[:, 2] <= 0).all()


@given(testing.poses(0), testing.cameras(0), testing.voxel_grids(0), testing.mesh_batches(0))
def test_a_batch_may_be_empty(pose, camera, voxels, meshes):
    assert len(pose) == len(camera) == len(voxels) == len(meshes) == 0
