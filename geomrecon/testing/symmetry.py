"""Invariance and equivariance."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from geomrecon._checks import check_choice
from geomrecon.geometry import Pose
from geomrecon.testing.transforms import Motion, Reordering, applied, kind_of
from geomrecon.testing.verdicts import PropertyError, call, compare, run_on

_STILL, _ORIGIN, _ONES = (1, 0, 0, 0), (0, 0, 0), (1, 1, 1)
_TURN, _SHIFT = (0.62, -0.34, 0.58, 0.41), (0.75, -2.5, 1.25)
# Each is a rotation, a translation and a scale: one in general position, and an extreme one.
_MOTIONS: dict[str, list[tuple[Sequence[float], ...]]] = {
    "rigid motion": [(_TURN, _SHIFT, _ONES), ((0, 0, 1, 0), (0, 0, 16), _ONES)],
    "rotation": [(_TURN, _ORIGIN, _ONES), ((0, 0, 1, 0), _ORIGIN, _ONES)],
    "translation": [(_STILL, _SHIFT, _ONES), (_STILL, (0, 0, 16), _ONES)],
    "scale": [(_STILL, _ORIGIN, (3, 3, 3)), (_STILL, _ORIGIN, (1 / 16,) * 3)],
    "unequal scale": [(_STILL, _ORIGIN, (0.5, 1.25, 3))],
}


def check_equivariance(
    function: Callable[..., Any],
    *inputs: Any,
    under: str = "rigid motion",
    kinds: Sequence[str] | None = None,
    output: str | Sequence[str] | Mapping[str, str] = "points",
    tolerance: float | None = None,
) -> None:
    """Transforming the inputs transforms the output in the same way.

    Args:
        function: Takes the inputs.
        *inputs: Values or strategies.
        under: `rigid motion`, `rotation`, `translation`, `scale`, `unequal scale` or
            `vertex order`.
        kinds: How each input transforms: as `points`, `vectors`, `normals`, `face points`,
            `face normals`, `rotations`, `per vertex` values, `faces`, a `length`, `area` or
            `volume`, or `fixed`. By default meshes, poses, cameras and (B, P, 3) or (P, 3) floats
            move, and the rest is fixed.
        output: The kind of the output, or of each item of a tuple, dict or dataclass.
        tolerance: A share of the largest expected value, or of one if that is larger. By default
            1e-7 in float64 and 1e-4 in float32.

    Example:
        >>> from geomrecon.testing import point_sets
        >>> check_equivariance(lambda points: points.mean(1), point_sets())
        >>> check_equivariance(torch.norm, point_sets(), under="scale", output="length")
    """
    check_choice("under", under, (*_MOTIONS, "vertex order"))
    if kinds is not None and len(kinds) != len(inputs):
        raise ValueError(f"kinds must name one kind for each of {len(inputs)} inputs, got {kinds}")
    property = f"{'invariance' if output == 'fixed' else 'equivariance'} under {under}"

    def check(*values: Any) -> None:
        roles = kinds or [kind_of(value) for value in values]
        if set(roles) == {"fixed"}:
            raise ValueError("no input would be transformed; say how they do in kinds")
        before = call(function, values)
        for transform in _transforms(under, values, roles):
            found = call(function, applied(transform, values, roles))
            try:
                compare(property, found, applied(transform, before, output), tolerance)
            except PropertyError as failure:
                failure.add_note(f"the inputs were taken for {list(roles)}, under {transform}")
                raise

    run_on(inputs, check)


def check_invariance(
    function: Callable[..., Any],
    *inputs: Any,
    under: str = "rigid motion",
    kinds: Sequence[str] | None = None,
    tolerance: float | None = None,
) -> None:
    """Transforming the inputs leaves the output alone. The options are `check_equivariance`'s.

    Example:
        >>> from geomrecon.testing import point_sets
        >>> check_invariance(lambda points: points.sum(1), point_sets(), under="vertex order")
    """
    check_equivariance(
        function, *inputs, under=under, kinds=kinds, output="fixed", tolerance=tolerance
    )


def _transforms(
    under: str, values: Sequence[Any], kinds: Sequence[str]
) -> list[Callable[[Any, str], Any]]:
    if under == "vertex order":
        return [Reordering(values, kinds)]
    return [
        Motion(Pose(*(torch.tensor([part], dtype=torch.float64) for part in parts)))
        for parts in _MOTIONS[under]
    ]
