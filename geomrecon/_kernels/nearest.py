"""For each point of two padded batches, the nearest point of the other."""

import torch
from torch import Tensor

from geomrecon._kernels.registry import bodies, kernel

# The tuned body carries each point's index as a float32 beside its coordinates.
MAX_POINTS = 1 << 24


@kernel
def find_nearest(
    first: Tensor, second: Tensor, first_lengths: Tensor, second_lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Search (B, P, 3) in (B, Q, 3) and back. Either batch may be one item.

    Returns the index and squared distance, (B, P) each, and then the same as (B, Q). Padding and
    points that face an empty set get -1 and 0. A pair of sets with a non-finite point gets -1
    and NaN. The caller checks the lengths.
    """
    results = _allocate(first, second)
    bodies("nearest", first).find_nearest(first, second, first_lengths, second_lengths, results)
    return results


@torch.library.register_fake(find_nearest)
def _allocate(first: Tensor, second: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch = second.shape[0] if first.shape[0] == 1 else first.shape[0]
    forth, back = (batch, first.shape[1]), (batch, second.shape[1])
    return (
        first.new_empty(forth, dtype=torch.int64),
        first.new_empty(forth),
        first.new_empty(back, dtype=torch.int64),
        first.new_empty(back),
    )
