"""Checks that two ways to one result agree."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from geomrecon.testing.values import (
    converted,
    largest_value,
    map_floats,
    map_tensors,
    tensors_of,
)
from geomrecon.testing.verdicts import PropertyError, call, compare, run_on


def check_reference(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    *inputs: Any,
    tolerance: float | None = None,
) -> None:
    """`function` gives what a simpler `reference` gives, which may return NumPy arrays.

    Example:
        >>> from geomrecon.testing import point_sets
        >>> check_reference(
        ...     lambda points: points.mean(1), lambda points: points.numpy().mean(1), point_sets()
        ... )
    """

    def check(*values: Any) -> None:
        found, expected = call(function, values), call(reference, values)
        compare("agreement with the reference", found, expected, tolerance)

    run_on(inputs, check)


def check_types_and_devices(
    function: Callable[..., Any],
    *inputs: Any,
    dtypes: Sequence[torch.dtype] = (torch.float64, torch.float32),
    devices: Sequence[torch.device | str] | None = None,
    tolerance: float | None = None,
) -> None:
    """Each type on each device gives what the first does, in that type and on that device.

    The inputs are first rounded to the coarsest type, so that only the function's own rounding
    counts, and their own last digits are allowed beside `tolerance`. A module is converted along
    with them. Half types may give float32. The default devices are the CPU and any GPU.

    Example:
        >>> from geomrecon.testing import point_sets
        >>> check_types_and_devices(lambda points: points.norm(dim=2), point_sets())
    """
    places = list(devices or ["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
    coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)

    def on(values: Any, dtype: torch.dtype, device: torch.device) -> Any:
        cast = map_floats(lambda part: part.to(coarsest).to(dtype), values)
        output = call(
            converted(function, device, dtype), map_tensors(lambda part: part.to(device), cast)
        )
        allowed = dtype, torch.promote_types(dtype, torch.float32)
        for name, part in tensors_of(output).items():
            wrong_type = part.numel() and part.is_floating_point() and part.dtype not in allowed
            if wrong_type or part.device.type != device.type:
                detail = f"{name} is {part.dtype} on {part.device}, from {dtype} on {device}"
                raise PropertyError("agreement across types and devices", detail)
        return output

    def check(*values: Any) -> None:
        cases = [(dtype, torch.device(place)) for place in places for dtype in dtypes]
        slack = 4 * torch.finfo(coarsest).eps * largest_value(values)
        expected = on(values, *cases[0])
        for dtype, device in cases[1:]:
            property = f"agreement across types and devices ({dtype} on {device})"
            compare(property, on(values, dtype, device), expected, tolerance, slack)

    run_on(inputs, check)
