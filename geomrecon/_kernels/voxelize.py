"""Which cells a mesh occupies. docs/voxels.md states the rules that both bodies follow.

A body sees one mesh in a window of the grid: the cells around the mesh, and one layer of padding
that stays empty. Coordinates are (z, y, x), and cell i spans i to i + 1.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon._kernels.registry import bodies, kernel, tuning_is_on

# A face this close to a cell's wall, in cells, lies on it. It absorbs the rounding of text files.
TOLERANCE = 2e-3
# The point that stands for a cell: nearly its centre, but off any round coordinate or diagonal.
PROBE = (0.5000141421356, 0.5000173205081, 0.5000271828183)
# A pocket is the inside of a holed solid if its outer skin is this many times its openings.
SKIN_PER_OPENING = 20
# A pocket's cells have faces on both sides along this many axes. Three parts a solid from an open
# shelf that a hole leads into. Two then adds the cells in line with the holes.
WALLED_AXES = (3, 2)
# How far a vertex may stray from the cube, as a share of its side, and be moved back onto it.
OVERSHOOT = 0.01
# With `clip`, this many cells outside the cube are worked out too, or half a grid if less.
# A face beyond them counts as lying at their edge, where it can close off a shape that reaches it.
_MARGIN = 64

# What is known of a cell. Shift the first two by an axis, for the cell's lower side on that axis.
CROSSED = 1  # a face separates its probe from the neighbour's
LYING = 8  # a face lies on its wall
TOUCHED = 64  # a face passes through it


class Window(NamedTuple):
    verts: Tensor  # (3, V), float64
    faces: Tensor  # (F, 3)
    cells: Tensor  # the part of the result to fill in, which leaves out the padding


@kernel
def voxelize(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    shape: list[int],
    fill: bool,
    clip: bool,
) -> Tensor:
    """(B, D, H, W) zeros and ones, from a packed batch of meshes."""
    if verts.is_cuda and tuning_is_on():  # Flood fills on a GPU wait for the host at every step.
        packed = (tensor.cpu() for tensor in (verts, faces, vert_offsets, face_offsets))
        return voxelize(*packed, shape, fill, clip).to(verts.device)
    margins = [min(size // 2, _MARGIN) * clip for size in shape]
    padded = [size + 2 * margin for size, margin in zip(shape, margins, strict=True)]
    grids = verts.new_zeros(len(face_offsets) - 1, *padded)
    ranges = zip(pairwise(vert_offsets.tolist()), pairwise(face_offsets.tolist()), strict=True)
    windows = [
        _window(
            item, verts[slice(*vert_range)], faces[slice(*face_range)], grids[item], shape, clip
        )
        for item, (vert_range, face_range) in enumerate(ranges)
        if face_range[0] < face_range[1]
    ]
    bodies("voxelize", verts).voxelize([part for part in windows if part.cells.numel()], fill)
    inner = (slice(margin, margin + size) for size, margin in zip(shape, margins, strict=True))
    return grids[:, *inner].contiguous()


@torch.library.register_fake("geomrecon::voxelize")
def _(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    shape: list[int],
    fill: bool,
    clip: bool,
) -> Tensor:
    return verts.new_empty(face_offsets.shape[0] - 1, *shape)


def _window(
    item: int, verts: Tensor, faces: Tensor, grid: Tensor, shape: list[int], clip: bool
) -> Window:
    least, most = (int(index) for index in faces.aminmax())
    if least < 0 or most >= len(verts):
        raise ValueError(
            f"the faces of mesh {item} must index its {len(verts)} vertices, "
            f"got indices from {least} to {most}"
        )
    verts = torch.stack(verts.unbind(1)[::-1]).double()
    lows, highs = verts.amin(1).tolist(), verts.amax(1).tolist()
    if not all(map(math.isfinite, lows + highs)):
        raise ValueError(f"the vertices of mesh {item} must be finite, got NaN or infinity")
    if not clip and max(-min(lows), *highs) > 0.5 + OVERSHOOT:
        # Vertices that no face uses may lie anywhere.
        lows, highs = (ends.tolist() for ends in verts[:, faces.flatten()].aminmax(dim=1))
    if not clip and max(-min(lows), *highs) > 0.5 + OVERSHOOT:
        raise ValueError(
            f"mesh {item} must lie in the cube from -0.5 to 0.5, but its coordinates run from "
            f"{min(lows):.4g} to {max(highs):.4g}. Move it there with fit_to_cube, or pass "
            "clip=True to keep only the part inside"
        )
    limit = 1e30 if clip else 0.5  # products of three coordinates must stay finite
    verts.clamp_(-limit, limit)
    spans = []
    for row, low, high, size, padded in zip(verts, lows, highs, shape, grid.shape, strict=True):
        low, high = (min(max(end, -limit), limit) * size + padded / 2 for end in (low, high))
        start = min(max(math.floor(low - TOLERANCE), 0), padded)
        spans.append(slice(start, min(max(math.floor(high + TOLERANCE) + 1, 0), padded)))
        row.mul_(size).add_(padded / 2 + 1 - start)
    return Window(verts, faces, grid[tuple(spans)])
