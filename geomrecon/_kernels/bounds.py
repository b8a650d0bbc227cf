"""Bounding boxes of surfaces."""

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_packing
from geomrecon._kernels.registry import bodies, kernel

# A face is degenerate if its height is at most this fraction of its longest edge, which covers
# collinear vertices after rounding to float32.
MAX_DEGENERATE_ASPECT_RATIO = 1e-6


@kernel
def find_surface_bounds(
    verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor
) -> Tensor:
    """(B, 2, 3) minima and maxima over the non-degenerate faces of packed meshes.

    A mesh without such a face gets infinity and minus infinity. A mesh with a face that is not
    finite gets NaN.
    """
    check_packing(verts, faces, vert_offsets, face_offsets)
    bounds = _allocate(verts, faces, vert_offsets, face_offsets)
    bodies("bounds", verts).find_surface_bounds(
        verts, faces, vert_offsets, face_offsets, MAX_DEGENERATE_ASPECT_RATIO, bounds
    )
    return bounds


@torch.library.register_fake(find_surface_bounds)
def _allocate(verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor) -> Tensor:
    return verts.new_empty(face_offsets.shape[0] - 1, 2, 3)
