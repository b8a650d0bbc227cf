"""Prints what the checks find in PyTorch3D's own ops: python -m tests.testing.probe_pytorch3d"""

from functools import partial

import torch
from pytorch3d import loss, ops, transforms
from pytorch3d.structures import Meshes

from geomrecon import testing as t

SINGLE = {"dtype": torch.float32}
MESHES = t.mesh_batches(allow_empty=False, **SINGLE)
SOLIDS = t.meshes(awkward=False, **SINGLE)
by_scale = partial(t.check_invariance, under="scale")


def angle(quaternions):
    return transforms.so3_rotation_angle(transforms.quaternion_to_matrix(quaternions))


def true_angle(quaternions):
    return 2 * torch.atan2(quaternions[:, 1:].norm(dim=1), quaternions[:, 0].abs())


def round_trip(there, back):
    return lambda quaternions: back(there(transforms.quaternion_to_matrix(quaternions)))


def cubes(voxels):
    return ops.cubify(voxels, 0.5).verts_packed()


def chamfer(first, second):
    return loss.chamfer_distance(first, second, batch_reduction=None)[0]


ROUND_TRIPS = {
    "quaternion": round_trip(transforms.matrix_to_quaternion, transforms.quaternion_to_matrix),
    "axis-angle": round_trip(transforms.matrix_to_axis_angle, transforms.axis_angle_to_matrix),
    "so3 log": round_trip(transforms.so3_log_map, transforms.so3_exp_map),
    "Euler": round_trip(
        partial(transforms.matrix_to_euler_angles, convention="XYZ"),
        partial(transforms.euler_angles_to_matrix, convention="XYZ"),
    ),
}
PROBES = {
    **{
        f"{name} round trip": (
            t.check_reference,
            op,
            transforms.quaternion_to_matrix,
            t.rotations(),
        )
        for name, op in ROUND_TRIPS.items()
    },
    **{f"{name} finite": (t.check_finite, op, t.rotations()) for name, op in ROUND_TRIPS.items()},
    "so3_rotation_angle": (t.check_reference, angle, true_angle, t.rotations()),
    "vertex normals, scale": (by_scale, Meshes.verts_normals_packed, MESHES),
    "face normals, scale": (by_scale, Meshes.faces_normals_packed, MESHES),
    "face normals, finite": (t.check_finite, Meshes.faces_normals_packed, MESHES),
    "face areas, types": (t.check_types_and_devices, Meshes.faces_areas_packed, SOLIDS),
    "edge loss, motion": (t.check_invariance, loss.mesh_edge_loss, SOLIDS),
    "Laplacian, motion": (t.check_invariance, loss.mesh_laplacian_smoothing, MESHES),
    "Laplacian, types": (t.check_types_and_devices, loss.mesh_laplacian_smoothing, SOLIDS),
    "cotangent Laplacian, finite": (
        t.check_finite,
        partial(loss.mesh_laplacian_smoothing, method="cot"),
        MESHES,
    ),
    "normal consistency, order": (
        partial(t.check_invariance, under="vertex order"),
        loss.mesh_normal_consistency,
        MESHES,
    ),
    "normal consistency, scale": (by_scale, loss.mesh_normal_consistency, SOLIDS),
    "sampling, finite": (
        t.check_finite,
        partial(ops.sample_points_from_meshes, num_samples=9),
        MESHES,
    ),
    "chamfer, batch": (t.check_batching, chamfer, *[t.point_sets(2, **SINGLE)] * 2),
    "chamfer, types": (t.check_types_and_devices, chamfer, *[t.point_sets(2)] * 2),
    "cubify, finite": (t.check_finite, cubes, t.voxel_grids(**SINGLE)),
}

if __name__ == "__main__":
    for name, (check, *arguments) in PROBES.items():
        try:
            check(*arguments)
            print(f"{name}: holds")
        except (AssertionError, RuntimeError, ValueError) as error:
            print(f"{name}: {type(error).__name__}: {str(error).splitlines()[0]}")
