"""Summaries of one score over a dataset."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from geomrecon._checks import as_float
from geomrecon._kernels.cpu import array


@torch.no_grad()
def summarize(
    scores: Tensor, thresholds: Sequence[float] = (), *, higher_is_better: bool = False
) -> dict[str, Tensor]:
    """The median, the mean, and the share of items within each threshold.

    No item is dropped: a NaN is within no threshold, and makes the median and mean NaN.
    With no items, everything is NaN.

    Args:
        scores: (N,), one for each item.
        thresholds: An item is within a threshold if it is as good or better.
        higher_is_better: True for an IoU, false for an error.

    Example:
        >>> summarize(torch.tensor([2.0, 4.0, 10.0, 80.0]), [30])
        {'median': tensor(7.), 'mean': tensor(24.), 'share@30': tensor(0.7500)}
    """
    scores = as_float("scores", scores, ("N",))
    ranked, count = np.sort(array(scores)), len(scores) or math.nan  # NaN sorts last.
    median = math.nan
    if len(ranked) and not math.isnan(ranked[-1]):
        median = float(ranked[len(ranked) // 2]) / 2 + float(ranked[(len(ranked) - 1) // 2]) / 2
    summary = {"median": median, "mean": float(scores.mean())}
    for threshold in as_thresholds(thresholds):
        within = ranked >= threshold if higher_is_better else ranked <= threshold
        summary[f"share@{threshold:g}"] = np.count_nonzero(within) / count
    return dict(zip(summary, scores.new_tensor(list(summary.values())).unbind(), strict=True))


def as_thresholds(thresholds: Sequence[float]) -> tuple[float, ...]:
    values = thresholds.tolist() if hasattr(thresholds, "tolist") else thresholds
    if not isinstance(values, Sequence) or not all(isinstance(value, Real) for value in values):
        raise TypeError(f"thresholds must be a sequence of numbers, got {thresholds!r}")
    if any(value != value for value in values):
        raise ValueError(f"thresholds must not be NaN, got {thresholds!r}")
    return tuple(map(float, values))
