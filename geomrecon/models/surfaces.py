"""Meshes from any model's predictions."""

from dataclasses import replace

from geomrecon.geometry.meshes import pack_verts, with_verts
from geomrecon.metrics import Objects
from geomrecon.models.first_meshes import cubified
from geomrecon.models.mesh_targets import depth_ranges

OCCUPANCY_THRESHOLD = 0.25  # Factored3D's value. A cell strictly above it is occupied.


def with_meshes(objects: Objects) -> Objects:
    """A mesh model's objects as they are, and a voxel model's with their posed cubes as meshes."""
    if objects.meshes is not None or objects.voxels is None or objects.pose is None:
        return objects
    cubes = cubified(objects.voxels, OCCUPANCY_THRESHOLD)
    meshes = objects.pose.transform_meshes(with_verts(cubes, pack_verts(cubes)[0] / 2))
    return replace(objects, meshes=meshes, distances=depth_ranges(meshes).mean(1))
