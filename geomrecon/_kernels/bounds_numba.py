"""Surface bounding boxes on the CPU. Only a face that would extend the box is tested for area."""

import numpy as np
from torch import Tensor

from geomrecon._kernels import cpu
from geomrecon._kernels.cpu import Array
from geomrecon._kernels.ragged import check_faces

_Point = tuple[float, float, float]


def find_surface_bounds(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    max_aspect_ratio: float,
    bounds: Tensor,
) -> None:
    arrays = [cpu.array(tensor) for tensor in (verts, faces, vert_offsets, face_offsets)]
    if not _fill_bounds(*arrays, max_aspect_ratio, bounds.numpy()):
        check_faces(faces, vert_offsets, face_offsets)


@cpu.jit
def _fill_bounds(
    verts: Array,
    faces: Array,
    vert_offsets: Array,
    face_offsets: Array,
    max_aspect_ratio: float,
    bounds: Array,
) -> bool:
    """Return False at the first vertex index that is out of range."""
    for mesh in range(len(bounds)):
        mesh_verts = verts[vert_offsets[mesh] : vert_offsets[mesh + 1]]
        infinity = verts.dtype.type(np.inf)
        low, high = (infinity, infinity, infinity), (-infinity, -infinity, -infinity)
        is_finite = True
        for face in range(face_offsets[mesh], face_offsets[mesh + 1]):
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            if min(a, b, c) < 0 or max(a, b, c) >= len(mesh_verts):
                return False
            p, q, r = (
                _get_point(mesh_verts, a),
                _get_point(mesh_verts, b),
                _get_point(mesh_verts, c),
            )
            if _is_inside(p, low, high) & _is_inside(q, low, high) & _is_inside(r, low, high):
                continue
            is_degenerate = _is_degenerate(p, q, r, max_aspect_ratio)
            for x, y, z in (p, q, r):
                is_finite &= np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
                if not is_degenerate:
                    low = min(low[0], x), min(low[1], y), min(low[2], z)
                    high = max(high[0], x), max(high[1], y), max(high[2], z)
        for axis in range(3):
            bounds[mesh, 0, axis] = low[axis] if is_finite else np.nan
            bounds[mesh, 1, axis] = high[axis] if is_finite else np.nan
    return True


@cpu.inline
def _get_point(verts: Array, index: int) -> _Point:
    row = np.uint64(index)
    return verts[row, 0], verts[row, 1], verts[row, 2]


@cpu.inline
def _is_inside(point: _Point, low: _Point, high: _Point) -> bool:
    x, y, z = point
    is_above_low = (x >= low[0]) & (y >= low[1]) & (z >= low[2])
    return is_above_low & (x <= high[0]) & (y <= high[1]) & (z <= high[2])


@cpu.inline
def _is_degenerate(a: _Point, b: _Point, c: _Point, max_aspect_ratio: float) -> bool:
    (ux, uy, uz), (vx, vy, vz) = _get_edge(a, b), _get_edge(a, c)
    wx, wy, wz = _get_edge(b, c)
    x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    longest_squared = max(
        ux * ux + uy * uy + uz * uz, vx * vx + vy * vy + vz * vz, wx * wx + wy * wy + wz * wz
    )
    return bool(np.sqrt(x * x + y * y + z * z) <= max_aspect_ratio * longest_squared)


@cpu.inline
def _get_edge(start: _Point, end: _Point) -> _Point:
    return (
        np.float64(end[0]) - start[0],
        np.float64(end[1]) - start[1],
        np.float64(end[2]) - start[2],
    )
