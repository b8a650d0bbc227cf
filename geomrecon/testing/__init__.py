"""Property tests for geometry ops: Hypothesis strategies, and checks that take your function."""

from geomrecon._extras import needs_extra

with needs_extra("testing"):
    from geomrecon.testing.agreement import check_reference, check_types_and_devices
    from geomrecon.testing.batching import check_batching
    from geomrecon.testing.finiteness import check_finite
    from geomrecon.testing.gradients import check_gradients
    from geomrecon.testing.mesh_strategies import mesh_batches, meshes
    from geomrecon.testing.strategies import (
        cameras,
        normal_maps,
        point_sets,
        poses,
        ragged_point_sets,
        rotations,
        voxel_grids,
    )
    from geomrecon.testing.symmetry import check_equivariance, check_invariance
    from geomrecon.testing.verdicts import PropertyError

__all__ = [
    "PropertyError",
    "cameras",
    "check_batching",
    "check_equivariance",
    "check_finite",
    "check_gradients",
    "check_invariance",
    "check_reference",
    "check_types_and_devices",
    "mesh_batches",
    "meshes",
    "normal_maps",
    "point_sets",
    "poses",
    "ragged_point_sets",
    "rotations",
    "voxel_grids",
]
