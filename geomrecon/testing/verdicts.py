"""Runs a check on values or on strategies, and says what broke, where and by how much."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch import Tensor

from geomrecon.testing.values import describe, map_tensors, tensors_of

# Shares of the largest expected value, or of one if that is larger.
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


class PropertyError(AssertionError):
    """A check failed. Its notes show the inputs.

    Attributes:
        property: Which one broke.
        error: By how much. It is infinite for a wrong shape or type, or a NaN.
        inputs: On what.

    Example:
        >>> from geomrecon.testing import check_reference
        >>> try:
        ...     check_reference(torch.floor, torch.round, torch.tensor([0.75]))
        ... except PropertyError as failure:
        ...     failure.property, failure.error
        ('agreement with the reference', 1.0)
    """

    def __init__(self, property: str, detail: str, error: float = math.inf) -> None:
        super().__init__(property, detail, error)
        self.property, self.error = property, error
        self.inputs: Sequence[Any] = ()

    def __str__(self) -> str:
        return f"{self.property} is broken: {self.args[1]}"


def run_on(inputs: Sequence[Any], check: Callable[..., bool | None], if_idle: str = "") -> None:
    """Once on values. With any strategy among them, on many, shrinking a failure.

    `check` returns False if its inputs left nothing to compare. If all did, `if_idle` is raised.
    """
    outcomes = set()

    def once(values: Sequence[Any]) -> None:
        try:
            outcomes.add(check(*values))
        except Exception as failure:
            if isinstance(failure, PropertyError):
                failure.inputs = values
            for number, value in enumerate(values):
                failure.add_note(f"input {number}:\n{textwrap.indent(describe(value), '    ')}")
            raise

    if not any(isinstance(item, st.SearchStrategy) for item in inputs):
        return once(inputs)
    parts = [item if isinstance(item, st.SearchStrategy) else st.just(item) for item in inputs]

    @settings(
        deadline=None,  # A kernel's first call compiles it.
        derandomize=True,
        phases=[phase for phase in Phase if phase != Phase.explain],
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.tuples(*parts))
    def on_many(values: tuple[Any, ...]) -> None:
        once(values)

    on_many()
    if outcomes == {False}:
        raise ValueError(f"nothing was checked: {if_idle}")
    return None


def call(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """On copies and one seed, so that neither work in place nor chance tells two calls apart."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return function(*map_tensors(torch.clone, inputs))


def compare(
    property: str, found: Any, expected: Any, tolerance: float | None, slack: float = 0
) -> None:
    ours, theirs = tensors_of(found), tensors_of(expected)
    if not ours:
        raise ValueError("the function returns no values to check")
    keyed = isinstance(found, Mapping) and isinstance(expected, Mapping)
    if len(ours) != len(theirs) or (keyed and found.keys() != expected.keys()):
        raise PropertyError(property, f"it gives {list(ours)}, not {list(theirs)}")
    for (name, one), other in zip(ours.items(), theirs.values(), strict=True):
        compare_tensors(property, name, one, other, tolerance, slack)


def compare_tensors(
    property: str,
    name: str,
    found: Tensor,
    expected: Tensor,
    tolerance: float | None,
    slack: float = 0,
) -> None:
    """Equal infinities agree. NaN agrees with nothing, and integers only with themselves."""
    if found.shape != expected.shape:
        shapes = f"{tuple(found.shape)}, not {tuple(expected.shape)}"
        raise PropertyError(property, f"{name} has the shape {shapes}")
    if not found.numel():
        return
    if tolerance is None:
        tolerance = max(TOLERANCES.get(tensor.dtype, 0) for tensor in (found, expected))
    found, expected = (tensor.detach().cpu().double() for tensor in (found, expected))
    allowed = slack + tolerance * max(float(expected.nan_to_num(0, 0, 0).abs().max()), 1)
    errors = torch.where(found == expected, 0, (found - expected).abs())
    errors = errors.nan_to_num(math.inf, math.inf)
    if (error := float(errors.max())) > allowed:
        at = place_of(int(errors.argmax()), errors)
        values = f"{name}{list(at)} is {found[at]:.9g}, not {expected[at]:.9g}"
        raise PropertyError(property, f"{values}: off by {error:.3g}, over {allowed:.3g}", error)


def place_of(flat_index: int, tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat_index, tensor.shape)))
