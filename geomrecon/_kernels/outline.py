"""Which edge of a mesh ends its cover, between two pixels of a row.

`points` is (4, V) float64: each vertex's u·w, v·w, w and depth, where w is its depth, or 1 for an
orthographic camera. Edge 3f + k runs from corner k of face f to the corner before it.
"""

from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.registry import bodies, kernel

# An edge this near a pixel's centre lies in the gaps on both sides of it.
ON_CENTRE = 1e-9


@kernel
def find_outline(points: Tensor, faces: Tensor, face_offsets: Tensor, covered: Tensor) -> Tensor:
    """(B, H, W): -1, or the last edge on the way from a covered centre to an empty one beside it.

    It is stored at the left of the two. `faces` index `points`, which the caller has checked.
    """
    edges = _allocate(points, faces, face_offsets, covered).fill_(-1)
    # A body leaves the largest key in each gap: 2³⁰·reach in the high bits, the edge in the low.
    bodies("outline", points).find_outline(points, faces, face_offsets, covered, edges)
    return torch.where(edges < 0, edges, edges & 0xFFFFFFFF)


@torch.library.register_fake(find_outline)
def _allocate(points: Tensor, faces: Tensor, *others: Any) -> Tensor:
    return faces.new_empty(others[-1].shape)
