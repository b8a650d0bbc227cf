"""Intersection over union of thresholded grids."""

import torch
from torch import Tensor

from geomrecon._kernels.occupancy import check_occupancies
from geomrecon._kernels.registry import bodies, kernel


@kernel
def grid_iou(pred: Tensor, target: Tensor, pairs: Tensor, threshold: float) -> Tensor:
    """For each of (K, 2) pairs of a row of (N, C) and a row of (M, C), the IoU in float64.

    A cell of `pred` is occupied above `threshold`, and one of `target` above 0.5. Two empty rows
    give 0, and a row that is not finite gives NaN.
    """
    if ((pairs < 0) | (pairs >= pairs.new_tensor([len(pred), len(target)]))).any():
        raise ValueError("pairs must index the rows of pred and target")
    iou = _allocate(pred, target, pairs, threshold)
    if bodies("overlap", pred).grid_iou(pred, target, pairs, threshold, iou):
        return iou
    check_occupancies("pred", pred, threshold)
    check_occupancies("target", target)
    is_finite = pred.isfinite().all(1)[pairs[:, 0]] & target.isfinite().all(1)[pairs[:, 1]]
    return iou.masked_fill_(~is_finite, torch.nan)


@torch.library.register_fake(grid_iou)
def _allocate(pred: Tensor, target: Tensor, pairs: Tensor, threshold: float) -> Tensor:
    return pred.new_empty(pairs.shape[0], dtype=torch.float64)
