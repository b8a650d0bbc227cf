"""`find_outline` in PyTorch: every row of every edge, a bounded number at a time."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from geomrecon._kernels.outline import ON_CENTRE
from geomrecon._kernels.ragged import count_off, owners

_CROSSINGS_AT_ONCE = 1 << 20


def find_outline(
    points: Tensor, faces: Tensor, face_offsets: Tensor, covered: Tensor, edges: Tensor
) -> None:
    _, height, width = covered.shape
    changes = pad(covered[..., 1:] != covered[..., :-1], (0, 1))
    ends = torch.stack([faces.flatten(), faces.roll(1, 1).flatten()])
    rows = (points[1] / points[2] - 0.5).nan_to_num().clamp(-1, height)[ends]
    ahead = (points[2] > 0)[ends]
    # An edge through the camera's plane may reach any row.
    top = torch.where(ahead.all(0), rows.amin(0).ceil().clamp_min(0), 0).long()
    bottom = torch.where(ahead.all(0), rows.amax(0).floor().clamp_max(height - 1), height - 1)
    counts = ((bottom.long() + 1 - top) * ahead.any(0)).clamp_min(0)
    item = owners(face_offsets, len(faces))

    for edge, step in count_off(counts, _CROSSINGS_AT_ONCE):
        row = top[edge] + step
        along, x, depth = meet_row(points[:, ends[0, edge]], points[:, ends[1, edge]], row)
        for margin in (-ON_CENTRE, ON_CENTRE):
            left = (x - 0.5 + margin).floor()
            valid = (along >= 0) & (along <= 1) & (depth > 0) & (left >= 0) & (left < width - 1)
            pixel = (item[edge // 3] * height + row) * width + left.where(valid, 0).long()
            kept = (valid & changes.take(pixel)).nonzero()[:, 0]
            pixel, reach = pixel[kept], (x - 0.5 - left)[kept]
            reach = torch.where(covered.take(pixel), reach, 1 - reach).clamp_min(0)
            keys = (reach * 2**30 + 0.5).long() << 32 | edge[kept]
            edges.view(-1).scatter_reduce_(0, pixel, keys, "amax")


def meet_row(first: Tensor, second: Tensor, row: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where edges with (4, N) ends meet a row of centres: how far along, at which x and depth."""
    above, below = (end[1] - (row + 0.5) * end[2] for end in (first, second))
    along = above / (above - below)
    x, _, weight, depth = first + along * (second - first)
    return along, x / weight, depth
