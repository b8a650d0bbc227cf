"""Nearest points by PyTorch3D's exhaustive search."""

import torch
from pytorch3d.ops import knn_points
from torch import Tensor

# On the CPU, Ctrl-C waits for one call of `knn_points`.
_MAX_CPU_PAIRS_PER_CALL = 1 << 26


def find_nearest(
    first: Tensor,
    second: Tensor,
    first_lengths: Tensor,
    second_lengths: Tensor,
    results: tuple[Tensor, ...],
) -> None:
    batch = len(results[0])
    sets = [points.expand(batch, -1, -1).contiguous() for points in (first, second)]
    lengths = [counts.expand(batch).contiguous() for counts in (first_lengths, second_lengths)]
    real = [
        torch.arange(sets[i].shape[1], device=first.device) < lengths[i][:, None] for i in (0, 1)
    ]
    broken = torch.cat([real[i] & ~sets[i].isfinite().all(2) for i in (0, 1)], 1).any(1, True)
    for own, other in ((0, 1), (1, 0)):
        index, squared = results[2 * own].fill_(-1), results[2 * own + 1].zero_()
        if sets[own].numel() and sets[other].numel():
            nearest = _search(sets[own], sets[other], lengths[own], lengths[other])
            offsets = sets[own] - sets[other].take_along_dim(nearest[..., None], 1)
            answered = real[own] & ~broken & (lengths[other] > 0)[:, None]
            index.copy_(nearest.where(answered, -1))
            squared.copy_(offsets.square().sum(2).where(answered, 0))
        squared.masked_fill_(real[own] & broken, torch.nan)


def _search(queries: Tensor, points: Tensor, query_lengths: Tensor, lengths: Tensor) -> Tensor:
    if queries.dtype == torch.float32:
        chunk_size = query_count = queries.shape[1]
        if queries.is_cpu:
            chunk_size = max(1, _MAX_CPU_PAIRS_PER_CALL // points.shape[:2].numel())
        indices = []
        for start in range(0, query_count, chunk_size):
            chunk_lengths = (query_lengths - start).clamp(0, chunk_size)
            chunk = queries[:, start : start + chunk_size]
            indices.append(knn_points(chunk, points, chunk_lengths, lengths).idx[..., 0])
        return torch.cat(indices, 1)
    # knn_points has no float64 on the CPU. Go through the queries a few at a time instead.
    padding = torch.arange(points.shape[1], device=points.device) >= lengths[:, None, None]
    return torch.cat(
        [
            torch.cdist(some, points, compute_mode="donot_use_mm_for_euclid_dist")
            .masked_fill_(padding, torch.inf)
            .argmin(2)
            for some in queries.split(max(1, (1 << 23) // points.numel()), 1)
        ],
        1,
    )
