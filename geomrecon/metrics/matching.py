"""Matching detections to targets, and the average precision of the result."""

import numpy as np
import torch
from torch import Tensor

from geomrecon._checks import as_count, check_same_device, check_tensor
from geomrecon._kernels.cpu import array

_NO_RANK = "scores must not be NaN, which has no rank"


@torch.no_grad()
def match_detections(scores: Tensor, overlap: Tensor) -> Tensor:
    """Which of one image's detections are true positives, (N, C), by the PASCAL VOC rule.

    Each detection claims the target that it overlaps most, or the first of equals. The claim with
    the highest score is true. The others are duplicates, and get no second choice.

    Args:
        scores: (N,) confidences.
        overlap: (N, M, C), against M targets under C criteria: positive or True where the pair
            passes the criterion, and larger for a better fit.

    Example:
        >>> overlap = torch.tensor([[0.9, 0.0], [0.6, 0.0], [0.0, 0.0]])[..., None]
        >>> match_detections(torch.tensor([0.2, 0.8, 0.5]), overlap).flatten()
        tensor([False,  True, False])
    """
    check_tensor("overlap", overlap, ("N", "M", "C"))
    count, targets, criteria = overlap.shape
    check_tensor("scores", scores, (count,))
    if scores.isnan().any():
        raise ValueError(_NO_RANK)
    order = scores.argsort(descending=True, stable=True)
    check_same_device(scores=scores, overlap=overlap)
    if targets == 0:
        return overlap.new_zeros(count, criteria, dtype=torch.bool)
    best, claimed = overlap.double().nan_to_num(0).max(1)
    rank = order.argsort()[:, None].where(best > 0, count)
    winners = rank.new_full((targets, criteria), count).scatter_reduce_(0, claimed, rank, "amin")
    return (best > 0) & (winners.gather(0, claimed) == rank)


@torch.no_grad()
def average_precision(scores: Tensor, is_true_positive: Tensor, num_targets: int) -> Tensor:
    """The area under the precision-recall curve, with VOC's all-points interpolation.

    Detections of equal score enter the curve together, so their order does not matter.
    With no detections or no targets, the result is 0.

    Args:
        scores: (N,) confidences over the whole dataset.
        is_true_positive: (N,) booleans, or zeros and ones.
        num_targets: The number of objects there were to find.

    Example:
        >>> average_precision(torch.tensor([0.9, 0.8, 0.7]), torch.tensor([True, False, True]), 2)
        tensor(0.8333)
    """
    check_tensor("is_true_positive", is_true_positive, ("N",))
    check_tensor("scores", scores, (len(is_true_positive),))
    check_same_device(scores=scores, is_true_positive=is_true_positive)
    dtype = torch.float64 if scores.dtype == torch.float64 else torch.float32
    values = array(scores.to(dtype if scores.is_floating_point() else torch.float64))
    flags = array(is_true_positive.double())
    # NumPy sorts values with vector instructions, many times faster than any argsort.
    ranked, hits = np.sort(values), np.sort(values.compress(flags == 1))
    if np.isnan(ranked[-1:]).any():
        raise ValueError(_NO_RANK)
    if np.count_nonzero(flags) != len(hits):
        raise ValueError("is_true_positive must hold booleans, or zeros and ones")
    num_targets = as_count("num_targets", num_targets, 1 << 53, least=len(hits))

    # Among equal hits the first has the true count, and the running maximum passes it on.
    found, taken = np.arange(len(hits), 0, -1), len(ranked) - ranked.searchsorted(hits)
    area = np.maximum.accumulate(found / taken).sum() / max(num_targets, 1)
    return torch.tensor(area, dtype=dtype, device=scores.device)
