"""Stands furniture in a room, one piece at a time, so that the camera can make out every piece.

The room's frame has y up and its origin in the middle of the floor.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from random import Random
from typing import NamedTuple

import numpy as np
import torch

from geomrecon._kernels.cpu import Array, jit
from geomrecon._pytorch3d import Meshes
from geomrecon.data.furniture import CLASSES
from geomrecon.data.furniture_shape import FurnitureShape
from geomrecon.data.solids import Solids

LEAST_IN_FRAME = 0.5  # of an object's whole silhouette
LEAST_VISIBLE = 0.4  # of the part of it that is in the frame
LEAST_BOX_SIDE = 1 / 16  # of the image's shorter side

_NEAREST = 1.1
_MOST_OF_FRAME = 0.6
_BACKS_KEPT = 0.35  # Rooms are mostly photographed from where the furniture faces.
_GAP = 0.03
_PLACES_TRIED, _PLACES_DRAWN, _SPARE_PIECES = 80, 3, 5
_CORNERS = np.array([(*corner, 1) for corner in product((-0.5, 0.5), repeat=3)]).T
_TELEVISION = CLASSES.index("television")


class Place(NamedTuple):
    """An upright box: the middle of its underside, its turn about y, and its size."""

    x: float
    y: float
    z: float
    yaw: float
    width: float
    height: float
    depth: float

    def matrix(self) -> Array:
        """From the unit cube to the room."""
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return np.array(
            [
                [cos * self.width, 0, sin * self.depth, self.x],
                [0, self.height, 0, self.y + self.height / 2],
                [-sin * self.width, 0, cos * self.depth, self.z],
                [0, 0, 0, 1],
            ]
        )

    def reach(self, yaw: float) -> tuple[float, float]:
        """Half its extent along the x and z axes of a frame that is turned by `yaw`."""
        cos, sin = abs(math.cos(yaw - self.yaw)), abs(math.sin(yaw - self.yaw))
        return (cos * self.width + sin * self.depth) / 2, (sin * self.width + cos * self.depth) / 2

    def touches(self, other: "Place") -> bool:
        """Whether no side of either footprint separates the two."""
        return not (self._separates(other) or other._separates(self))

    def _separates(self, other: "Place") -> bool:
        x, z = other.x - self.x, other.z - self.z
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        across, along = other.reach(self.yaw)
        return (
            abs(cos * x - sin * z) > self.width / 2 + across + _GAP
            or abs(sin * x + cos * z) > self.depth / 2 + along + _GAP
        )


@dataclass
class Piece:
    """A placed shape, drawn alone into the `window` of the image that holds it."""

    shape: FurnitureShape
    place: Place
    window: tuple[slice, slice]
    box: tuple[int, int, int, int]
    face: Array
    depth: Array
    normals: Array
    pixels: int


class Room:
    """Walls, a camera near the +z wall, and the pieces that it sees.

    `owner` is the index of the nearest piece at each pixel, or −1, and `depth` is that piece's.
    """

    def __init__(self, rng: Random, image_size: tuple[int, int]) -> None:
        self.rng, self.image_size = rng, image_size
        self.half_width, self.half_depth = rng.uniform(2.1, 3.2), rng.uniform(2.3, 3.2)
        self.height = rng.uniform(2.5, 3)
        side = rng.uniform(-1, 1)
        self.eye = (side * (self.half_width - 0.3), rng.uniform(1.4, 1.75), self.half_depth - 0.3)
        self.heading = 0.65 * side + rng.uniform(-0.15, 0.15)
        self.tilt = math.pi + math.radians(rng.uniform(15, 27))
        self._aim(rng.uniform(56, 68))

        self.pieces: list[Piece] = []
        self.owner = np.full(image_size, -1, np.int8)
        self.depth = np.full(image_size, np.inf, np.float32)
        self._visible = np.zeros(0, np.int64)

    @property
    def objects(self) -> dict[int, Piece]:
        """The pieces that have a class, by their index."""
        return {index: piece for index, piece in enumerate(self.pieces) if piece.shape.model}

    def quaternion(self, place: Place) -> list[float]:
        """From a piece's frame to the camera's: a turn about y, then one about x."""
        a, b = self.tilt / 2, (place.yaw - self.heading) / 2
        wxyz = [p * q for q in (math.cos(b), math.sin(b)) for p in (math.cos(a), math.sin(a))]
        return wxyz if wxyz[0] >= 0 else [-part for part in wxyz]

    def vary_camera(self) -> None:
        """Before furnishing: hold the camera lower or more level, and change its lens."""
        self.eye = (self.eye[0], self.rng.uniform(1.0, 1.75), self.eye[2])
        self.tilt = math.pi + math.radians(self.rng.uniform(5, 27))
        self._aim(self.rng.uniform(50, 75))

    def close_in(self, shape: FurnitureShape) -> None:
        """Before furnishing: stand one piece before the camera so that it fills the frame."""
        rng, size = self.rng, shape.size
        self._aim(rng.uniform(35, 65))
        radius = math.hypot(*size) / 2
        distance = radius * self.focal / (min(self.image_size) / 2) * rng.uniform(0.75, 1.3)
        distance = max(distance, _NEAREST + radius)
        base = rng.uniform(0.3, 0.7) if shape.model and shape.model.label == _TELEVISION else 0
        middle = base + size[1] / 2
        rise = min(distance * math.sin(math.radians(rng.uniform(5, 35))), 2.3 - middle)
        away = math.sqrt(distance**2 - rise**2)
        self.eye = (self.eye[0], middle + rise, self.eye[2])
        self.tilt = math.pi + math.atan2(rise, away) + rng.uniform(-0.04, 0.04)
        self._aim()
        bearing = self.heading + rng.uniform(-0.06, 0.06)
        x, z = self.eye[0] - away * math.sin(bearing), self.eye[2] - away * math.cos(bearing)
        self.half_width = max(self.half_width, abs(x) + radius)
        self.half_depth = max(self.half_depth, abs(z) + radius)
        place = Place(x, base, z, self.heading + rng.gauss(0, 0.8), *size)
        stand = [(_stand(), place._replace(y=0, height=base, depth=size[2] + 0.1))] if base else []
        self._add([*stand, (shape, place)])

    def _aim(self, degrees: float | None = None) -> None:
        """Follow `eye`, `heading` and `tilt`, optionally with a new view across the longer side."""
        if degrees is not None:
            self.focal = max(self.image_size) / 2 / math.tan(math.radians(degrees) / 2)
        cos, sin = math.cos(self.tilt), math.sin(self.tilt)
        rotation = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        rotation = rotation @ Place(0, 0, 0, -self.heading, 1, 1, 1).matrix()[:3, :3]
        self.to_camera = np.eye(4)
        self.to_camera[:3, :3], self.to_camera[:3, 3] = rotation, -rotation @ self.eye
        self.intrinsics = np.diag([self.focal, self.focal, 1, 1])
        self.intrinsics[:2, 2] = self.image_size[1] / 2, self.image_size[0] / 2

    def furnish(self, choose: Callable[[], FurnitureShape], fewest: int = 3, most: int = 6) -> None:
        """Aim to add so many objects. The largest go first, while there is room for them."""
        count = self.rng.randint(fewest, most)
        shapes = sorted((choose() for _ in range(count)), key=lambda s: -s.size[0] * s.size[2])
        for attempt in range(count + _SPARE_PIECES):
            if attempt >= count and len(self.objects) >= max(count - 1, fewest):
                return
            shape = shapes[attempt] if attempt < count else choose()
            zoom = self.rng.uniform(0.94, 1.06)
            size = [side * zoom * self.rng.uniform(0.95, 1.05) for side in shape.size]
            if shape.model and shape.model.label == _TELEVISION:
                options = self._with_support(shape, size)
            else:
                options = ([(shape, place)] for place in self._floor_places(size))
            for group in islice(filter(self._framed, options), _PLACES_DRAWN):
                if self._add(group):
                    break

    def _floor_places(self, size: list[float]) -> Iterator[Place]:
        rng = self.rng
        for _ in range(_PLACES_TRIED):
            style, quarter = rng.random(), rng.randrange(4)
            yaw = quarter * math.pi / 2 if style < 0.7 else rng.uniform(0, 2 * math.pi)
            reach_x, reach_z = Place(0, 0, 0, yaw, *size).reach(0)
            free_x, free_z = self.half_width - reach_x - _GAP, self.half_depth - reach_z - _GAP
            x, z = rng.uniform(-free_x, free_x), rng.uniform(-free_z, free_z)
            if style < 0.45:  # with its back to a wall
                x, z = [(x, -free_z), (-free_x, z), (x, free_z), (free_x, z)][quarter]
            place = Place(x, 0, z, yaw, *size)
            bearing = math.atan2(self.eye[0] - x, self.eye[2] - z) - self.heading
            faces_camera = (self.eye[0] - x) * math.sin(yaw) + (self.eye[2] - z) * math.cos(yaw) > 0
            if (
                min(free_x, free_z, self.height - place.height) > 0
                and abs(bearing) < 0.55
                and (faces_camera or rng.random() < _BACKS_KEPT)
                and not any(place.touches(piece.place) for piece in self.pieces)
            ):
                yield place

    def _with_support(
        self, shape: FurnitureShape, size: list[float]
    ) -> Iterator[list[tuple[FurnitureShape, Place]]]:
        """A television on a free table or desk, or else on a stand of its own."""

        def on(below: Place) -> tuple[FurnitureShape, Place]:
            yaw = below.yaw + self.rng.uniform(-0.15, 0.15)
            return shape, Place(below.x, below.height, below.z, yaw, *size)

        for piece in self.objects.values():
            below, model = piece.place, piece.shape.model
            if (
                model
                and CLASSES[model.label] in ("desk", "table")
                and below.width > size[0] + 0.15 * size[2]
                and below.depth > size[2] + 0.15 * size[0]
                and piece.shape.has_flat_top
                and not any(other.place.y and other.place.touches(below) for other in self.pieces)
            ):
                yield [on(below)]
        width = size[0] + 0.15 * size[2] + self.rng.uniform(0, 0.4)
        depth = max(size[2] + 0.15 * size[0], self.rng.uniform(0.3, 0.45))
        for place in self._floor_places([width, self.rng.uniform(0.3, 0.7), depth]):
            yield [(_stand(), place), on(place)]

    def _bounds(self, place: Place) -> tuple[int, int, int, int] | None:
        """The pixels around a box, within the frame or not. None if it is too near."""
        u, v, z, _ = (self.intrinsics @ self.to_camera @ place.matrix() @ _CORNERS).tolist()
        if min(z) < _NEAREST:
            return None
        u, v = ([p / w for p, w in zip(axis, z, strict=True)] for axis in (u, v))
        return math.floor(min(u)), math.floor(min(v)), math.ceil(max(u)), math.ceil(max(v))

    def _framed(self, group: list[tuple[FurnitureShape, Place]]) -> bool:
        """A guess from the boxes alone, which spares drawing hopeless places."""
        height, width = self.image_size
        for _, place in group:
            if (bounds := self._bounds(place)) is None:
                return False
            left, top, right, bottom = bounds
            across, down = min(right, width) - max(left, 0), min(bottom, height) - max(top, 0)
            least = LEAST_IN_FRAME * (right - left) * (bottom - top)
            if across <= 0 or not least <= across * down <= _MOST_OF_FRAME * height * width:
                return False
        return True

    def _draw(self, shape: FurnitureShape, place: Place) -> Piece | None:
        """None if the piece is too small or too far out of the frame."""
        height, width = self.image_size
        left, top, right, bottom = self._bounds(place) or (0, 0, 1, 1)
        to_camera, shifted = self.to_camera @ place.matrix(), self.intrinsics.copy()
        shifted[:2, 2] -= left, top
        face, depth, normals = shape.draw(
            shifted @ to_camera, to_camera, (bottom - top, right - left)
        )
        mask = face >= 0
        framed = mask[max(-top, 0) : height - top, max(-left, 0) : width - left]
        pixels = int(np.count_nonzero(framed))
        if pixels == 0 or pixels < LEAST_IN_FRAME * np.count_nonzero(mask):
            return None
        columns, rows = np.flatnonzero(framed.any(0)), np.flatnonzero(framed.any(1))
        x0, x1 = max(left, 0) + int(columns[0]), max(left, 0) + int(columns[-1]) + 1
        y0, y1 = max(top, 0) + int(rows[0]), max(top, 0) + int(rows[-1]) + 1
        if min(x1 - x0, y1 - y0) < LEAST_BOX_SIDE * min(height, width):
            return None
        crop = np.s_[..., y0 - top : y1 - top, x0 - left : x1 - left]
        face, depth, normals = (
            np.ascontiguousarray(image[crop]) for image in (face, depth, normals)
        )
        window = slice(y0, y1), slice(x0, x1)
        return Piece(shape, place, window, (x0, y0, x1, y1), face, depth, normals, pixels)

    def _add(self, group: list[tuple[FurnitureShape, Place]]) -> bool:
        """Add all the pieces or none: none if that would hide too much of any object."""
        pieces, owner, depth = self.pieces.copy(), self.owner.copy(), self.depth.copy()
        visible = np.concatenate([self._visible, np.zeros(len(group), np.int64)])
        for shape, place in group:
            if (piece := self._draw(shape, place)) is None:
                return False
            _overlay(piece.depth, *piece.box[:2], len(pieces), owner, depth, visible)
            pieces.append(piece)
        for piece, seen in zip(pieces, visible, strict=True):
            if piece.shape.model and seen < LEAST_VISIBLE * piece.pixels:
                return False
        self.pieces, self.owner, self.depth, self._visible = pieces, owner, depth, visible
        return True


@cache
def _stand() -> FurnitureShape:
    solids = Solids()
    solids.box((0, 0, 0), (1, 1, 1))
    verts, faces = solids.mesh()
    return FurnitureShape(Meshes([torch.from_numpy(verts).float()], [torch.from_numpy(faces)]))


@jit
def _overlay(
    patch: Array, left: int, top: int, index: int, owner: Array, depth: Array, visible: Array
) -> None:
    """Give piece `index` the pixels where its depths are nearest, and keep each piece's count."""
    for row in range(patch.shape[0]):
        for column in range(patch.shape[1]):
            at = top + row, left + column
            if 0 < patch[row, column] < depth[at]:
                if owner[at] >= 0:
                    visible[owner[at]] -= 1
                visible[index] += 1
                owner[at], depth[at] = index, patch[row, column]
