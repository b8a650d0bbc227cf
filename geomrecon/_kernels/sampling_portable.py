"""Face choice in PyTorch."""

from itertools import pairwise

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_faces, owners


def pick_faces(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    draws: Tensor,
    picked: Tensor,
    areas: Tensor,
) -> None:
    check_faces(faces, vert_offsets, face_offsets)
    picked.fill_(-1)
    areas.zero_()
    a, b, c = verts.double()[faces + vert_offsets[owners(face_offsets, len(faces)), None]].unbind(1)
    face_areas = torch.linalg.cross(b - a, c - a).square().sum(1).sqrt() / 2
    # A running sum for each mesh, so that no mesh is rounded by the ones before it.
    for mesh, (start, end) in enumerate(pairwise(face_offsets.tolist())):
        if start < end:
            running = face_areas[start:end].cumsum(0)
            total = running[-1]
            face = torch.searchsorted(running[:-1], draws[mesh % len(draws)] * total, right=True)
            picked[mesh] = (start + face * total.isfinite()).where(total != 0, -1)
            areas[mesh] = total.where(total.isfinite(), torch.nan)
