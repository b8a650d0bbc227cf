"""Differentiable geometry for single-image 3D reconstruction, on PyTorch3D.

Names load on first use, so importing this package does not import torch.
"""

from typing import TYPE_CHECKING, Any

from geomrecon import _process  # noqa: F401 (must load before any fork)
from geomrecon._extras import import_lazily

if TYPE_CHECKING:
    from geomrecon.fitting import fit_pose, refine_meshes
    from geomrecon.geometry import Camera, Pose, RoIFrame, RotationBins, convert_normals
    from geomrecon.ops import (
        Raster,
        SurfaceSnapping,
        VoxelProjector,
        fit_to_cube,
        nearest_points,
        pool_face_normals,
        project_voxels,
        rasterize,
        sample_surface,
        snap_meshes,
        snap_vertices,
        soft_silhouette,
        voxelize,
        voxels_to_meshes,
        weld_vertices,
    )

__version__ = "0.1.0"

__all__ = [
    "Camera",
    "Pose",
    "Raster",
    "RoIFrame",
    "RotationBins",
    "SurfaceSnapping",
    "VoxelProjector",
    "convert_normals",
    "fit_pose",
    "fit_to_cube",
    "nearest_points",
    "pool_face_normals",
    "project_voxels",
    "rasterize",
    "refine_meshes",
    "sample_surface",
    "snap_meshes",
    "snap_vertices",
    "soft_silhouette",
    "voxelize",
    "voxels_to_meshes",
    "weld_vertices",
]

_HOMES = ("geometry", "ops", "fitting")  # of the names above, lightest first
_SUBPACKAGES = (
    *_HOMES,
    "data",
    "io",
    "losses",
    "metrics",
    "models",
    "scenes",
    "testing",
    "training",
    "viz",
)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_lazily(f"geomrecon.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'geomrecon' has no attribute {name!r}")
    homes = (import_lazily(f"geomrecon.{home}") for home in _HOMES)
    home = next(home for home in homes if name in home.__all__)
    globals()[name] = getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, "__version__"])
