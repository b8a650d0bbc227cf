"""Colours, lights and shadows a furnished room. Furniture of every source is treated alike."""

import math
from random import Random

import numpy as np

from geomrecon._kernels.cpu import Array, inline, jit
from geomrecon.data import room_materials as materials
from geomrecon.data.furniture import CLASSES
from geomrecon.data.room_layout import Piece, Place, Room
from geomrecon.data.room_materials import TILE

# Rows of the table of materials. Each piece then has three: its frame, its raised parts, a screen.
_FLOOR, _WALL, _SKIRTING, _FIRST_PATCH = range(4)
_CELLS_A_METRE = 16
_SHADOW_SIDE = 8 * _CELLS_A_METRE  # wider than any room

Vector = tuple[float, float, float]


def shade(room: Room, rng: Random) -> tuple[Array, Array, Array]:
    """The image (3, H, W), depth (H, W) and normal map (3, H, W)."""
    height, width = room.image_size
    patches = _patches(room, rng)
    table = [materials.floor(rng), materials.wall(rng)]
    table += [materials.furniture(rng) for _ in range(1 + len(patches))]
    depth, normals = room.depth.copy(), np.empty((3, height, width), np.float32)
    colours = np.empty((3, height, width), np.float32)
    rotation = np.ascontiguousarray(room.to_camera[:3, :3])
    extent = room.half_width, room.height, room.half_depth

    shadows = np.zeros((_SHADOW_SIDE, _SHADOW_SIDE), np.float32)
    slant = rng.uniform(-0.25, 0.25), rng.uniform(-0.25, 0.25)
    for piece in room.pieces:
        _cast_shadow(piece.shape.heights, piece.place.matrix(), slant, shadows)
    _soften(shadows, rng.uniform(0.3, 0.55))

    light = _light(room, rng)
    view = rotation, room.eye, room.focal
    rows = np.array([material.row() for material in table])
    bank = materials.patterns()
    _shade_shell(view, extent, patches, rows, bank, light, shadows, depth, normals, colours)
    for index, piece in enumerate(room.pieces):
        rows, screen = _finish(piece, rng)
        _shade_piece(
            view, tuple(map(float, piece.place)), piece.box, index, room.owner,
            piece.face, piece.depth, piece.normals, piece.shape.raised,
            screen, rows, bank, light, normals, colours,
        )  # fmt: skip
    tint = tuple(rng.uniform(0.92, 1.05) for _ in range(3))
    return _develop(colours, tint, rng.uniform(0, 0.03), rng.getrandbits(31)), depth, normals


def _patches(room: Room, rng: Random) -> Array:
    """A rug, doors and hangings, as rows of the axis they face, then two centres and half sides."""
    rows = []
    if rng.random() < 0.35:
        rows.append(
            (
                1,
                rng.uniform(-1, 1),
                rng.uniform(-1, 1),
                rng.uniform(0.6, 1.4),
                rng.uniform(0.6, 1.4),
            )
        )
    for axis, reach in ((0, room.half_depth), (2, room.half_width)):
        if rng.random() < 0.35:
            rows.append((axis, rng.uniform(-reach, reach), 1, 0.45, 1))
        if rng.random() < 0.5:
            half_sides = rng.uniform(0.2, 0.6), rng.uniform(0.2, 0.5)
            rows.append((axis, rng.uniform(-reach, reach), rng.uniform(1.4, 1.7), *half_sides))
    return np.array(rows, np.float64).reshape(-1, 5)


def _light(room: Room, rng: Random) -> tuple[float, ...]:
    """Ambient strength, daylight as a vector, then a ceiling lamp's position and strength."""
    # From one side of the camera, so that two upright faces of a box differ.
    angle = room.heading + rng.choice([-1, 1]) * rng.uniform(0.5, 1.3)
    strength, rise = rng.uniform(0.35, 0.55), rng.uniform(0.4, 0.9)
    daylight = Place(0, 0, 0, angle, 1, 1, 1).matrix()[:3, :3] @ (0, math.sin(rise), math.cos(rise))
    lamp = rng.uniform(-1.5, 1.5), room.height - 0.3, rng.uniform(-1, 2), rng.uniform(0.2, 0.5)
    return (rng.uniform(0.45, 0.62), *(strength * daylight).tolist(), *lamp)


def _finish(piece: Piece, rng: Random) -> tuple[Array, tuple[float, float]]:
    """A piece's materials, and the range of y that its screen takes, if it has one."""
    model = piece.shape.model
    if model and CLASSES[model.label] == "television":
        casing = materials.casing(rng)
        low, high = piece.shape.panel
        chosen, screen = [casing, casing, materials.screen(rng)], (low + 0.06, high - 0.06)
    else:
        frame = materials.furniture(rng)
        chosen, screen = [frame, materials.furniture(rng) if rng.random() < 0.5 else frame], (0, 0)
    return np.array([material.row() for material in chosen]), (float(screen[0]), float(screen[1]))


@jit
def _cast_shadow(
    heights: Array, to_room: Array, slant: tuple[float, float], shadows: Array
) -> None:
    """Mark the floor's cells under a piece's top, shifted by `slant` for each metre of height."""
    fine = 2 * len(heights)
    for row in range(fine):
        for column in range(fine):
            top = heights[row // 2, column // 2]
            if top > 0:
                x, z = (column + 0.5) / fine - 0.5, (row + 0.5) / fine - 0.5
                y = to_room[1, 1] * (top - 0.5) + to_room[1, 3]
                u = to_room[0, 0] * x + to_room[0, 2] * z + to_room[0, 3] + 0.5 * slant[0] * y
                v = to_room[2, 0] * x + to_room[2, 2] * z + to_room[2, 3] + 0.5 * slant[1] * y
                shadows[int(_cell(v) + 0.5), int(_cell(u) + 0.5)] = 1


@inline
def _cell(metres: float) -> float:
    return min(max(metres * _CELLS_A_METRE + _SHADOW_SIDE / 2, 0.0), _SHADOW_SIDE - 2.0)


@jit
def _soften(shadows: Array, strength: float) -> None:
    """Blur in place, and scale the darkest shadow to `strength`."""
    side = len(shadows)
    spare = np.zeros_like(shadows)
    for row in range(2, side - 2):
        for offset in range(-2, 3):
            weight = np.float32((3 - abs(offset)) * strength / 81)
            for column in range(side):
                spare[row, column] += weight * shadows[row + offset, column]
    for row in range(side):
        line = spare[row]
        for at in range(side - 4):
            near, far = line[at + 1] + line[at + 3], line[at] + line[at + 4]
            shadows[row, at + 2] = 3 * line[at + 2] + 2 * near + far


@inline
def _bilinear(grid: Array, u: float, v: float) -> float:
    column, row, one = np.uint64(np.int64(u)), np.uint64(np.int64(v)), np.uint64(1)
    across, down = u - np.floor(u), v - np.floor(v)
    upper = grid[row, column] + across * (grid[row, column + one] - grid[row, column])
    lower = grid[row + one, column] + across * (
        grid[row + one, column + one] - grid[row + one, column]
    )
    return upper + down * (lower - upper)


@inline
def _paint(
    rows: Array, material: int, bank: Array, u: float, v: float, brightness: float
) -> Vector:
    """A material's colour at (u, v), in metres."""
    blend, pattern, density = 0.0, int(rows[material, 6]), rows[material, 7]
    if pattern != materials.PLAIN:
        u, v = u * density, v * density
        across, down = u - np.floor(u), v - np.floor(v)
        column, row = np.int64(np.floor(u)) & (TILE - 1), np.int64(np.floor(v)) & (TILE - 1)
        upper = bank[pattern, row, column] * (1 - across) + bank[pattern, row, column + 1] * across
        lower = (
            bank[pattern, row + 1, column] * (1 - across)
            + bank[pattern, row + 1, column + 1] * across
        )
        blend = upper + down * (lower - upper)
    first, second = brightness * (1 - blend), brightness * blend
    return (
        first * rows[material, 0] + second * rows[material, 3],
        first * rows[material, 1] + second * rows[material, 4],
        first * rows[material, 2] + second * rows[material, 5],
    )


@inline
def _brightness(light: tuple[float, ...], point: Vector, normal: Vector) -> float:
    x, y, z = light[4] - point[0], light[5] - point[1], light[6] - point[2]
    lamp = max(x * normal[0] + y * normal[1] + z * normal[2], 0.0) * 4 / (x * x + y * y + z * z + 4)
    day = light[1] * normal[0] + light[2] * normal[1] + light[3] * normal[2]
    return light[0] + max(day, 0.3 * day) + light[7] * lamp


@inline
def _to_room(rotation: Array, x: float, y: float, z: float) -> Vector:
    return (
        rotation[0, 0] * x + rotation[1, 0] * y + rotation[2, 0] * z,
        rotation[0, 1] * x + rotation[1, 1] * y + rotation[2, 1] * z,
        rotation[0, 2] * x + rotation[1, 2] * y + rotation[2, 2] * z,
    )


@jit
def _shade_shell(
    view: tuple[Array, Vector, float],
    extent: Vector,
    patches: Array,
    rows: Array,
    bank: Array,
    light: tuple[float, ...],
    shadows: Array,
    depth: Array,
    normals: Array,
    colours: Array,
) -> None:
    """Fill each pixel that no piece covers with the floor, wall or ceiling that its ray meets."""
    rotation, eye, focal = view
    height, width = depth.shape
    zoom = 1 / focal
    for row in range(height):
        for column in range(width):
            if depth[row, column] < np.inf:
                continue
            ray = _to_room(
                rotation, (column + 0.5 - width / 2) * zoom, (row + 0.5 - height / 2) * zoom, 1.0
            )
            to_x = abs((math.copysign(extent[0], ray[0]) - eye[0]) / ray[0])
            to_y = abs(((extent[1] if ray[1] > 0 else 0.0) - eye[1]) / ray[1])
            to_z = abs((math.copysign(extent[2], ray[2]) - eye[2]) / ray[2])
            far = min(to_x, to_y, to_z)
            x, y, z = eye[0] + far * ray[0], eye[1] + far * ray[1], eye[2] + far * ray[2]
            material = _SKIRTING if y < 0.08 else _WALL
            if far == to_y:
                axis, u, v, normal = 1, x, z, (0.0, -math.copysign(1.0, ray[1]), 0.0)
                material = _FLOOR if ray[1] < 0 else _WALL
            elif far == to_x:
                axis, u, v, normal = 0, z, y, (-math.copysign(1.0, ray[0]), 0.0, 0.0)
            else:
                axis, u, v, normal = 2, x, y, (0.0, 0.0, -math.copysign(1.0, ray[2]))
            for patch in range(len(patches)):
                if (
                    patches[patch, 0] == axis
                    and abs(u - patches[patch, 1]) < patches[patch, 3]
                    and abs(v - patches[patch, 2]) < patches[patch, 4]
                ):
                    material = _FIRST_PATCH + patch
            brightness = _brightness(light, (x, y, z), normal)
            if y < 0.6:
                brightness *= 1 - (1 - y / 0.6) * _bilinear(shadows, _cell(x), _cell(z))
            colour = _paint(rows, material, bank, u, v, brightness)
            depth[row, column] = far
            sign = normal[0] + normal[1] + normal[2]
            for channel in range(3):
                colours[channel, row, column] = colour[channel]
                normals[channel, row, column] = sign * rotation[channel, axis]


@jit
def _shade_piece(
    view: tuple[Array, Vector, float],
    place: tuple[float, ...],
    box: tuple[int, int, int, int],
    index: int,
    owner: Array,
    face: Array,
    depth: Array,
    own_normals: Array,
    raised: Array,
    screen: tuple[float, float],
    rows: Array,
    bank: Array,
    light: tuple[float, ...],
    normals: Array,
    colours: Array,
) -> None:
    """Fill the pixels that show one piece. Patterns follow the piece's own axes."""
    rotation, eye, focal = view
    height, width = owner.shape
    zoom, cos, sin = 1 / focal, math.cos(place[3]), math.sin(place[3])
    for i in range(face.shape[0]):
        for j in range(face.shape[1]):
            row, column = box[1] + i, box[0] + j
            if owner[row, column] != index:
                continue
            far = depth[i, j]
            ray = _to_room(
                rotation, (column + 0.5 - width / 2) * zoom, (row + 0.5 - height / 2) * zoom, 1.0
            )
            point = eye[0] + far * ray[0], eye[1] + far * ray[1], eye[2] + far * ray[2]
            normal = _to_room(
                rotation, own_normals[0, i, j], own_normals[1, i, j], own_normals[2, i, j]
            )
            east, y, south = point[0] - place[0], point[1] - place[1], point[2] - place[2]
            x, z = cos * east - sin * south, sin * east + cos * south
            forward = sin * normal[0] + cos * normal[2]
            material = int(raised[face[i, j]])
            if (
                forward > 0.9
                and abs(x) < 0.46 * place[4]
                and screen[0] < y / place[5] - 0.5 < screen[1]
            ):
                material = 2
            u, v = (x, z) if abs(normal[1]) > 0.7 else (x if abs(forward) > 0.7 else z, y)
            # Less light reaches the low parts, and whatever lies just behind a nearer part.
            brightness = _brightness(light, point, normal) * min(0.8 + 0.4 * point[1], 1.0)
            for step in (1, 2, 4):
                if i >= step and 0 < depth[i - step, j] < far - 0.04 * step:
                    brightness *= 0.87
            colour = _paint(rows, material, bank, u, v, brightness)
            for channel in range(3):
                colours[channel, row, column] = colour[channel]
                normals[channel, row, column] = own_normals[channel, i, j]


@jit
def _develop(colours: Array, tint: Vector, grain: float, seed: int) -> Array:
    """As a camera would: a slight blur, a colour cast and noise."""
    _, height, width = colours.shape
    image, line = np.empty_like(colours), np.empty(width + 2, np.float32)
    side, centre, noise = np.float32(0.125), np.float32(0.75), np.float32(grain / 2**24)
    for channel in range(3):
        gain, offset = np.float32(tint[channel]), np.float32(grain / 2)
        for row in range(height):
            above, below = (
                colours[channel, max(row - 1, 0)],
                colours[channel, min(row + 1, height - 1)],
            )
            middle, result = colours[channel, row], image[channel, row]
            for column in range(width):
                line[column + 1] = centre * middle[column] + side * (above[column] + below[column])
            line[0], line[width + 1] = line[1], line[width]
            start = seed + (channel * height + row) * width
            for column in range(width):
                bits = np.uint32(np.uint32(start + column) * np.uint32(0x9E3779B1))
                bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B))
                value = centre * line[column + 1] + side * (line[column] + line[column + 2])
                value = gain * value + noise * np.float32(np.int32(bits >> np.uint32(8))) - offset
                result[column] = min(max(value, np.float32(0)), np.float32(1))
    return image
