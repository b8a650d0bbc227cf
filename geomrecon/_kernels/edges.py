"""The distinct edges of packed meshes."""

import torch
from torch import Tensor

from geomrecon._kernels.registry import bodies, kernel


@kernel
def find_edges(faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor) -> tuple[Tensor, Tensor]:
    """(2, E) packed vertices, in order of the first and lower, and the meshes' (B + 1,) offsets."""
    edges, offsets = bodies("edges", faces).find_edges(faces, vert_offsets, face_offsets)
    return edges, offsets


@torch.library.register_fake(find_edges)
def _(faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return faces.new_empty(2, count), torch.empty_like(vert_offsets)
