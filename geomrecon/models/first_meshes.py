"""The meshes that refinement starts from, in the cube of `RoIFrame`."""

from functools import cache

import torch
from pytorch3d.utils import ico_sphere
from torch import Tensor
from torch.nn.functional import max_pool3d, pad

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import expand_meshes, pack_verts, with_verts
from geomrecon.ops import voxels_to_meshes

# Twice the walls of a full grid, in units of its side squared.
_MOST_WALLS = 12


def cubified(probabilities: Tensor, threshold: float) -> Meshes:
    """The walls of the (N, R, R, R) cells above `threshold`.

    The likeliest cell always counts, so no mesh is empty. A grid of noise is dilated until it has
    at most 24·R² faces.
    """
    cells = probabilities.detach().flatten(1)
    occupied = (cells > threshold).scatter_(1, cells.argmax(1, keepdim=True), True)
    occupied = occupied.view_as(probabilities)
    while (noisy := _count_walls(occupied) > _MOST_WALLS * occupied.shape[1] ** 2).any():
        occupied[noisy] = max_pool3d(occupied[noisy].float(), 3, 1, 1).bool()
    meshes = voxels_to_meshes(occupied)
    return with_verts(meshes, 2 * pack_verts(meshes)[0])


def _count_walls(occupied: Tensor) -> Tensor:
    padded = pad(occupied, (1, 1) * 3)
    return torch.stack([padded.diff(dim=axis).sum((1, 2, 3)) for axis in (1, 2, 3)]).sum(0)


def spheres(level: int, count: int, device: torch.device) -> Meshes:
    return expand_meshes(_sphere(level).to(device), count)


def subdivided(meshes: Meshes, features: Tensor, level: int) -> tuple[Meshes, Tensor]:
    """Split each face of deformed `spheres(level)` in four, and carry the (V, C) features along."""
    sphere, finer = _sphere(level), spheres(level + 1, len(meshes), features.device)
    ends = sphere.edges_packed().to(features.device).unbind(1)

    def with_midpoints(packed: Tensor) -> Tensor:
        values = packed.unflatten(0, (len(meshes), len(sphere.verts_packed())))
        middles = (values.index_select(1, ends[0]) + values.index_select(1, ends[1])) / 2
        return torch.cat([values, middles], 1).flatten(0, 1)

    return with_verts(finer, with_midpoints(pack_verts(meshes)[0])), with_midpoints(features)


@cache
def _sphere(level: int) -> Meshes:
    """PyTorch3D makes each level from the last, with the edges' midpoints after its vertices."""
    with torch.inference_mode(False):  # It may later be trained on.
        sphere = ico_sphere(level)
        sphere.edges_packed()
    return sphere
