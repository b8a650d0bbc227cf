"""Intersection over union. Two empty shapes score 0, like any other empty prediction."""

import torch
from torch import Tensor

from geomrecon._checks import Shape, check_tensor, common_batch
from geomrecon._kernels.overlap import grid_iou
from geomrecon.ops.pairs import check_grid_pair


def voxel_iou(pred: Tensor, target: Tensor, threshold: float = 0.5) -> Tensor:
    """The (B,) IoU of voxel grids.

    Args:
        pred: (B, D, H, W) of any real dtype: probabilities, or binary values such as 0 and 255.
        target: The same shape and kind of values. A cell is occupied above 0.5.
        threshold: A cell of `pred` is occupied above this. The silhouette paper's tables use 0.25.
            Outside the range from 0 to 1, `pred` may have any scale: pass 0 for logits.

    Raises:
        ValueError: If a grid holds logits, labels or 8-bit levels where probabilities are expected.

    Example:
        >>> pred = torch.tensor([0.9, 0.3, 0.1, 0.0]).view(1, 1, 2, 2)
        >>> target = torch.tensor([1, 1, 0, 0]).view(1, 1, 2, 2)
        >>> voxel_iou(pred, target), voxel_iou(pred, target, threshold=0.25)
        (tensor([0.5000]), tensor([1.]))
    """
    return _aligned_iou(pred, target, threshold, ("B", "D", "H", "W"))


def silhouette_iou(pred: Tensor, target: Tensor, threshold: float = 0.5) -> Tensor:
    """The (B,) IoU of (B, H, W) masks, thresholded as in `voxel_iou`.

    Example:
        >>> silhouette_iou(torch.ones(1, 4, 4), torch.eye(4, dtype=torch.bool)[None])
        tensor([0.2500])
    """
    return _aligned_iou(pred, target, threshold, ("B", "H", "W"))


def box_iou(pred: Tensor, target: Tensor) -> Tensor:
    """The (B,) IoU of each (B, 4) xyxy box with its own target. An inverted box is empty.

    Example:
        >>> box_iou(torch.tensor([[0, 0, 2, 2]]), torch.tensor([[1, 0, 3, 2]]))
        tensor([0.3333])
    """
    check_tensor("pred", pred, ("B", 4))
    check_tensor("target", target, ("B", 4))
    common_batch(pred=pred, target=target)
    return broadcast_box_iou(pred, target).to(_score_type(pred))


def broadcast_box_iou(pred: Tensor, target: Tensor) -> Tensor:
    """The float64 IoU of (..., 4) boxes."""
    pred, target = pred.detach().double(), target.detach().double()
    low, high = pred[..., :2].maximum(target[..., :2]), pred[..., 2:].minimum(target[..., 2:])
    intersection = (high - low).clamp_min(0).prod(-1)
    areas = [(box[..., 2:] - box[..., :2]).clamp_min(0).prod(-1) for box in (pred, target)]
    union = areas[0] + areas[1] - intersection
    return intersection / union.where(union != 0, 1) + (0 * (pred + target)).sum(-1)


def paired_iou(pred: Tensor, target: Tensor, pairs: Tensor, threshold: float) -> Tensor:
    """The float64 IoU of (K, 2) pairs of grids, one from each batch."""
    if threshold != threshold:
        raise ValueError("threshold must be a number, got NaN")
    grids = (
        grid.to(_score_type(grid)) if grid.is_floating_point() else grid for grid in (pred, target)
    )
    return grid_iou(*(grid.detach().flatten(1) for grid in grids), pairs, threshold)


def _aligned_iou(pred: Tensor, target: Tensor, threshold: float, shape: Shape) -> Tensor:
    items = torch.arange(check_grid_pair(pred, target, shape), device=pred.device)
    pairs = torch.stack([items * (len(pred) > 1), items * (len(target) > 1)], 1)
    return paired_iou(pred, target, pairs, threshold).to(_score_type(pred))


def _score_type(pred: Tensor) -> torch.dtype:
    return torch.float64 if pred.dtype == torch.float64 else torch.float32
