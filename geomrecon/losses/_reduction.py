"""From one loss an item to one loss a batch."""

from typing import Literal

from torch import Tensor

from geomrecon._checks import check_choice

Reduction = Literal["mean", "sum", "none"]


def reduce_items(losses: Tensor, reduction: Reduction, counted: Tensor | None = None) -> Tensor:
    """Reduce (B,) losses. Those not `counted` must be zero; the mean leaves them out."""
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    # An infinity becomes NaN, in its item's gradient too: the difference is 0 or NaN.
    fixed = losses.detach()
    losses = losses.addcmul(losses, fixed - fixed)
    if reduction == "none":
        return losses
    if reduction == "sum" or not losses.shape[0]:
        return losses.sum()
    return losses.mean() if counted is None else losses.sum() / counted.sum().clamp_min(1)
