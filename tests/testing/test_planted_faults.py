"""Each check passes a right op, and catches the same op with a typical fault."""

from functools import partial

import pytest
import torch
from hypothesis import find
from pytorch3d.transforms import quaternion_to_matrix
from torch.nn.functional import normalize

from geomrecon import Pose, testing
from geomrecon.testing import PropertyError


def posed(points, pose, transpose=False, xyzw=False, scale_last=False):
    turn = quaternion_to_matrix(pose.rotation.roll(1, 1) if xyzw else pose.rotation)
    turn = turn if transpose else turn.mT
    scale = pose.scale[:, None]
    moved = points @ turn * scale if scale_last else points * scale @ turn
    return moved + pose.translation[:, None]


def rays(camera, centre=0.5):
    """The pixels that rays through the pixel centres come back to."""
    pixels = torch.cartesian_prod(*map(torch.arange, camera.image_size)).flip(1)[None] + centre
    return camera.project(camera.unproject(pixels.double(), torch.ones(pixels.shape[:2])))


def centres(camera):
    height, width = camera.image_size
    rows = [[j + 0.5, i + 0.5] for i in range(height) for j in range(width)]
    return torch.tensor([rows], dtype=torch.float64)


def centred(points, leak=False, detach=False, narrow=False):
    mean = points.mean((0, 1) if leak else 1, keepdim=True)
    moved = points - (mean.detach() if detach else mean)
    return moved.float().to(points.dtype) if narrow else moved


def face_normals(meshes):
    a, b, c = meshes.verts_packed()[meshes.faces_packed()].unbind(1)
    return normalize(torch.linalg.cross(b - a, c - a), dim=1)


def stretched_normals(meshes, pose, as_vectors=False):
    normals = face_normals(meshes)[None]
    if as_vectors:
        return normalize(normals @ pose.matrix()[:, :3, :3].mT, dim=2)[0]
    return pose.transform_normals(normals)[0]


def areas(meshes, squared=False):
    a, b, c = meshes.verts_packed()[meshes.faces_packed()].unbind(1)
    doubled = torch.linalg.cross(b - a, c - a)
    return doubled.square().sum(1).pow(1 if squared else 0.5) / 2


def spread(points, anchored=False, unguarded=False):
    offsets = points - (points[:, :1] if anchored else points.mean(1, keepdim=True))
    return offsets.square().sum(2).sqrt().sum(1) if unguarded else offsets.norm(dim=2).sum(1)


def mean_of_ragged(drawn, count_padding=False):
    points, lengths = drawn
    real = torch.arange(points.shape[1]) < lengths[:, None]
    counts = points.shape[1] if count_padding else lengths[:, None].clamp_min(1)
    return (points * real[..., None]).sum(1) / counts


def ragged_reference(drawn):
    return torch.stack([own[:n].sum(0) / max(n, 1) for own, n in zip(*drawn, strict=True)])


def first_corners(meshes, unshifted=False):
    faces = torch.cat(meshes.faces_list()) if unshifted else meshes.faces_packed()
    return meshes.verts_packed()[faces[:, 0]]


def share_full(voxels, unguarded=False):
    return (voxels > 0.5).sum((1, 2, 3)) / (voxels > 0).sum((1, 2, 3)).clamp_min(1 - unguarded)


def angles(quaternions, unclamped=False):
    if unclamped:
        return 2 * quaternions[:, 0].abs().acos()
    return 2 * torch.atan2(quaternions[:, 1:].norm(dim=1), quaternions[:, 0].abs())


def depth_profile(voxels, xyz=False):
    return voxels.sum((1, 2) if xyz else (2, 3))


def turned(points, fixed_type=False):
    return points.flip(2).float() if fixed_type else points.flip(2)


def against(reference):
    return lambda op, *inputs: testing.check_reference(op, reference, *inputs)


POSED = testing.point_sets(), testing.poses()
SOLID = testing.meshes(awkward=False)
BY_POSE = against(lambda points, pose: pose.transform_points(points))
BY_ORDER = partial(testing.check_invariance, under="vertex order")
FAULTS = {
    "transposed rotation": (
        posed,
        "transpose",
        partial(testing.check_equivariance, kinds=["fixed", "points"]),
        POSED,
    ),
    "xyzw for wxyz": (posed, "xyzw", BY_POSE, POSED),
    "scale after rotation": (posed, "scale_last", BY_POSE, POSED),
    "half-pixel shift": (
        lambda camera, shifted=False: rays(camera, 0 if shifted else 0.5),
        "shifted",
        against(centres),
        [testing.cameras()],
    ),
    "leak across a batch": (centred, "leak", testing.check_batching, [testing.point_sets(2)]),
    "detached gradient": (centred, "detach", testing.check_gradients, [testing.point_sets()]),
    "float32 inside float64": (centred, "narrow", testing.check_gradients, [testing.point_sets()]),
    "normals under unequal scale": (
        stretched_normals,
        "as_vectors",
        against(lambda meshes, pose: face_normals(pose.transform_meshes(meshes))),
        [SOLID, testing.poses(awkward=False)],
    ),
    "missing square root": (
        areas,
        "squared",
        partial(testing.check_equivariance, under="scale", output="area"),
        [testing.meshes()],
    ),
    "depends on the first vertex": (spread, "anchored", BY_ORDER, [testing.point_sets()]),
    "square root at zero": (spread, "unguarded", testing.check_finite, [testing.point_sets()]),
    "padding counted": (
        mean_of_ragged,
        "count_padding",
        against(ragged_reference),
        [testing.ragged_point_sets()],
    ),
    "faces not offset when packed": (
        first_corners,
        "unshifted",
        testing.check_batching,
        [testing.mesh_batches(allow_empty=False)],
    ),
    "0/0 on an empty grid": (
        share_full,
        "unguarded",
        testing.check_finite,
        [testing.voxel_grids()],
    ),
    "acos at the identity": (angles, "unclamped", testing.check_finite, [testing.rotations()]),
    "voxels as xyz": (
        depth_profile,
        "xyz",
        against(lambda voxels: voxels.flatten(2).sum(2)),
        [testing.voxel_grids()],
    ),
    "a fixed type": (turned, "fixed_type", testing.check_types_and_devices, [testing.point_sets()]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_caught_and_the_right_op_passes(fault):
    op, switch, check, inputs = FAULTS[fault]
    check(op, *inputs)
    with pytest.raises(PropertyError):
        check(partial(op, **{switch: True}), *inputs)


def test_a_failure_names_the_property_a_small_input_and_the_error():
    with pytest.raises(PropertyError) as caught:
        testing.check_invariance(lambda meshes: meshes.verts_packed().norm(), testing.meshes())
    failure = caught.value
    assert failure.property == "invariance under rigid motion" and 1 < failure.error < 10
    assert f"off by {failure.error:.3g}" in str(failure)
    assert len(failure.inputs[0].verts_packed()) == 3
    assert any("[1.0, 0.0, 0.0]" in note for note in failure.__notes__)


@pytest.mark.parametrize("under", ["rigid motion", "unequal scale", "vertex order"])
def test_normals_are_told_from_vectors(under):
    def vertex_normals(verts, faces):
        a, b, c = verts[faces].unbind(1)
        crossed = torch.linalg.cross(b - a, c - a).repeat_interleave(3, 0)
        return normalize(torch.zeros_like(verts).index_add(0, faces.flatten(), crossed), dim=1)

    mesh = find(SOLID, lambda mesh: len(mesh.faces_packed()) == 20)
    inputs = vertex_normals, mesh.verts_packed(), mesh.faces_packed()
    check = partial(testing.check_equivariance, *inputs, under=under, kinds=["points", "faces"])
    check(output="normals")
    with pytest.raises(PropertyError):
        check(output="vectors" if under == "unequal scale" else "fixed")


def test_kinks_and_work_in_place_raise_no_false_alarm():
    testing.check_gradients(lambda points: points.relu_().amax(1), testing.point_sets())
    testing.check_equivariance(lambda points: points.mul_(2), testing.point_sets(), under="scale")


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(ValueError, match="no input would be transformed"):
        testing.check_invariance(torch.sum, torch.ones(4))
    with pytest.raises(ValueError, match="no values"):
        testing.check_reference(lambda: None, lambda: None)
    with pytest.raises(ValueError, match="no batch had several items"):
        testing.check_batching(partial(centred, leak=True), testing.point_sets())
    with pytest.raises(ValueError, match="for each item"):
        testing.check_batching(torch.sum, torch.ones(2, 3))
    with pytest.raises(ValueError, match="no input holds floating"):
        testing.check_gradients(lambda count: count * 1.0, torch.arange(3))
    with pytest.raises(ValueError, match="unequal scale is not defined"):
        testing.check_invariance(Pose.matrix, Pose.identity(), under="unequal scale")


def test_a_modules_parameters_and_a_random_ops_gradient_are_checked():
    class Scaled(torch.nn.Linear):
        def forward(self, points):
            return points * self.weight * self.weight.detach() + self.bias.abs().sqrt()

    testing.check_types_and_devices(faulty := Scaled(3, 1), testing.point_sets())
    with pytest.raises(PropertyError, match="the parameter weight"):
        testing.check_gradients(faulty, testing.point_sets())
    faulty.bias.data.zero_()
    with pytest.raises(PropertyError, match="the parameter bias"):
        testing.check_finite(faulty, testing.point_sets())
    with pytest.raises(PropertyError):
        testing.check_gradients(lambda p: (p * torch.rand_like(p)).detach(), testing.point_sets())


def test_dicts_are_matched_by_key():
    def bounds(points):
        return {"low": points.amin(1), "high": points.amax(1)}

    points = testing.point_sets()
    testing.check_reference(bounds, lambda p: dict(reversed(bounds(p).items())), points)
    with pytest.raises(PropertyError):
        testing.check_reference(bounds, lambda p: {"high": p.amin(1), "low": p.amax(1)}, points)
    testing.check_equivariance(
        lambda p: {"centre": p.mean(1).numpy(), "size": float(spread(p))},
        points,
        under="scale",
        output={"centre": "points", "size": "length"},
    )


def test_ragged_and_packed_inputs_are_split_and_reordered():
    ragged = testing.ragged_point_sets()
    testing.check_batching(mean_of_ragged, ragged)
    BY_ORDER(mean_of_ragged, ragged)
    with pytest.raises(PropertyError):
        BY_ORDER(lambda drawn: drawn.points[:, 0], ragged)
    meshes = find(testing.mesh_batches(2, awkward=False), lambda batch: not batch.equisized)
    testing.check_batching(lambda m, rows: m.verts_packed() + rows, meshes, meshes.verts_packed())


def test_rounding_raises_no_false_alarm():
    testing.check_gradients(lambda points: centred(points).mean(1), testing.point_sets())
    testing.check_types_and_devices(centred, testing.point_sets())
