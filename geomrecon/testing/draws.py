"""The numbers that every strategy is made of. They shrink to short decimals."""

import torch
from hypothesis import strategies as st
from torch import Tensor

Count = int | st.SearchStrategy[int]

# A power of two, so that float32 keeps the quarters that are added to it.
FAR_AWAY = 1024.0


def count_of(draw: st.DrawFn, name: str, count: Count) -> int:
    value = draw(count) if isinstance(count, st.SearchStrategy) else count
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{name} must be a whole number, or a strategy of them, got {value!r}")
    return value


def scattered(draw: st.DrawFn, *shape: int) -> Tensor:
    """Evenly from −1 to 1, in general position."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    values = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
    return (2 * values - 1).round(decimals=4).to(torch.get_default_device())


def numbers(draw: st.DrawFn, awkward: bool, *shape: int) -> Tensor:
    """From −1 to 1. Awkward ones are often whole or quarters, and so tie, align and coincide."""
    steps = draw(st.sampled_from([1, 4, None, None])) if awkward else None
    values = scattered(draw, *shape)
    return values if steps is None else (steps * values).round() / steps + 0.0  # No −0 is left.


def sometimes(draw: st.DrawFn, awkward: bool) -> bool:
    """Whether to add one awkward feature. It shrinks to no."""
    return awkward and draw(st.integers(0, 4)) == 4


def distorted(draw: st.DrawFn, awkward: bool, points: Tensor) -> Tensor:
    """(N, 3) points, at times flattened, tiny or far from the origin."""
    if sometimes(draw, awkward):
        points = points * points.new_tensor([1, draw(st.sampled_from([1e-4, 0])), 1])
    tiny, far = sometimes(draw, awkward), sometimes(draw, awkward)
    return points * 1e-3 if tiny else points + FAR_AWAY * far
