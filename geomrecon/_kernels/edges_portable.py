"""Distinct edges by one sort in PyTorch."""

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_faces, owners


def find_edges(faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor) -> tuple[Tensor, Tensor]:
    check_faces(faces, vert_offsets, face_offsets)
    corners = faces.T.contiguous() + vert_offsets[owners(face_offsets, len(faces))]
    following = corners.roll(1, 0)
    keys = (corners.minimum(following) << 32 | corners.maximum(following)).unique()
    offsets = torch.searchsorted(keys, vert_offsets << 32)
    return torch.stack([keys >> 32, keys & 0xFFFFFFFF]), offsets
