"""Face choice on the CPU: a running sum of areas, and one binary search for all draws."""

import numpy as np
from torch import Tensor

from geomrecon._kernels import cpu
from geomrecon._kernels.cpu import Array
from geomrecon._kernels.ragged import check_faces

_FACE_SECONDS, _DRAW_SECONDS = 4e-9, 6e-9
_BAD_INDEX = -1.0  # in place of an area


def pick_faces(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    draws: Tensor,
    picked: Tensor,
    areas: Tensor,
) -> None:
    arrays = [cpu.array(tensor) for tensor in (verts, faces, vert_offsets, face_offsets, draws)]
    arrays += [picked.numpy(), areas.numpy()]
    threads = cpu.thread_count(len(faces) * _FACE_SECONDS + picked.numel() * _DRAW_SECONDS)
    step = 1 if threads == 1 else min(len(areas), 8 * threads)
    cpu.run_tasks(lambda start: _pick(*arrays, start, step), range(step), threads)
    if _BAD_INDEX in arrays[-1]:
        check_faces(faces, vert_offsets, face_offsets)


@cpu.jit
def _pick(
    verts: Array,
    faces: Array,
    vert_offsets: Array,
    face_offsets: Array,
    draws: Array,
    picked: Array,
    areas: Array,
    start: int,
    step: int,
) -> None:
    for mesh in range(start, len(areas), step):
        own_verts, first = verts[vert_offsets[mesh] : vert_offsets[mesh + 1]], face_offsets[mesh]
        own_faces = faces[first : face_offsets[mesh + 1]]
        running = np.empty(len(own_faces))
        total = 0.0
        for face in range(len(own_faces)):
            a, b, c = own_faces[face, 0], own_faces[face, 1], own_faces[face, 2]
            if min(a, b, c) < 0 or max(a, b, c) >= len(own_verts):
                areas[mesh] = _BAD_INDEX
                return
            total += _area(own_verts, a, b, c)
            running[face] = total
        areas[mesh] = total if total < np.inf else np.nan
        found = picked[mesh]
        found[:] = -1 if total == 0 else 0
        if total == 0:
            continue
        # All the searches step together, so that no load waits for the one before it.
        shares, span = draws[mesh % len(draws)], len(running)
        while span > 1 and total < np.inf:
            half = span // 2
            for draw in range(len(found)):
                passed = running[np.uint64(found[draw] + half - 1)] <= shares[draw] * total
                found[draw] += half * passed
            span -= half
        found += first


@cpu.inline
def _area(verts: Array, a: int, b: int, c: int) -> float:
    ax, ay, az = _corner(verts, a)
    bx, by, bz = _corner(verts, b)
    cx, cy, cz = _corner(verts, c)
    ux, uy, uz, vx, vy, vz = bx - ax, by - ay, bz - az, cx - ax, cy - ay, cz - az
    x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    return float(np.sqrt(x * x + y * y + z * z) / 2)


@cpu.inline
def _corner(verts: Array, index: int) -> tuple[float, float, float]:
    row = np.uint64(index)
    return np.float64(verts[row, 0]), np.float64(verts[row, 1]), np.float64(verts[row, 2])
