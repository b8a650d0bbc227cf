"""Looks inside whatever a user's function takes or returns."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera, Pose
from geomrecon.geometry.meshes import from_parts, pack

_MOST_SHOWN = 400


class RaggedPoints(NamedTuple):
    points: Tensor  # (B, P, 3)
    lengths: Tensor  # (B,)


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """An input, rebuilt from its changed tensors. Anything unknown stays as it is."""
    match value:
        case Tensor():
            return change(value)
        case Pose() | Camera():
            return value._map(change)
        case Meshes():
            packed = pack(value)
            changed = packed._replace(verts=change(packed.verts), faces=change(packed.faces))
            return from_parts(changed.split())
        case list() | tuple():
            items = [map_tensors(change, item) for item in value]
            return getattr(value, "_make", type(value))(items)
        case dict():
            return {name: map_tensors(change, item) for name, item in value.items()}
    return value


def map_floats(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    return map_tensors(lambda part: change(part) if part.is_floating_point() else part, value)


def with_leaves(value: Any) -> tuple[Any, list[Tensor]]:
    """A copy whose floating-point tensors are new leaves of the graph, and those leaves."""
    leaves: list[Tensor] = []

    def leaf(tensor: Tensor) -> Tensor:
        leaves.append(tensor.detach().clone(memory_format=torch.contiguous_format).requires_grad_())
        return leaves[-1]

    return map_floats(leaf, value), leaves


def largest_value(value: Any) -> float:
    """In size, among the floating-point tensors of an input."""
    sizes = (leaf.detach().abs().max() for leaf in with_leaves(value)[1] if leaf.numel())
    return float(max(sizes, default=0))


def tensors_of(value: Any, name: str = "output") -> dict[str, Tensor]:
    """An output's tensors by name. A pose gives its matrix, in which q and −q are one."""
    match value:
        case None:
            return {}
        case Tensor():
            return {name: value}
        case Pose() | Camera():
            return {f"{name}.matrix()": value.matrix()}
        case Meshes():
            packed = pack(value)
            return {f"{name}.verts": packed.verts, f"{name}.faces": packed.faces}
        case int() | float() | np.ndarray() | np.generic():
            return {name: torch.tensor(np.array(value))}
        case Mapping():
            parts = {f"{name}[{key!r}]": item for key, item in _by_key(value)}
        case list() | tuple():
            parts = {f"{name}[{index}]": item for index, item in enumerate(value)}
        case _ if is_dataclass(value):
            parts = {f"{name}.{field.name}": getattr(value, field.name) for field in fields(value)}
        case _:
            raise TypeError(
                f"{name} is a {type(value).__name__}; return tensors, arrays, numbers, Meshes, "
                "poses or cameras, alone or in a tuple, dict or dataclass"
            )
    return {k: v for key, item in parts.items() for k, v in tensors_of(item, key).items()}


def describe(value: Any) -> str:
    """With every digit, so that it can be pasted. PyTorch3D's `repr` shows only an address."""
    match value:
        case Tensor() if value.numel() <= _MOST_SHOWN:
            return f"torch.tensor({value.tolist()}, dtype={value.dtype})"
        case Meshes():
            parts = pack(value).split()
            return f"Meshes({describe([v for v, _ in parts])}, {describe([f for _, f in parts])})"
        case Pose() | Camera():
            fields = ", ".join(f"{name}={describe(part)}" for name, part in vars(value).items())
            return f"{type(value).__name__}({fields})"
        case list() | tuple():
            return f"[{', '.join(map(describe, value))}]"
    return repr(value)


def with_parameters(
    function: Callable[..., Any], values: Sequence[Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The inputs by name, followed by a module's parameters, and the function of them all."""
    named = {f"input {number}": value for number, value in enumerate(values)}
    if not isinstance(function, nn.Module):
        return function, named
    module, count = function, len(values)
    own = {name: part.detach() for name, part in module.named_parameters() if part.requires_grad}

    def called(*arguments: Any) -> Any:
        parameters = dict(zip(own, arguments[count:], strict=True))
        return torch.func.functional_call(module, parameters, arguments[:count])

    return called, named | {f"the parameter {name}": part for name, part in own.items()}


def converted(function: Callable[..., Any], *how: Any) -> Callable[..., Any]:
    """A module's copy in another type or on another device. A plain function stays as it is."""
    return deepcopy(function).to(*how) if isinstance(function, nn.Module) else function


def _by_key(mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return sorted(mapping.items(), key=lambda item: repr(item[0]))
