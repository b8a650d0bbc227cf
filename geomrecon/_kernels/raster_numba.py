"""`find_faces` on the CPU: a z-buffer, eight pixels of a row at a time, in bands of rows."""

from typing import Any

import numpy as np
from torch import Tensor

from geomrecon._kernels import simd
from geomrecon._kernels.cpu import (
    Array,
    all_finite,
    array,
    indices_fit,
    inline,
    jit,
    run_tasks,
    thread_count,
)
from geomrecon._kernels.interrupts import InterruptFlag, create_interrupt_flag, poll_signals
from geomrecon._kernels.ragged import check_faces
from geomrecon._kernels.raster import BOX_MARGIN
from geomrecon._kernels.simd import fma, load, store, where

Point = Any  # a tuple of three or four floats

_LANES = 8
# Boxes wider than this are narrowed row by row, so that a long thin face costs only its length.
_WIDE_BOX = 4 * _LANES


def find_faces(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    views: Tensor,
    extrinsics: Tensor,
    orthographic: bool,
    shade: bool,
    face_index: Tensor,
    depth: Tensor,
    normals: Tensor,
    face_pixels: Tensor,
) -> None:
    points, triangles, to_image, to_camera = map(array, (verts, faces, views, extrinsics))
    images = tuple(map(array, (face_index, depth, normals)))
    totals = array(face_pixels)
    vert_starts, face_starts = vert_offsets.tolist(), face_offsets.tolist()
    batch, height, _ = face_index.shape
    threads = thread_count(face_index.numel() * 1e-9 + len(triangles) * 15e-9)
    bands = -(-threads // max(batch, 1))
    counts: list[tuple[slice, Array]] = []
    bad_faces = []
    interrupt = create_interrupt_flag()

    def draw_band(task: tuple[int, int]) -> None:
        item, band = task
        mesh = item if len(face_starts) > 2 else 0
        rows = slice(*face_starts[mesh : mesh + 2])
        pixels = np.zeros(len(triangles[rows]) if shade else 0, np.int32)
        if not _draw(
            points[slice(*vert_starts[mesh : mesh + 2])],
            triangles[rows],
            to_image[item],
            to_camera[item],
            orthographic,
            (item, height * band // bands, height * (band + 1) // bands, rows.start),
            *images,
            pixels,
            interrupt,
        ):
            bad_faces.append(mesh)
        if shade:
            counts.append((rows, pixels))

    tasks = [(item, band) for item in range(batch) for band in range(bands)]
    run_tasks(draw_band, tasks, threads, interrupt)
    if bad_faces:
        check_faces(faces, vert_offsets, face_offsets)
    totals.fill(0)
    for rows, pixels in counts:
        totals[rows] += pixels


@jit
def _draw(
    verts: Array,
    faces: Array,
    view: Array,
    extrinsics: Array,
    orthographic: bool,
    place: tuple[int, int, int, int],
    face_index: Array,
    depth: Array,
    normals: Array,
    face_pixels: Array,
    interrupt: InterruptFlag,
) -> bool:
    """Fill rows `top` to `bottom` of one item's images. False if a face index is out of range."""
    if not indices_fit(faces, len(verts)):
        return False
    item, top, bottom, first_face = place
    width, shade = face_index.shape[2], len(depth) > 0
    finite = all_finite(verts) and all_finite(view)
    pitch = width + _LANES
    nearest = np.full((bottom - top) * pitch, np.inf)
    winner = np.zeros((bottom - top) * pitch, np.int32)  # one more than the face, 0 for none
    face_normals = np.empty((len(faces) + 1, 4), verts.dtype)
    face_normals[0] = 0 if finite else np.nan

    points, centres = _project(verts, view, orthographic)
    work = 0
    for face in range(len(faces) if finite else 0):
        i, j, k = np.uint64(faces[face, 0]), np.uint64(faces[face, 1]), np.uint64(faces[face, 2])
        a, b, c = _row(points, i), _row(points, j), _row(points, k)
        first_row, last_row = _span(
            a, b, c, centres[i, 1], centres[j, 1], centres[k, 1], 1, top, bottom
        )
        if first_row > last_row or max(a[2], b[2], c[2]) <= 0:
            continue
        left, right = _span(a, b, c, centres[i, 0], centres[j, 0], centres[k, 0], 0, 0, width)
        if left > right:
            continue
        normal = _facing_normal(verts, i, j, k, extrinsics, orthographic)
        if not abs(normal[0] + normal[1] + normal[2]) < np.inf:
            continue
        for axis in range(3):
            face_normals[face + 1, axis] = normal[axis]
        for row in range(first_row, last_row + 1):
            v = row + 0.5
            heights = a[1] - v * a[3], b[1] - v * b[3], c[1] - v * c[3]
            start, stop = left, right
            if right - left > _WIDE_BOX:
                start, stop = _narrow(a, b, c, heights, left, right)
            work += stop + 1 - start + _LANES
            for column in range(start, stop + 1, _LANES):
                at = (row - top) * pitch + column
                found, closer = _test(a, b, c, heights, column, stop)
                known = load(nearest, at, _LANES)
                closer &= found < known
                store(nearest, at, where(closer, found, known))
                store(winner, at, where(closer, face + 1, load(winner, at, _LANES)))
        work = poll_signals(interrupt, work)
        if work < 0:
            return True

    for row in range(top, bottom):
        work = poll_signals(interrupt, work + 4 * width)
        if work < 0:
            break
        at = (row - top) * pitch
        found_row, index_row = winner[at : at + width], face_index[item, row]
        for column in range(width):
            index_row[column] = found_row[column] - 1 + first_face if found_row[column] else -1
        if shade:
            _shade_row(
                found_row, nearest[at:], face_normals, item, row, depth, normals, face_pixels
            )
    return True


@inline
def _shade_row(
    winner: Array,
    nearest: Array,
    face_normals: Array,
    item: int,
    row: int,
    depth: Array,
    normals: Array,
    face_pixels: Array,
) -> None:
    _, height, width = depth.shape
    depth_row, empty = depth[item, row], face_normals[0, 0]
    for column in range(width):
        depth_row[column] = nearest[column] if winner[column] else empty
    whole = width - width % _LANES
    for column in range(0, whole, _LANES):
        components = simd.gather_quads(face_normals, load(winner, column, _LANES) * 4, 0)
        for axis in range(3):
            store(normals, ((item * 3 + axis) * height + row) * width + column, components[axis])
    for column in range(whole, width):
        for axis in range(3):
            normals[item, axis, row, column] = face_normals[winner[column], axis]
    for column in range(width):
        if winner[column]:
            face_pixels[np.uint32(winner[column] - 1)] += 1


@inline
def _apply(matrix: Array, verts: Array, vertex: int) -> Point:
    x, y, z = verts[vertex, 0], verts[vertex, 1], verts[vertex, 2]
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@inline
def _project(verts: Array, view: Array, orthographic: bool) -> tuple[Array, Array]:
    """(u·w, v·w, z, w) for each vertex, and its (column, row) with pixel centres on integers."""
    points, centres = np.empty((len(verts), 4)), np.empty((len(verts), 2))
    for vertex in range(len(verts)):
        x, y, z = _apply(view, verts, vertex)
        w = 1.0 if orthographic else z
        points[vertex, 0], points[vertex, 1], points[vertex, 2], points[vertex, 3] = x, y, z, w
        centres[vertex, 0], centres[vertex, 1] = x / w - 0.5, y / w - 0.5
    return points, centres


@inline
def _row(points: Array, index: int) -> Point:
    return points[index, 0], points[index, 1], points[index, 2], points[index, 3]


@inline
def _span(
    a: Point,
    b: Point,
    c: Point,
    at_a: float,
    at_b: float,
    at_c: float,
    axis: int,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """The first and last pixel that a face may cover along one axis, from `start` to `stop`."""
    low, high = min(at_a, at_b, at_c), max(at_a, at_b, at_c)
    if min(a[3], b[3], c[3]) <= 0:
        low, high = np.inf, -np.inf
        for corner, following, at in ((a, b, at_a), (b, c, at_b), (c, a, at_c)):
            if corner[3] > 0:
                low, high = min(low, at), max(high, at)
            # An edge through the camera plane runs off the image, toward the side where it crosses.
            if (corner[3] > 0) != (following[3] > 0):
                side = corner[axis] * abs(following[3]) + following[axis] * abs(corner[3])
                low, high = -np.inf if side <= 0 else low, np.inf if side >= 0 else high
    return _whole_pixels(low - BOX_MARGIN, high + BOX_MARGIN, start, stop - 1)


@inline
def _whole_pixels(low: float, high: float, first: int, last: int) -> tuple[int, int]:
    if not (low <= last and high >= first):  # This turns NaN away too.
        return 0, -1
    return int(np.ceil(max(low, first))), int(np.floor(min(high, last)))


@inline
def _facing_normal(
    verts: Array, i: int, j: int, k: int, extrinsics: Array, orthographic: bool
) -> Point:
    """The unit normal toward the camera; NaN for a face without area."""
    a, b, c = (
        _apply(extrinsics, verts, i),
        _apply(extrinsics, verts, j),
        _apply(extrinsics, verts, k),
    )
    left, right = (b[0] - a[0], b[1] - a[1], b[2] - a[2]), (c[0] - a[0], c[1] - a[1], c[2] - a[2])
    x = left[1] * right[2] - left[2] * right[1]
    y = left[2] * right[0] - left[0] * right[2]
    z = left[0] * right[1] - left[1] * right[0]
    away = z if orthographic else x * a[0] + y * a[1] + z * a[2]
    scale = (-1 if away > 0 else 1) / np.sqrt(x * x + y * y + z * z)
    return x * scale, y * scale, z * scale


@inline
def _narrow(a: Point, b: Point, c: Point, heights: Point, left: int, right: int) -> tuple[int, int]:
    """The columns of one row that a face may cover, erring on the wide side."""
    ya, yb, yc = heights
    # Along the row, each edge function is offset − slope·u.
    edges = (
        (b[0] * yc - c[0] * yb, b[3] * yc - c[3] * yb),
        (c[0] * ya - a[0] * yc, c[3] * ya - a[3] * yc),
        (a[0] * yb - b[0] * ya, a[3] * yb - b[3] * ya),
    )
    # Their sum weighted by w is the same at every pixel, and has their sign where it is seen.
    volume = edges[0][0] * a[3] + edges[1][0] * b[3] + edges[2][0] * c[3]
    across = abs(a[0]) + abs(b[0]) + abs(c[0]) + (right + 1) * (abs(a[3]) + abs(b[3]) + abs(c[3]))
    slack = 1e-13 * across * (abs(ya) + abs(yb) + abs(yc))
    sign = 1.0 if volume > 0 else -1.0
    low, high = -np.inf, np.inf
    for offset, slope in edges:
        crossing = (offset + sign * slack) / slope - 0.5
        if sign * slope > 0:
            high = min(high, crossing)
        elif sign * slope < 0:
            low = max(low, crossing)
    return _whole_pixels(low - BOX_MARGIN, high + BOX_MARGIN, left, right)


@inline
def _test(a: Point, b: Point, c: Point, heights: Point, column: int, last: int) -> tuple[Any, Any]:
    """The face's depth at eight pixels of a row, and which of them it covers."""
    u = simd.iota(_LANES) + (column + 0.5)
    xa, xb, xc = fma(u, -a[3], a[0]), fma(u, -b[3], b[0]), fma(u, -c[3], c[0])
    ya, yb, yc = heights
    facing_a, facing_b, facing_c = xb * yc - xc * yb, xc * ya - xa * yc, xa * yb - xb * ya
    least = simd.minimum(facing_a, simd.minimum(facing_b, facing_c))
    greatest = simd.maximum(facing_a, simd.maximum(facing_b, facing_c))
    depth = (facing_a * a[2] + facing_b * b[2] + facing_c * c[2]) / (facing_a + facing_b + facing_c)
    return depth, ((least >= 0) | (greatest <= 0)) & (depth > 0) & (u < last + 1)
