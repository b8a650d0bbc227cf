"""Checks on a prediction and its target, shared by the losses and the metrics."""

from torch import Tensor

from geomrecon._checks import (
    MAX_GRID_SIDE,
    MAX_IMAGE_SIDE,
    Shape,
    as_float,
    as_image_size,
    check_grid_sides,
    check_tensor,
    common_batch,
)


def as_vector_pair(pred: Tensor, target: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Two (B, size) batches, in the type of `pred`."""
    pred, target = as_float("pred", pred, ("B", size)), as_float("target", target, ("B", size))
    common_batch(pred=pred, target=target)
    return pred, target.to(pred.dtype)


def check_grid_pair(pred: Tensor, target: Tensor, shape: Shape) -> int:
    """Check two batches of grids of one size, and return the batch size."""
    check_tensor("pred", pred, shape)
    # The layout is unknown: (B, P, 1) probabilities and (B, C, H, W) images are valid too. Only a
    # shape that is too large in every layout is rejected.
    if pred.ndim >= 4 and min(pred.shape[-3:]) > MAX_GRID_SIDE:
        check_grid_sides("pred", pred.shape[-3:])
    if pred.ndim >= 3 and pred.shape[-2] * pred.shape[-1] > MAX_IMAGE_SIDE**2:
        as_image_size("pred", pred.shape[-2:])
    check_tensor("target", target, ("B", *pred.shape[1:]))
    for name, grid in (("pred", pred), ("target", target)):
        if grid.is_complex():
            raise TypeError(f"{name} must have a real type, got {grid.dtype}")
    return common_batch(pred=pred, target=target)
