"""No NaN or infinity on degenerate input."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from geomrecon.geometry import Camera, Pose
from geomrecon.testing.gradients import gradients_of, weighted_outputs
from geomrecon.testing.transforms import kind_of
from geomrecon.testing.values import (
    map_floats,
    tensors_of,
    with_leaves,
    with_parameters,
)
from geomrecon.testing.verdicts import PropertyError, call, run_on

_COLLAPSES = {
    "": (1, 1, 1),
    ", with z set to 0 in its points": (1, 1, 0),
    ", with y and z set to 0 in its points": (1, 0, 0),
    ", with all its points at the origin": (0, 0, 0),
}


def check_finite(function: Callable[..., Any], *inputs: Any, gradients: bool = True) -> None:
    """The outputs, and by default the gradients of inputs and parameters, are finite.

    Meshes and points are also tried flattened, on a line and at a point.

    Example:
        >>> from geomrecon.testing import point_sets
        >>> check_finite(lambda points: torch.nn.functional.normalize(points, dim=2), point_sets())
    """

    def check(*values: Any) -> None:
        for collapse, factors in _COLLAPSES.items():
            called, named = with_parameters(function, [_scaled(each, factors) for each in values])
            tracked = {name: with_leaves(value) for name, value in named.items()}
            with torch.set_grad_enabled(gradients):
                output = call(called, [value for value, _ in tracked.values()])
            if not (results := list(tensors_of(output).items())):
                raise ValueError("the function returns no values to check")
            if any(part.requires_grad for _, part in results):
                names = [f"the gradient of {n}" for n, (_, own) in tracked.items() for _ in own]
                leaves = [leaf for _, own in tracked.values() for leaf in own]
                results += zip(names, gradients_of(weighted_outputs(output), leaves), strict=True)
            for name, part in results:
                if bad := int((~part.isfinite()).sum()):
                    detail = f"{name} is NaN or infinite in {bad} of {part.numel()} values"
                    raise PropertyError("finiteness", f"{detail}, on this input{collapse}")

    run_on(inputs, check)


def _scaled(value: Any, factors: Sequence[int]) -> Any:
    if kind_of(value) != "points" or isinstance(value, Pose | Camera):
        return value
    return map_floats(lambda points: points * points.new_tensor(factors), value)
