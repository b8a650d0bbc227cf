"""A batch against its items."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera, Pose
from geomrecon.geometry.meshes import pack
from geomrecon.testing.values import RaggedPoints, tensors_of
from geomrecon.testing.verdicts import call, compare_tensors, run_on


def check_batching(
    function: Callable[..., Any], *inputs: Any, tolerance: float | None = None
) -> None:
    """A batch gives its items' outputs end to end, whether those are batched or packed.

    The first input with several items sets the batch size; meshes, poses and cameras come first.
    Inputs of that length are split, as are packed rows for a batch of meshes' vertices or faces.
    The rest is passed whole.

    Example:
        >>> from geomrecon.testing import point_sets
        >>> check_batching(lambda points: points - points.mean(1, keepdim=True), point_sets(3))
    """

    def check(*values: Any) -> bool:
        ranked = sorted(values, key=lambda value: not isinstance(value, Meshes | Pose | Camera))
        size = next((_length(value) for value in ranked if _length(value) > 1), 1)
        whole = tensors_of(call(function, values))
        if not whole or any(part.ndim == 0 for part in whole.values()):
            raise ValueError("the function must return values for each item, not one for the batch")
        columns = [_items(value, size, ranked) for value in values]
        if size == 1 or any(column is None for column in columns):
            return False
        alone = [tensors_of(call(function, item)) for item in zip(*columns, strict=True)]
        for name, found in whole.items():
            parts = [item[name] for item in alone]
            if len({part.shape[1:] for part in parts}) > 1:
                raise ValueError(f"{name} is padded to its batch; return it packed, to compare it")
            compare_tensors("a batch equals its items", name, found, torch.cat(parts), tolerance)
        return True

    run_on(inputs, check, "no batch had several items; ask for them, as in point_sets(batch=3)")


def _length(value: Any) -> int:
    if isinstance(value, RaggedPoints):
        return len(value.points)
    has_rows = isinstance(value, Tensor) and value.ndim > 0
    batched = has_rows or isinstance(value, Meshes | Pose | Camera | list)
    return len(value) if batched else 1


def _items(value: Any, size: int, inputs: Sequence[Any]) -> Any:
    """A value for each item, or None if the rows could be shared out in two ways."""
    if isinstance(value, RaggedPoints) and _length(value) == size:
        return [RaggedPoints(*(part[n : n + 1] for part in value)) for n in range(size)]
    if _length(value) == size:
        return [value[n : n + 1] for n in range(size)]
    meshes = next((m for m in inputs if isinstance(m, Meshes) and len(m) == size), None)
    if meshes is None or not isinstance(value, Tensor) or not value.ndim:
        return [value] * size
    ways = {tuple(rows.diff().tolist()) for rows in pack(meshes)[2:] if rows[-1] == len(value)}
    return None if len(ways) > 1 else value.split(list(*ways)) if ways else [value] * size
