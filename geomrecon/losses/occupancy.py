"""Losses on probabilities: silhouettes, projections and voxels."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from geomrecon._checks import as_float, check_choice, check_tensor, check_type
from geomrecon._kernels.guard import guard_range
from geomrecon.geometry import Camera, Pose
from geomrecon.losses._reduction import Reduction, reduce_items
from geomrecon.ops.pairs import check_grid_pair
from geomrecon.ops.projection import project_voxels

_LEAST_PROBABILITY = 1e-6
_ROUNDING = 1e-2  # How far interpolation in a half type may carry a probability past 0 or 1.


def bce_loss(pred: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """Binary cross-entropy, averaged over each item's cells (equations 1, 3 and 10).

    A probability within 10⁻⁶ of 0 or 1 has the loss and the gradient of one 10⁻⁶ away, so a cell
    that is certain and wrong is still corrected. In float16 the margin is 2⁻¹⁴, so that the
    gradient fits the type. It is safe under autocast.

    Args:
        pred: (B, ...) probabilities, such as (B, H, W) silhouettes or (B, D, H, W) voxels.
        target: The same shape, from 0 to 1, in any type.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> bce_loss(torch.full((2, 4, 4), 0.5), torch.ones(2, 4, 4))
        tensor(0.6931)
    """
    cells, target, factor = _as_probabilities(pred, target)
    margin = max(_LEAST_PROBABILITY, torch.finfo(pred.dtype).tiny)
    fixed = cells.detach()
    cells = fixed.clamp(margin, 1 - margin).sub_(fixed).add_(cells)
    likelihood = torch.lerp((1 - cells).log(), cells.log(), target)
    return reduce_items(likelihood.sum(1) * (factor / -max(cells.shape[1], 1)), reduction)


def mse_loss(pred: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """Squared error, averaged over each item's cells (equations 2 and 11).

    The arguments are those of `bce_loss`.

    Example:
        >>> mse_loss(torch.full((2, 4, 4), 0.5), torch.ones(2, 4, 4))
        tensor(0.2500)
    """
    pred, target, factor = _as_probabilities(pred, target)
    pred, target = torch.broadcast_tensors(pred, target)
    squares = functional.mse_loss(pred, target, reduction="none")
    return reduce_items(squares.sum(1) * (factor / max(pred.shape[1], 1)), reduction)


def soft_iou_loss(pred: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """1 − Σpt / Σ(p + t − pt) for each item, so that small shapes weigh as much as large ones.

    Where the union is less than one cell, the loss is the union less the intersection. So two
    empty shapes cost 0, and no cell's gradient exceeds 1. The arguments are those of `bce_loss`.

    Example:
        >>> soft_iou_loss(torch.tensor([[1.0, 1.0, 0.0]]), torch.tensor([[0.0, 1.0, 1.0]]))
        tensor(0.6667)
    """
    pred, target, factor = _as_probabilities(pred, target)
    intersection = (pred * target).sum(1)
    union = pred.sum(1) + target.sum(1) - intersection
    loss = (union - intersection) / union.clamp_min(1)
    return reduce_items(loss * factor, reduction)


def projection_loss(
    voxels: Tensor,
    pose: Pose,
    camera: Camera,
    silhouettes: Tensor,
    *,
    kind: Literal["mse", "bce", "iou"] = "mse",
    reduction: Reduction = "mean",
    **options: Any,
) -> Tensor:
    """Compare the silhouettes that posed voxels cast with amodal ones (equations 10 and 11).

    Args:
        voxels: (B, D, H, W) probabilities.
        pose: B poses, from the voxel cube to the world.
        camera: B cameras.
        silhouettes: (B, H, W), at the camera's image size.
        kind: `mse_loss`, which the paper found better, `bce_loss` or `soft_iou_loss`.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).
        **options: For `project_voxels`.

    Example:
        >>> camera = Camera(torch.tensor([[[8.0, 0, 4], [0, 8, 4], [0, 0, 1]]]), (8, 8))
        >>> pose = Pose(torch.eye(1, 4), torch.tensor([[0.0, 0.0, 2.0]]))
        >>> projection_loss(torch.zeros(1, 4, 4, 4), pose, camera, torch.ones(1, 8, 8))
        tensor(1.)
    """
    losses = {"mse": mse_loss, "bce": bce_loss, "iou": soft_iou_loss}
    check_choice("kind", kind, list(losses))
    projected = project_voxels(voxels, pose, camera, **options)
    check_tensor("silhouettes", silhouettes, ("B", *camera.image_size))
    return losses[kind](projected, silhouettes, reduction=reduction)


def _as_probabilities(pred: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Both as (B, C) in the type of `pred`, and a (B,) factor that is 1, or NaN where either is."""
    check_type("pred", pred, Tensor)
    shape = ("B", *pred.shape[1:]) if pred.ndim > 1 else ("B", "...")
    check_grid_pair(pred, target, shape)
    pred = as_float("pred", pred, shape).flatten(1)
    target = target.flatten(1).to(pred.dtype)
    first, second = (
        guard_range(values.detach(), -_ROUNDING, 1 + _ROUNDING, f"{name} must be from 0 to 1")
        for name, values in (("pred", pred), ("target", target))
    )
    return pred, target, first * second
