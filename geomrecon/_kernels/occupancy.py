"""Checks that a mask or a voxel grid is on the scale that a threshold between 0 and 1 assumes."""

import torch
from torch import Tensor

# Probabilities, with a margin for the overshoot of bicubic resampling or of a regression.
MIN_OCCUPANCY, MAX_OCCUPANCY = -0.5, 1.5


def check_occupancies(name: str, grids: Tensor, threshold: float = 0.5) -> None:
    """Raise `ValueError` for an item of (B, ...) `grids` that holds logits, labels or 8-bit levels.

    A binary item, such as one of 0 and 255, is unambiguous and passes. So does an item that is not
    finite, and any item if `threshold` is not between 0 and 1: the caller then has another scale.
    """
    if grids.dtype == torch.bool or not grids.numel() or not 0 < threshold < 1:
        return
    rows = grids.detach().flatten(1)
    if rows.dtype in (torch.uint16, torch.uint32, torch.uint64):  # `amin` lacks these dtypes.
        rows = rows.double()
    ranges = zip(rows, rows.amin(1).tolist(), rows.amax(1).tolist(), strict=True)
    for index, (row, minimum, maximum) in enumerate(ranges):
        if (minimum >= MIN_OCCUPANCY and maximum <= MAX_OCCUPANCY) or not row.isfinite().all():
            continue
        if minimum == maximum or (minimum <= 0 and ((row == minimum) | (row == maximum)).all()):
            continue
        raise ValueError(
            f"{name} must be binary or have values from 0 to 1, but {name}[{index}] ranges from "
            f"{minimum:g} to {maximum:g}; apply sigmoid to logits, divide 8-bit levels by 255, or "
            "pass a boolean tensor"
        )
