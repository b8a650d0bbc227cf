"""Surface bounding boxes in PyTorch."""

from itertools import pairwise

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_faces, owners


def find_surface_bounds(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    max_aspect_ratio: float,
    bounds: Tensor,
) -> None:
    check_faces(faces, vert_offsets, face_offsets)
    corners = verts[faces + vert_offsets[owners(face_offsets, len(faces)), None]].double()
    edges = corners - corners.roll(1, 1)
    doubled_areas = torch.linalg.cross(edges[:, 0], edges[:, 1]).norm(dim=1)
    is_degenerate = doubled_areas <= max_aspect_ratio * edges.square().sum(2).amax(1)
    minima = corners.amin(1).masked_fill(is_degenerate[:, None], torch.inf)
    maxima = corners.amax(1).masked_fill(is_degenerate[:, None], -torch.inf)
    bounds[:, 0], bounds[:, 1] = torch.inf, -torch.inf
    for mesh, (start, end) in enumerate(pairwise(face_offsets.tolist())):
        if start < end:
            extrema = torch.stack([minima[start:end].amin(0), maxima[start:end].amax(0)])
            bounds[mesh] = extrema.where(corners[start:end].isfinite().all(), torch.nan)
