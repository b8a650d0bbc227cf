"""Errors of rotation, translation and scale, as Factored3D measures them."""

import torch
from torch import Tensor

from geomrecon.ops.angles import rotation_angle
from geomrecon.ops.pairs import as_vector_pair


@torch.no_grad()
def rotation_error(pred: Tensor, target: Tensor) -> Tensor:
    """The (B,) angle between rotations, from 0 to 180 degrees.

    Args:
        pred: (B, 4) quaternions, wxyz, of either sign and any length but zero.
        target: (B, 4).

    Example:
        >>> rotation_error(torch.tensor([[0.0, 0.0, 0.0, 1.0]]), torch.eye(1, 4))
        tensor([180.])
    """
    pred, target = as_vector_pair(pred, target, 4)
    return rotation_angle(pred.double(), target.double()).rad2deg().to(pred.dtype)


@torch.no_grad()
def translation_error(pred: Tensor, target: Tensor) -> Tensor:
    """The (B,) distance between (B, 3) translations in one frame.

    Example:
        >>> translation_error(torch.tensor([[3.0, 4.0, 0.0]]), torch.zeros(1, 3))
        tensor([5.])
    """
    pred, _ = as_vector_pair(pred, target, 3)
    # `target` keeps its dtype: rounding a distant one to float32 would hide the error.
    return torch.linalg.vector_norm(pred - target, dim=1).to(pred.dtype)


@torch.no_grad()
def scale_error(pred: Tensor, target: Tensor) -> Tensor:
    """The (B,) mean over axes of |log₂(pred / target)|, for (B, 3) scales.

    A scale of zero, or of the wrong sign, is infinitely wrong.

    Example:
        >>> scale_error(torch.tensor([[2.0, 0.25, 1.0]]), torch.ones(1, 3))
        tensor([1.])
    """
    pred, target = as_vector_pair(pred, target, 3)
    return (pred / target).clamp_min(0).log2().abs().mean(1)
