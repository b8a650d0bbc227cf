"""`find_outline` on the CPU, one mesh to a thread."""

import numpy as np
from torch import Tensor

from geomrecon._kernels.cpu import Array, array, inline, jit, run_tasks, thread_count
from geomrecon._kernels.interrupts import InterruptFlag, create_interrupt_flag, poll_signals
from geomrecon._kernels.outline import ON_CENTRE


def find_outline(
    points: Tensor, faces: Tensor, face_offsets: Tensor, covered: Tensor, edges: Tensor
) -> None:
    corners, triangles, masks, found = map(array, (points, faces, covered, edges))
    starts, interrupt = face_offsets.tolist(), create_interrupt_flag()

    def trace_one(item: int) -> None:
        _trace(corners, triangles, *starts[item : item + 2], masks[item], found[item], interrupt)

    run_tasks(trace_one, range(len(masks)), thread_count(len(triangles) * 15e-9), interrupt)


@inline
def _edges_near_changes(
    points: Array, faces: Array, start: int, stop: int, covered: Array
) -> Array:
    """Most faces lie far from the outline. A summed-area table of changes rules them out."""
    height, width = covered.shape
    table = np.zeros((height + 1, width), np.int32)
    for row in range(height):
        changes = 0
        for column in range(1, width):
            changes += covered[row, column - 1] != covered[row, column]
            table[row + 1, column] = table[row, column] + changes
    edges, count = np.empty(3 * (stop - start), np.int64), 0
    for face in range(start, stop):
        left = top = np.inf
        right = bottom = -np.inf
        bounded = True
        for corner in range(3):
            vertex = np.uint64(faces[face, corner])
            x, y = points[0, vertex] / points[2, vertex], points[1, vertex] / points[2, vertex]
            bounded &= (points[2, vertex] > 0) & (abs(x) + abs(y) < 1e9)
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        if bounded:  # The box is widened, to cover rounding.
            first, last = _clipped(left - 1, width - 1), _clipped(right + 1, width - 1)
            above, below = _clipped(top, height), _clipped(bottom + 1, height)
            if table[below, last] - table[below, first] == table[above, last] - table[above, first]:
                continue
        for corner in range(3):
            edges[count + corner] = 3 * face + corner
        count += 3
    return edges[:count]


@inline
def _clipped(place: float, most: int) -> np.uint64:
    return np.uint64(min(max(int(place), 0), most))


@jit
def _trace(
    points: Array,
    faces: Array,
    start: int,
    stop: int,
    covered: Array,
    edges: Array,
    interrupt: InterruptFlag,
) -> None:
    height, width = covered.shape
    work = 0
    for edge in _edges_near_changes(points, faces, start, stop, covered):
        i, j = faces[edge // 3, edge % 3], faces[edge // 3, (edge + 2) % 3]
        x, y, w, z = points[0, i], points[1, i], points[2, i], points[3, i]
        to_x, to_y, to_w, to_z = points[0, j], points[1, j], points[2, j], points[3, j]
        top, bottom = 0.0, height - 1.0  # An edge through the camera's plane may reach any row.
        if w > 0 and to_w > 0:
            top = max(top, np.ceil(min(y / w, to_y / to_w) - 0.5))
            bottom = min(bottom, np.floor(max(y / w, to_y / to_w) - 0.5))
        if not (0 <= top <= bottom < height and (w > 0 or to_w > 0)):
            continue
        work = poll_signals(interrupt, work + 5 * int(bottom + 1 - top))
        if work < 0:
            return
        for row in range(int(top), int(bottom) + 1):
            above, below = y - (row + 0.5) * w, to_y - (row + 0.5) * to_w
            along = above / (above - below)
            place = (x + along * (to_x - x)) / (w + along * (to_w - w)) - 0.5
            if not (-1 < place < width and 0 <= along <= 1 and z + along * (to_z - z) > 0):
                continue
            first, last = int(np.floor(place - ON_CENTRE)), int(np.floor(place + ON_CENTRE))
            for left in range(max(first, 0), min(last + 1, width - 1)):
                if covered[row, left] != covered[row, left + 1]:
                    reach = place - left if covered[row, left] else left + 1 - place
                    key = int(max(reach, 0.0) * 2**30 + 0.5) << 32 | edge
                    edges[row, left] = max(edges[row, left], key)
