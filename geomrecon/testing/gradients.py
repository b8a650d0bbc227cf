"""Autograd against finite differences."""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor

from geomrecon.testing.values import (
    converted,
    largest_value,
    map_floats,
    tensors_of,
    with_leaves,
    with_parameters,
)
from geomrecon.testing.verdicts import PropertyError, call, place_of, run_on

_STEP = 1e-6
_MOST_ENTRIES = 24  # of each tensor
# Slopes to the left and right that differ by this share mark a kink or a jump.
_KINK = 1e-2
# What rounding adds to a difference quotient, as a share of the function's size.
_ROUNDING = 1e-8


def check_gradients(function: Callable[..., Any], *inputs: Any, tolerance: float = 1e-4) -> None:
    """The gradient in each floating-point input is the slope that small steps show.

    It runs in float64, on a random weighting of the outputs, at up to 24 entries of each tensor.
    Unlike `torch.autograd.gradcheck`, it looks inside `Meshes`, poses and cameras, and passes over
    an entry where the function has a kink or a jump. Close over what needs no gradient.

    Args:
        function: Takes the inputs. If it is a module, its parameters are checked too.
        *inputs: Values or strategies.
        tolerance: A share of the largest gradient in the same tensor.

    Example:
        >>> from geomrecon.testing import point_sets
        >>> check_gradients(lambda points: points.norm(dim=2), point_sets(max_points=2))
    """
    widened = converted(function, torch.float64)

    def check(*values: Any) -> bool:
        return _check(*with_parameters(widened, map_floats(Tensor.double, values)), tolerance)

    run_on(inputs, check, "the function has a kink or a jump at every entry that was tried")


def weighted_outputs(output: Any) -> Tensor:
    """Every floating-point value under a fixed random weight, so that errors cannot cancel."""
    generator, terms = torch.Generator().manual_seed(0), []
    for part in tensors_of(output).values():
        if part.is_floating_point():
            weights = torch.randn(part.numel(), generator=generator, device="cpu")
            terms.append((part.flatten() * weights.to(part)).cpu().double())
    if not terms:
        raise ValueError("the function returns no floating-point values")
    return torch.cat(terms)


def gradients_of(terms: Tensor, leaves: Sequence[Tensor]) -> Sequence[Tensor]:
    """Of their sum. What autograd does not reach gets zeros."""
    if not terms.requires_grad or not leaves:
        return [torch.zeros_like(leaf) for leaf in leaves]
    return torch.autograd.grad(terms.sum(), leaves, materialize_grads=True)


def _check(function: Callable[..., Any], named: dict[str, Any], tolerance: float) -> bool:
    values, compared = list(named.values()), False
    tracked = [with_leaves(value) for value in values]
    names = [
        f"{name}, tensor {place}," if len(own) > 1 else name
        for name, (_, own) in zip(named, tracked, strict=True)
        for place in range(len(own))
    ]
    leaves = [leaf for _, own in tracked for leaf in own]
    if not leaves:
        raise ValueError("no input holds floating-point tensors")
    output = call(function, [value for value, _ in tracked])
    for name, part in tensors_of(output).items():
        if part.numel() and part.is_floating_point() and part.dtype != torch.float64:
            raise ValueError(f"finite differences need float64, but {name} is {part.dtype}")
    terms = weighted_outputs(output)
    gradients, terms = gradients_of(terms, leaves), terms.detach()
    if not terms.isfinite().all():
        raise PropertyError("the gradient", "the output itself is not finite")

    def slope(which: int, entry: int, step: float) -> float:
        moved, order = leaves[which].detach().clone(), count()
        moved.view(-1)[entry] += step
        stepped = map_floats(lambda part: moved if next(order) == which else part, values)
        after = weighted_outputs(call(function, stepped)).detach()
        return float((after - terms).sum()) / step if after.shape == terms.shape else math.inf

    rounding = _ROUNDING * (float(terms.abs().sum()) + largest_value(values))
    generator = torch.Generator().manual_seed(0)
    for which, (where, gradient) in enumerate(zip(names, gradients, strict=True)):
        entries = torch.randperm(gradient.numel(), generator=generator, device="cpu")
        largest = float(gradient.nan_to_num(0, 0, 0).abs().max()) if len(entries) else 0
        for entry in entries[:_MOST_ENTRIES].tolist():
            left, right = slope(which, entry, -_STEP), slope(which, entry, _STEP)
            bend, expected = abs(right - left), (left + right) / 2
            if not math.isfinite(bend) or bend > _KINK * abs(expected) + rounding:
                continue
            found, compared = float(gradient.flatten()[entry]), True
            allowed = tolerance * max(largest, abs(expected)) + bend + rounding
            if not (error := abs(found - expected)) <= allowed:
                raise PropertyError(
                    "the gradient",
                    f"in {where} at {list(place_of(entry, gradient))} autograd gives {found:.6g}, "
                    f"and finite differences {expected:.6g}: off by {error:.3g}",
                    math.inf if math.isnan(error) else error,
                )
    return compared
