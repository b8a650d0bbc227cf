"""Gaussian blur."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def blur(images: Tensor, sigma: float) -> Tensor:
    """(B, H, W) images, with their edge pixels continued outward. `sigma` is in pixels."""
    if not sigma or not images.numel():
        return images
    radius = math.ceil(3 * sigma)
    weights = [math.exp(-((step / sigma) ** 2) / 2) for step in range(-radius, radius + 1)]
    padded = pad(images, [radius] * 4, mode="replicate")
    return _Correlate.apply(padded, [weight / sum(weights) for weight in weights])


class _Correlate(torch.autograd.Function):
    """With symmetric weights along both axes. A one-channel `conv2d` is several times slower."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.weights = inputs[1]

    @staticmethod
    def forward(images: Tensor, weights: list[float]) -> Tensor:
        for axis in (1, 2):
            first, *others = images.unfold(axis, len(weights), 1).unbind(3)
            images = first * weights[0]
            for shifted, weight in zip(others, weights[1:], strict=True):
                images.add_(shifted, alpha=weight)
        return images

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _Correlate.apply(pad(upstream, [len(ctx.weights) - 1] * 4), ctx.weights), None
