"""A check on values that `torch.compile` can keep in its graph."""

import torch
from torch import Tensor

from geomrecon._kernels import cpu
from geomrecon._kernels.registry import body_name, kernel


@kernel
def guard_range(values: Tensor, low: float, high: float, message: str) -> Tensor:
    """Refuse (B, C) values that are finite but outside `low` to `high`.

    Returns (B,): 1 for each row, or NaN for a row that is not finite. Multiply by it, or the
    compiler drops the check.
    """
    on_cpu = body_name("guard", values.device) == "numba"
    if not values.numel() or (on_cpu and _all_within(cpu.array(values), low, high)):
        return values.new_ones(len(values))
    least, most = values.amin(1), values.amax(1)
    factor = 1 + 0 * least + 0 * most
    least, most = least * factor, most * factor
    if (outside := (least < low) | (most > high)).any():
        raise ValueError(f"{message}, got {least[outside].min():g} to {most[outside].max():g}")
    return factor


@cpu.jit
def _all_within(values: cpu.Array, low: float, high: float) -> bool:
    flat, within = values.reshape(-1), True
    least, most = values.dtype.type(low), values.dtype.type(high)
    for index in range(flat.size):  # Without an early exit, this loop is vectorized.
        within &= (flat[index] >= least) & (flat[index] <= most)
    return within


@torch.library.register_fake(guard_range)
def _(values: Tensor, low: float, high: float, message: str) -> Tensor:
    return values.new_empty(values.shape[0])
