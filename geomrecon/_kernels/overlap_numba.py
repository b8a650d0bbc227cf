"""Grid IoU on the CPU, in one pass and with no mask in memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels import cpu
from geomrecon._kernels.cpu import Array
from geomrecon._kernels.interrupts import InterruptFlag, create_interrupt_flag, poll_signals
from geomrecon._kernels.occupancy import MAX_OCCUPANCY, MIN_OCCUPANCY

_CELL_SECONDS = 0.1e-9
_BLOCK = 1 << 20  # Counts over a block fit 32 bits, which doubles the lanes of a vector.


def grid_iou(pred: Tensor, target: Tensor, pairs: Tensor, threshold: float, iou: Tensor) -> bool:
    """Fill `iou`, and return whether every value that was read is in the range of occupancies."""
    grids = [
        cpu.array(grid.view(torch.uint8) if grid.dtype == torch.bool else grid)
        for grid in (pred, target)
    ]
    # As in PyTorch, the threshold is rounded to the type of the grid.
    level = np.float64(threshold) if pred.dtype == torch.float64 else np.float32(threshold)
    is_boolean = pred.dtype == target.dtype == torch.bool
    limits = None if is_boolean else (np.float32(MIN_OCCUPANCY), np.float32(MAX_OCCUPANCY))
    is_in_range = np.empty(len(pairs), bool)
    arguments = *grids, cpu.array(pairs), level, limits, iou.numpy(), is_in_range
    threads = cpu.thread_count(len(pairs) * pred.shape[1] * _CELL_SECONDS)
    interrupt = create_interrupt_flag()
    cpu.run_tasks(
        lambda start: _score(*arguments, start, threads, interrupt),
        range(threads),
        threads,
        interrupt,
    )
    return bool(is_in_range.all())


@cpu.jit
def _score(
    pred: Array,
    target: Array,
    pairs: Array,
    threshold: float,
    limits: tuple[Any, Any] | None,
    iou: Array,
    is_in_range: Array,
    start: int,
    step: int,
    interrupt: InterruptFlag,
) -> None:
    work = 0
    for pair in range(start, len(pairs), step):
        intersection, union, in_range = 0, 0, True
        for first in range(0, pred.shape[1], _BLOCK):
            left = pred[pairs[pair, 0], first : first + _BLOCK]
            right = target[pairs[pair, 1], first : first + _BLOCK]
            both, either = np.int32(0), np.int32(0)
            for cell in range(len(left)):
                x, y = left[cell], right[cell]
                a, b = x > threshold, y > np.float32(0.5)
                both, either = np.int32(both + (a & b)), np.int32(either + (a | b))
                if limits is not None:  # Numba resolves this at compile time.
                    low, high = limits
                    in_range &= (x >= low) & (x <= high) & (y >= low) & (y <= high)
            intersection, union = intersection + int(both), union + int(either)
        iou[pair], is_in_range[pair] = intersection / max(union, 1), in_range
        work = poll_signals(interrupt, work + pred.shape[1] // 8)
        if work < 0:
            return
