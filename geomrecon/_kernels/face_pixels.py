"""Moves values between faces and the pixels that show them. Each kernel is the other's adjoint.

A pixel takes part if its index names a face, it is within `masks` (B, H, W), and its vector in
`known` (B, 3, H, W) is not zero. Either may be None. They, and `images`, may be one for all items.
"""

from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.registry import bodies, kernel


@kernel
def spread_to_pixels(
    values: Tensor, face_index: Tensor, masks: Tensor | None, known: Tensor | None
) -> Tensor:
    """(F, 3) values to (B, 3, H, W), with zeros at the pixels that take no part."""
    _check(face_index, masks, known)
    if values.shape[1:] != (3,):
        raise ValueError(f"values must have shape (F, 3), got {tuple(values.shape)}")
    images = _spread_output(values, face_index)
    bodies("face_pixels", values).spread(values, face_index, masks, known, images)
    return images


@kernel
def sum_over_faces(
    images: Tensor, face_index: Tensor, masks: Tensor | None, known: Tensor | None, num_faces: int
) -> tuple[Tensor, Tensor]:
    """(B, 3, H, W) to each face's sum, (F, 3), and count of pixels, (F,)."""
    _check(face_index, masks, known, images)
    sums, counts = bodies("face_pixels", images).total(images, face_index, masks, known, num_faces)
    return sums.to(images.dtype), counts


def _check(face_index: Tensor, masks: Tensor | None, *images: Tensor | None) -> None:
    batch, *size = face_index.shape
    for given, shape in [(masks, size), *((image, [3, *size]) for image in images)]:
        if given is not None and (list(given.shape[1:]) != shape or len(given) not in (1, batch)):
            raise ValueError(f"{given.shape} does not fit the face index {face_index.shape}")


@torch.library.register_fake(spread_to_pixels)
def _spread_output(values: Tensor, face_index: Tensor, *_: Any) -> Tensor:
    batch, height, width = face_index.shape
    return values.new_empty(batch, 3, height, width)


@torch.library.register_fake(sum_over_faces)
def _sum_outputs(images: Tensor, face_index: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return images.new_empty(others[-1], 3), face_index.new_empty(others[-1])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.input_shape = inputs[0].shape
    ctx.save_for_backward(*inputs[1:4])


def _differentiate_spread(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    return sum_over_faces(upstream, *ctx.saved_tensors, ctx.input_shape[0])[0], None, None, None


def _differentiate_sum(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    images = spread_to_pixels(upstream, *ctx.saved_tensors)
    return images.sum_to_size(ctx.input_shape), None, None, None, None


torch.library.register_autograd(spread_to_pixels, _differentiate_spread, setup_context=_remember)
torch.library.register_autograd(sum_over_faces, _differentiate_sum, setup_context=_remember)
