"""Losses on rotation, scale and translation."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from geomrecon._checks import as_float, check_tensor, common_batch
from geomrecon._kernels.guard import guard_range
from geomrecon.geometry.affine import expand_batch
from geomrecon.losses._reduction import Reduction, reduce_items
from geomrecon.ops.angles import rotation_angle
from geomrecon.ops.pairs import as_vector_pair

_IMPOSSIBLE_BIN_LOSS = 100.0


def rotation_bin_loss(logits: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The negative log-likelihood of the true rotation bin (equation 4).

    Args:
        logits: (B, N), or log-probabilities. −∞ is a probability of 0; in the true bin it costs
            100 and has no gradient.
        target: (B,) bins, from `RotationBins.encode`.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> import torch
        >>> rotation_bin_loss(torch.zeros(2, 24), torch.tensor([3, 7])).exp()
        tensor(24.)
    """
    logits = as_float("logits", logits, ("B", "N"))
    check_tensor("target", target, ("B",), "integer")
    batch, last = common_batch(logits=logits, target=target), logits.shape[1] - 1
    bins = target.long()
    bins = bins * guard_range(bins.unsqueeze(1), 0, last, f"target must be from 0 to {last}")
    losses = cross_entropy(expand_batch(logits, batch), expand_batch(bins, batch), reduction="none")
    return reduce_items(losses.masked_fill(losses.isposinf(), _IMPOSSIBLE_BIN_LOSS), reduction)


def geodesic_loss(pred: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The angle between rotations, in radians. Its gradient at a perfect prediction is zero.

    Args:
        pred: (B, 4) quaternions, wxyz, of any length but zero.
        target: (B, 4).
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> import torch
        >>> geodesic_loss(torch.tensor([[1.0, 0.0, 0.0, 1.0]]), torch.eye(1, 4))
        tensor(1.5708)
    """
    return reduce_items(rotation_angle(*as_vector_pair(pred, target, 4)), reduction)


def log_scale_loss(pred: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """‖log pred − log target‖², summed over the three axes (equation 5).

    Args:
        pred: (B, 3) scales, not their logarithms. Zero, or the wrong sign, gives NaN.
        target: (B, 3).
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> import torch
        >>> log_scale_loss(torch.tensor([[1.0, 2.0, 0.0]]).exp(), torch.ones(1, 3))
        tensor(5.)
    """
    pred, target = as_vector_pair(pred, target, 3)
    return reduce_items((pred / target).log().square().sum(1), reduction)


def translation_loss(pred: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """‖pred − target‖², summed over the three axes (equation 6).

    Args:
        pred: (B, 3).
        target: (B, 3), in the same frame.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> import torch
        >>> translation_loss(torch.tensor([[3.0, 4.0, 0.0]]), torch.zeros(1, 3))
        tensor(25.)
    """
    pred, target = as_vector_pair(pred, target, 3)
    return reduce_items((pred - target).square().sum(1), reduction)
