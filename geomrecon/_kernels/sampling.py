"""Chooses faces in proportion to their area."""

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_packing
from geomrecon._kernels.registry import bodies, kernel


@kernel
def pick_faces(
    verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor]:
    """For packed meshes and (B or 1, S) float64 draws in [0, 1), the face at that share of area.

    Returns the packed face of each draw, (B, S), and each mesh's float64 area, (B,). A mesh with
    no area gets face -1. One whose area is not finite gets its first face, and an area of NaN.
    """
    check_packing(verts, faces, vert_offsets, face_offsets)
    results = _allocate(verts, faces, vert_offsets, face_offsets, draws)
    bodies("sampling", verts).pick_faces(verts, faces, vert_offsets, face_offsets, draws, *results)
    return results


@torch.library.register_fake(pick_faces)
def _allocate(
    verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor]:
    batch = face_offsets.shape[0] - 1
    return faces.new_empty(batch, draws.shape[1]), draws.new_empty(batch)
