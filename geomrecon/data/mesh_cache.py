"""Mesh files in the object frame, with their voxels, remembered up to a fixed number of bytes."""

from pathlib import Path
from threading import Lock
from typing import NamedTuple

import torch
from cachetools import LRUCache, cached
from torch import Tensor

from geomrecon import io
from geomrecon._files import edition_of
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import affine
from geomrecon.geometry.bounds import trim_to_surface
from geomrecon.ops import fit_to_cube, voxelize

CACHE_BYTES = 256 << 20  # in each process, for all datasets together


class CachedMesh(NamedTuple):
    """Shared by every caller, so not to be changed in place."""

    verts: Tensor  # (V, 3) float32, upright and filling the cube
    faces: Tensor  # (F, 3)
    to_file_frame: Tensor  # (1, 4, 4) float64
    voxels: Tensor  # (1, R, R, R) booleans; R is 0 if they were not asked for


def load_shape(path: Path, up: str, front: str, voxel_resolution: int | None) -> CachedMesh:
    """`up` and `front` name the file's axes, such as "-z", that become +y and +z."""
    return _load(path, up, front, voxel_resolution, edition_of(path))


def total_bytes(tensors: tuple[Tensor, ...]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


@cached(LRUCache(CACHE_BYTES, total_bytes), lock=Lock())
def _load(path: Path, up: str, front: str, resolution: int | None, _edition: object) -> CachedMesh:
    mesh = trim_to_surface(io.load_mesh(path, dtype=torch.float64))
    faces = mesh.faces_list()[0]
    y, z = _direction(up), _direction(front)
    axes = torch.stack([torch.linalg.cross(y, z), y, z], 1)
    fitted, box = fit_to_cube(Meshes([mesh.verts_list()[0] @ axes], [faces]), stretch=True)
    verts = fitted.verts_list()[0].float()
    voxels = (
        voxelize(Meshes([verts], [faces]), resolution) if resolution else torch.ones(1, 0, 0, 0)
    )
    turn = affine.homogeneous(axes[None], axes.new_zeros(1, 3))
    return CachedMesh(verts, faces, turn @ box.matrix(), voxels.bool())


def _direction(axis: str) -> Tensor:
    return torch.eye(3, dtype=torch.float64)["xyz".index(axis[-1])] * (-1 if "-" in axis else 1)
