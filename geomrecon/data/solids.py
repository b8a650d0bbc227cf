"""Boxes, rods and cushions, gathered into one mesh. y is up."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from geomrecon._kernels.cpu import Array

Point = Sequence[float]


class Solids:
    """Closed parts that may overlap. With `pair`, a part gets a twin mirrored in x."""

    def __init__(self) -> None:
        self._verts: list[Array] = []
        self._faces: list[Array] = []
        self._count = 0

    def mesh(self) -> tuple[Array, Array]:
        """(V, 3) vertices and (F, 3) faces, wound so that normals point out."""
        return np.concatenate(self._verts), np.concatenate(self._faces)

    def box(
        self, base: Point, size: Point, *, soft: float = 0, lean: float = 0, pair: bool = False
    ) -> None:
        """A box whose underside is centred on `base`.

        `soft` rounds it, from 0 to an ellipsoid at 1. `lean` shears its top toward −z, in metres.
        """
        rings = _rounded_rings(round(soft, 1)) if soft else _BOX
        verts = rings * size
        verts[..., 2] -= lean * rings[..., 1]
        self._add(verts + base, pair)

    def disc(self, base: Point, size: Point) -> None:
        """An upright cylinder that fills the box of the same `base` and `size`."""
        self._add(_cylinder(20) * size + base, False)

    def rod(
        self,
        start: Point,
        end: Point,
        thickness: float,
        *,
        taper: float = 1,
        square: bool = False,
        pair: bool = False,
    ) -> None:
        """A bar that is `taper` times as thick at `start` as at `end`."""
        x, y, z = (far - near for near, far in zip(start, end, strict=True))
        length = math.hypot(x, y, z)
        p, q, r = (0, -z, y) if abs(x) < 0.9 * length else (z, 0, -x)
        side = math.hypot(p, q, r)
        p, q, r = p / side, q / side, r / side
        across = ((y * r - z * q) / length, (z * p - x * r) / length, (x * q - y * p) / length)
        rings = (_BOX if square else _cylinder(8)) * (thickness, 1, thickness)
        rings[0] *= taper
        self._add(rings @ np.array([across, (x, y, z), (p, q, r)]) + start, pair)

    def _add(self, rings: Array, pair: bool) -> None:
        verts, faces = rings.reshape(-1, 3), _faces_between_rings(*rings.shape[:2])
        self._verts.append(verts)
        self._faces.append(faces + self._count)
        self._count += len(verts)
        if pair:
            self._add(rings[:, ::-1] * (-1, 1, 1), False)


@cache
def _cylinder(sides: int) -> Array:
    angles = np.arange(sides) * (2 * np.pi / sides)
    return np.array([[(np.sin(a) / 2, y, np.cos(a) / 2) for a in angles] for y in (0, 1)])


_BOX = np.array([[(-1, y, 1), (1, y, 1), (1, y, -1), (-1, y, -1)] for y in (0, 2)]) / 2


@cache
def _rounded_rings(softness: float) -> Array:
    """A superellipsoid."""

    def bulge(values: Array) -> Array:
        return np.sign(values) * np.abs(values) ** softness

    around = (np.arange(16) + 0.5) * (np.pi / 8)
    up = np.linspace(-1.35, 1.35, 6)[:, None]
    x, z = (bulge(np.cos(up)) * bulge(wave(around)) for wave in (np.sin, np.cos))
    rings = np.stack([x, np.broadcast_to(bulge(np.sin(up)), x.shape), z], 2)
    return rings / (2 * rings.max((0, 1))) + (0, 0.5, 0)


@cache
def _faces_between_rings(rings: int, sides: int) -> Array:
    top = (rings - 1) * sides
    faces = [(0, k + 1, k) for k in range(1, sides - 1)]
    faces += [(top, top + k, top + k + 1) for k in range(1, sides - 1)]
    for first in range(0, top, sides):
        for k in range(sides):
            a, b = first + k, first + (k + 1) % sides
            faces += [(a, b, b + sides), (a, b + sides, a + sides)]
    return np.array(faces)
