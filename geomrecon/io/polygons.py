"""What every mesh reader returns, and how it is checked, welded and cut into triangles."""

from bisect import bisect_left
from typing import NamedTuple

import mapbox_earcut
import numpy as np

from geomrecon._kernels.cpu import Array, jit

# GLB repeats data and VTU compresses it, so a small file can describe a lot.
MAX_ROWS = 100_000_000


class Polygons(NamedTuple):
    verts: Array  # (V, 3), float32 or float64
    corners: Array  # (C,) rows of `verts`, one face after another; floats if read from text
    sizes: Array  # (F,) corners in each face
    first: int = 0  # what the file calls its first vertex and face, for messages

    @classmethod
    def of_triangles(cls, verts: Array, faces: Array) -> "Polygons":
        return cls(verts, faces.ravel(), np.full(len(faces), 3))


class Triangulation(NamedTuple):
    faces: Array  # (T, 3) vertex indices
    corner_indices: Array  # (T, 3) indices into `Polygons.corners`
    polygon_indices: Array  # (T,) indices into `Polygons.sizes`


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise ValueError(f"it describes more than {MAX_ROWS:,} vertices and faces")


def check_polygons(polygons: Polygons) -> None:
    verts, corners, sizes, first = polygons
    if not np.isfinite(verts).all():
        row = np.isfinite(verts).all(1).argmin()
        raise ValueError(f"vertex {row + first} is not finite: {verts[row].tolist()}")
    if not len(sizes):
        return
    if sizes.min() < 1:  # Exporters write a point or a line as a face with one or two corners.
        raise ValueError(f"face {sizes.argmin() + first} has no corners")
    fractions = corners.dtype.kind == "f" and (corners != np.floor(corners)).any()
    if fractions or corners.min() < 0 or corners.max() >= len(verts):
        corner = np.isin(corners, np.arange(len(verts))).argmin()
        face = np.searchsorted(sizes.cumsum(), corner, side="right")
        raise ValueError(
            f"face {face + first} names vertex {float(corners[corner]) + first:.15g}, "
            f"but there are {len(verts)} vertices, counted from {first}"
        )


def ranges(starts: Array, sizes: Array) -> Array:
    """`arange(start, start + size)` for each pair, joined."""
    return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())


def triangulate(polygons: Polygons) -> Array:
    """Return (T, 3) int64 triangles: n - 2 for each n-gon, with its boundary and winding."""
    corners, sizes = polygons.corners.astype(np.int64), polygons.sizes
    if len(corners) == 3 * len(sizes) and sizes.min(initial=3) == 3:
        return corners.reshape(-1, 3)
    return corners[_triangulate_corners(polygons.verts, corners, sizes)]


def build_triangulation(polygons: Polygons) -> Triangulation:
    """Check and triangulate `polygons`, and locate each triangle in them."""
    check_polygons(polygons)
    corners, sizes = polygons.corners.astype(np.int64), polygons.sizes
    corner_indices = _triangulate_corners(polygons.verts, corners, sizes)
    polygon_indices = np.arange(len(sizes)).repeat(np.maximum(sizes - 2, 0))
    return Triangulation(corners[corner_indices], corner_indices, polygon_indices)


def _triangulate_corners(verts: Array, corners: Array, sizes: Array) -> Array:
    starts, counts = (sizes.cumsum() - sizes)[sizes >= 3], sizes[sizes >= 3] - 2
    second = ranges(starts + 1, counts)
    triangles = np.stack([np.repeat(starts, counts), second, second + 1], 1)
    if len(triangles) == len(counts):
        return triangles

    # A fan is valid unless one of its triangles faces away from the polygon's normal.
    verts, offsets = verts.astype(np.float64), counts.cumsum() - counts
    a, b, c = verts[corners[triangles.T]]
    with np.errstate(all="ignore"):
        areas = np.cross(b - a, c - a)
        normals = np.add.reduceat(areas, offsets)
        alignments = np.einsum("ij,ij->i", areas, np.repeat(normals, counts, 0))
        is_folded = np.minimum.reduceat(alignments, offsets) < -1e-9 * np.square(normals).sum(1)
    for face in np.flatnonzero(is_folded):
        start, offset, count = starts[face], offsets[face], counts[face]
        ears = _clip_ears(verts[corners[start : start + count + 2]], normals[face])
        triangles[offset : offset + count] = ears + start
    # Earcut reverses a ring whose signed area is a rounding error.
    is_reversed = (triangles < np.roll(triangles, -1, 1)).sum(1) == 1
    triangles[is_reversed] = triangles[is_reversed, ::-1]
    return triangles


def _clip_ears(ring: Array, normal: Array) -> Array:
    """Earcut's triangles run anticlockwise, so it gets the projection in which the ring does."""
    axis = np.abs(normal).argmax()
    plane = [(axis + 1) % 3, (axis + 2) % 3][:: 1 if normal[axis] > 0 else -1]
    flat = np.ascontiguousarray((ring - ring[0])[:, plane])
    ears = mapbox_earcut.triangulate_float64(flat, np.array([len(ring)], np.uint32)).reshape(-1, 3)
    return ears if len(ears) == len(ring) - 2 else _complete_triangulation(ears, len(ring))


def _complete_triangulation(triangles: Array, corner_count: int) -> Array:
    """Extend `triangles` to all corners: earcut skips repeated, collinear and crossing ones.

    Each step splits a range of corners at the longest known chord from its first corner.
    """
    chord_ends = [[start + 1] for start in range(corner_count)]
    for first, second, third in np.sort(triangles, 1).tolist():
        chord_ends[first] += [second, third]
        chord_ends[second].append(third)
    chord_ends = [sorted(ends) for ends in chord_ends]
    result, stack = [], [(0, corner_count - 1)]
    while stack:
        start, end = stack.pop()
        if end - start > 1:
            apex = chord_ends[start][bisect_left(chord_ends[start], end) - 1]
            result.append((start, apex, end))
            stack += [(apex, end), (start, apex)]
    return np.array(result)


def triangulate_strips(corners: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the (T, 3) triangles of concatenated triangle strips, and the strip index of each.

    A triangle that repeats a vertex only joins two strips, and is dropped.
    """
    counts = np.maximum(sizes - 2, 0)
    first = ranges(sizes.cumsum() - sizes, counts)
    is_odd = ranges(np.zeros_like(counts), counts) % 2
    triangles = corners[np.stack([first + is_odd, first + 1 - is_odd, first + 2], 1)]
    is_valid = (triangles != np.roll(triangles, 1, 1)).all(1)
    return triangles[is_valid], np.arange(len(sizes)).repeat(counts)[is_valid]


def weld(verts: Array) -> tuple[Array, Array]:
    """The distinct vertices in order of first appearance, and the new row of each old one."""
    verts = np.ascontiguousarray(verts + 0)  # -0 becomes 0, so that equal values have equal bits
    firsts, rows = _distinct_rows(verts.view(np.uint32))
    return verts[firsts], rows


@jit
def _distinct_rows(words: Array) -> tuple[Array, Array]:
    """A hash table with linear probing: some twenty times as fast as `np.unique` on rows."""
    count, width = words.shape
    bits = 1
    while 1 << bits < 2 * count:
        bits += 1
    table = np.zeros(1 << bits, np.uint32)
    firsts, rows, found = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for row in range(count):
        mixed = np.uint64(0)
        for column in range(width):
            mixed = (mixed ^ (mixed >> 29) ^ words[row, column]) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(64 - bits))
        while table[slot]:
            differs = 0
            for column in range(width):
                differs |= words[row, column] != words[firsts[table[slot] - 1], column]
            if not differs:
                break
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            firsts[found] = row
            found += 1
            table[slot] = found
        rows[row] = table[slot] - 1
    return firsts[:found], rows
