"""Building blocks. They normalise each item on its own, so a batch may hold any number."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import binary_cross_entropy_with_logits

_LARGEST_LOG = 8.0


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU()]
    return nn.Sequential(*layers)


def convolution(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return _normalised(nn.Conv2d(before, after, 3, stride, 1), after)


def up_convolution(before: int, after: int) -> nn.Sequential:
    return _normalised(nn.ConvTranspose2d(before, after, 4, 2, 1), after)


def bounded_exp(logs: Tensor) -> Tensor:
    """Bounded, so that an untrained network cannot overflow the losses."""
    return (_LARGEST_LOG * (logs / _LARGEST_LOG).tanh()).exp()


def bce_and_sigmoid(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The mean BCE, which is zero for an empty batch, and the probabilities."""
    total, probabilities = _BceAndSigmoid.apply(logits, target.to(logits.dtype))
    return total / max(logits.numel(), 1), probabilities


class _BceAndSigmoid(torch.autograd.Function):
    """Passes over a batch of grids are dear, and the two gradients can share most of theirs."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = logits.sigmoid()
        ctx.save_for_backward(probabilities, probabilities - target)
        ctx.set_materialize_grads(False)
        return binary_cross_entropy_with_logits(logits, target, reduction="sum"), probabilities

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_total: Tensor | None, to_each: Tensor | None) -> tuple[Any, None]:
        probabilities, errors = ctx.saved_tensors
        if to_each is None:
            return None if to_total is None else errors * to_total, None
        gradient = torch.ops.aten.sigmoid_backward(to_each, probabilities)
        return gradient if to_total is None else gradient.addcmul_(errors, to_total), None


def _normalised(layer: nn.Module, channels: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.GroupNorm(math.gcd(channels, 4), channels), nn.ReLU())
