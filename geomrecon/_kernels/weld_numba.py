"""Coincident vertices on the CPU, in linear time, by one hash table per grid."""

import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels import cpu, weld
from geomrecon._kernels.cpu import Array
from geomrecon._kernels.weld import AXIS_BITS, GRID_COUNT

_SECONDS_PER_VERTEX = 3e-8
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_coincident_vertices(
    verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    points, corners = cpu.array(verts), cpu.array(faces)
    representatives, welded = np.empty(len(points), np.int64), np.empty_like(corners)
    vertex_starts, face_starts = vert_offsets.tolist(), face_offsets.tolist()

    def weld_mesh(index: int) -> None:
        rows, face_rows = (slice(*each[index : index + 2]) for each in (vertex_starts, face_starts))
        _weld(
            points[rows], corners[face_rows], rows.start, representatives[rows], welded[face_rows]
        )

    thread_count = cpu.thread_count(len(points) * _SECONDS_PER_VERTEX)
    cpu.run_tasks(weld_mesh, range(len(vertex_starts) - 1), thread_count)
    return torch.from_numpy(representatives), torch.from_numpy(welded)


@cpu.jit
def _weld(
    verts: Array, faces: Array, first_vertex: int, representatives: Array, welded: Array
) -> None:
    corners, welded_corners = faces.reshape(-1), welded.reshape(-1)
    for vertex in range(len(verts)):
        representatives[vertex] = first_vertex + vertex
    if not len(faces) or not cpu.indices_fit(faces, len(verts)):
        for index, corner in enumerate(corners):
            welded_corners[index] = corner
        return
    is_used = np.zeros(len(verts), np.bool_)
    for corner in corners:
        is_used[np.uint64(corner)] = True
    used = np.flatnonzero(is_used)
    coordinates = np.empty((3, len(used)))
    if _quantize(verts, faces, used, coordinates):
        _merge_cells(coordinates, used, first_vertex, representatives)
    for index, corner in enumerate(corners):
        welded_corners[index] = representatives[np.uint64(corner)] - first_vertex


@cpu.inline
def _quantize(verts: Array, faces: Array, used: Array, coordinates: Array) -> bool:
    """Fill (3, U) `coordinates` in units of the step. False if the mesh has no finite extent."""
    extent = 0.0
    for axis in range(3):
        lower, upper = np.inf, -np.inf
        for index in range(len(used)):
            coordinates[axis, index] = value = np.float64(verts[np.uint64(used[index]), axis])
            lower, upper = min(lower, value), max(upper, value)
        for index in range(len(used)):
            coordinates[axis, index] -= lower
        extent = max(extent, upper - lower)
    sizes = np.zeros(weld.SAMPLE_COUNT)
    for sample in range(len(sizes)):
        a, b, c = faces[sample * len(faces) // len(sizes)]
        for axis in range(3):
            values = verts[a, axis], verts[b, axis], verts[c, axis]
            sizes[sample] = max(sizes[sample], np.float64(max(values)) - np.float64(min(values)))
    median = 0.0
    for size in sizes:  # Counting compiles seconds faster than `np.median`.
        if (sizes < size).sum() <= len(sizes) // 2:
            median = max(median, size)
    step = median * weld.STEP_PER_FACE_SIZE
    step = min(max(step, extent * weld.MIN_STEP), extent * weld.MAX_STEP)
    flat = coordinates.reshape(-1)
    for index in range(len(flat)):
        flat[index] /= step
    return bool(0 < step < np.inf and cpu.all_finite(coordinates))


@cpu.inline
def _merge_cells(
    coordinates: Array, used: Array, first_vertex: int, representatives: Array
) -> None:
    """Lower the representative of each of `used` to the first vertex in any of its cells."""
    # A load factor of at most 1/4 keeps the probe's branch predictable.
    bit_count = int(np.log2(len(used))) + 3
    table, keys = np.empty(1 << bit_count, np.int32), np.empty(len(used), np.uint64)
    hash_shift, slot_mask = np.uint64(64 - bit_count), np.uint64(len(table) - 1)
    for shift in range(GRID_COUNT):
        for index in range(len(used)):
            key = 0
            for axis in range(3):
                key = key << AXIS_BITS | (int(coordinates[axis, index]) + shift) // GRID_COUNT
            keys[index] = key
        table[:] = -1
        for index in range(len(used)):
            slot = keys[index] * _FIBONACCI_MULTIPLIER >> hash_shift
            while table[slot] >= 0 and keys[np.uint64(table[slot])] != keys[index]:
                slot = (slot + np.uint64(1)) & slot_mask
            if table[slot] < 0:
                table[slot] = index
            else:
                vertex, first = used[index], first_vertex + used[table[slot]]
                representatives[vertex] = min(representatives[vertex], first)
