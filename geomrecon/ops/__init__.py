"""Differentiable operations on voxels, meshes and points."""

from geomrecon.ops.nearest import Neighbours, nearest_points
from geomrecon.ops.normal_pooling import pool_face_normals
from geomrecon.ops.projection import VoxelProjector, project_voxels
from geomrecon.ops.rasterization import Raster, rasterize
from geomrecon.ops.sampling import SurfaceSamples, sample_surface
from geomrecon.ops.silhouettes import soft_silhouette
from geomrecon.ops.snapping import SurfaceSnapping, snap_meshes, snap_vertices
from geomrecon.ops.vertex_features import VertexGraph, sample_at_vertices
from geomrecon.ops.voxels import fit_to_cube, voxelize, voxels_to_meshes
from geomrecon.ops.welding import weld_vertices

__all__ = [
    "Neighbours",
    "Raster",
    "SurfaceSamples",
    "SurfaceSnapping",
    "VertexGraph",
    "VoxelProjector",
    "fit_to_cube",
    "nearest_points",
    "pool_face_normals",
    "project_voxels",
    "rasterize",
    "sample_at_vertices",
    "sample_surface",
    "snap_meshes",
    "snap_vertices",
    "soft_silhouette",
    "voxelize",
    "voxels_to_meshes",
    "weld_vertices",
]
