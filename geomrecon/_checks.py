"""Argument checks. Each error names the argument, what was expected and what came."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

MAX_IMAGE_SIDE = 16_384
MAX_GRID_SIDE = 512

Shape = Sequence[int | str]


def check_type(name: str, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be a {expected.__name__}, got {type(value).__name__}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_tensor(
    name: str, value: Tensor, shape: Shape, kind: Literal["float", "integer", "any"] = "any"
) -> None:
    """Check a tensor's shape and kind of type. A string in `shape` stands for any size."""
    check_type(name, value, Tensor)
    fits = value.ndim == len(shape)
    for wanted, size in zip(shape, value.shape, strict=False):
        fits = fits and (isinstance(wanted, str) or wanted == size)
    if not fits:
        expected = ", ".join(str(size) for size in shape) + ("," if len(shape) == 1 else "")
        raise ValueError(f"{name} must have shape ({expected}), got {tuple(value.shape)}")
    if kind == "float" and not value.is_floating_point():
        raise TypeError(f"{name} must have a floating-point type, got {value.dtype}")
    if kind == "integer" and (
        value.is_floating_point() or value.is_complex() or value.dtype == torch.bool
    ):
        raise TypeError(f"{name} must have an integer type, got {value.dtype}")


def as_float(name: str, value: Tensor, shape: Shape) -> Tensor:
    """Check a floating-point tensor, and widen half types to float32."""
    check_tensor(name, value, shape, "float")
    return widen_half(value)


def widen_half(value: Tensor) -> Tensor:
    """Convert a half dtype to float32. This copies, so check size limits first."""
    return value if value.dtype in (torch.float32, torch.float64) else value.float()


def as_count(name: str, value: Any, limit: int, least: int = 1) -> int:
    """Check a whole number from `least` to `limit`."""
    if not isinstance(value, int):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = operator.index(value)
    if not least <= value <= limit:
        raise ValueError(f"{name} must be between {least} and {limit}, got {value}")
    return int(value)


def as_image_size(name: str, value: Any) -> tuple[int, int]:
    if not hasattr(value, "__len__") or len(value) != 2:
        raise ValueError(f"{name} must be (height, width), got {value!r}")
    return (
        as_count(f"{name}'s height", value[0], MAX_IMAGE_SIDE),
        as_count(f"{name}'s width", value[1], MAX_IMAGE_SIDE),
    )


def check_grid_sides(name: str, sides: Sequence[int]) -> None:
    if max(sides) > MAX_GRID_SIDE:
        raise ValueError(
            f"{name} must have at most {MAX_GRID_SIDE} cells a side, got {tuple(sides)}"
        )


def common_batch(**arguments: Any) -> int:
    """The batch size that the arguments broadcast to. They must share a device; None is skipped."""
    check_same_device(**arguments)
    sizes = {name: len(value) for name, value in arguments.items() if value is not None}
    batch = 1
    for size in sizes.values():
        if size != 1:
            if batch != 1 and batch != size:
                found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
                raise ValueError(f"batch sizes must be equal or 1, but {found}")
            batch = size
    return batch


def check_same_device(**arguments: Any) -> None:
    devices = {name: value.device for name, value in arguments.items() if value is not None}
    if len(set(devices.values())) > 1:
        found = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise ValueError(f"arguments must be on one device, but {found}")
