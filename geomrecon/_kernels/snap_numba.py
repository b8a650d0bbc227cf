"""The snapping solve on the CPU: one mesh to a thread.

Only faces with a normal, and their vertices, take part.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels import snap_iteration as cg
from geomrecon._kernels.cpu import (
    Array,
    aligned_zeros,
    all_finite,
    array,
    indices_fit,
    inline,
    jit,
    run_tasks,
    thread_count,
)
from geomrecon._kernels.interrupts import InterruptFlag, create_interrupt_flag
from geomrecon._kernels.simd import load, store
from geomrecon._kernels.snap_iteration import WIDTH
from geomrecon._kernels.snap_outcome import ACCEPTED_RESIDUAL, Status


def solve(
    verts: Tensor,
    normals: Tensor,
    alpha: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    tolerance: float,
    max_iterations: int,
    snapped: Tensor,
) -> list[int]:
    points, targets, triangles, result = map(array, (verts, normals, faces, snapped))
    meshes = _largest_first(vert_offsets, face_offsets)
    weights, statuses = alpha.tolist(), [0] * len(meshes)
    interrupt = create_interrupt_flag()

    def solve_one(task: tuple[int, slice, slice]) -> None:
        mesh, rows, face_rows = task
        inputs = points[rows], result[rows], triangles[face_rows], targets[face_rows]
        statuses[mesh] = _solve(*inputs, weights[mesh], tolerance, max_iterations, interrupt)

    run_tasks(solve_one, meshes, thread_count(len(triangles) * 30e-9), interrupt)
    return statuses


def parameter_gradients(
    adjoint: Tensor,
    snapped: Tensor,
    normals: Tensor,
    alpha: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
) -> tuple[Tensor, Tensor]:
    pulls, points, targets, triangles, weights = map(
        array, (adjoint, snapped, normals, faces, alpha)
    )
    to_normals, to_alpha = np.empty_like(targets), np.empty_like(weights)

    def differentiate_one(task: tuple[int, slice, slice]) -> None:
        mesh, rows, face_rows = task
        to_alpha[mesh] = _parameter_gradients(
            pulls[rows],
            points[rows],
            triangles[face_rows],
            targets[face_rows],
            float(weights[mesh]),
            to_normals[face_rows],
        )

    meshes = _largest_first(vert_offsets, face_offsets)
    run_tasks(differentiate_one, meshes, thread_count(len(triangles) * 3e-9))
    return torch.from_numpy(to_normals), torch.from_numpy(to_alpha)


def _largest_first(vert_offsets: Tensor, face_offsets: Tensor) -> list[tuple[int, slice, slice]]:
    verts, faces = vert_offsets.tolist(), face_offsets.tolist()
    order = sorted(range(len(faces) - 1), key=lambda mesh: faces[mesh] - faces[mesh + 1])
    return [(i, slice(*verts[i : i + 2]), slice(*faces[i : i + 2])) for i in order]


@jit
def _solve(
    verts: Array,
    snapped: Array,
    faces: Array,
    normals: Array,
    alpha: float,
    tolerance: float,
    max_iterations: int,
    interrupt: InterruptFlag,
) -> int:
    source, target = verts.reshape(-1), snapped.reshape(-1)
    for index in range(verts.size):
        target[index] = source[index]
    if not indices_fit(faces, len(verts)):
        return Status.BAD_FACE.value
    if not (np.isfinite(alpha) and all_finite(verts) and all_finite(normals)):
        snapped.fill(np.nan)
        return Status.SOLVED.value
    if alpha <= 0:
        return Status.NEGATIVE_ALPHA.value if alpha < 0 else Status.SOLVED.value
    members, corners, weighted = _compact(faces, normals, np.sqrt(alpha), len(verts))
    workspace = cg.allocate_workspace(len(members))
    rest, shift = workspace[cg.REST], workspace[cg.SHIFT]
    extent = _normalise(verts, members, rest)
    if extent == 0:
        return Status.SOLVED.value
    converged = cg.iterate(corners, weighted, workspace, tolerance, max_iterations, interrupt)
    for slot, vertex in enumerate(members):
        for axis in range(3):
            snapped[vertex, axis] -= extent * shift[4 * slot + axis]
    for i in range(0, len(rest), WIDTH):
        store(rest, i, load(shift, i, WIDTH) - load(rest, i, WIDTH))
    cg.add_stiffness(corners, weighted, rest, shift)
    if converged and cg.dot(shift, shift) <= max(tolerance, ACCEPTED_RESIDUAL) ** 2:
        return Status.SOLVED.value
    return Status.NOT_CONVERGED.value


@inline
def _compact(
    faces: Array, normals: Array, weight: float, num_verts: int
) -> tuple[Array, Array, Array]:
    """The vertices that can move, and the faces that move them: their slots and scaled normals."""
    used = np.empty(len(faces) + 1, np.uint32)
    slots = np.zeros(num_verts, np.uint32)
    count = 0
    for face in range(len(faces)):
        used[count] = face
        count += (normals[face, 0] != 0) | (normals[face, 1] != 0) | (normals[face, 2] != 0)
    for face in used[:count]:
        for corner in range(3):
            slots[np.uint64(faces[face, corner])] = 1
    members = np.empty(num_verts + 1, np.uint32)
    moving = np.int64(0)
    for vertex in range(num_verts):
        members[moving] = vertex
        moving, slots[vertex] = moving + np.int64(slots[vertex]), 4 * moving

    corners, weighted = np.empty((count, 3), np.uint32), aligned_zeros(4 * count)
    for place in range(count):
        for i in range(3):
            corners[place, i] = slots[np.uint64(faces[used[place], i])]
            weighted[4 * place + i] = weight * normals[used[place], i]
    return members[:moving], corners, weighted


@inline
def _normalise(verts: Array, members: Array, rest: Array) -> float:
    """Fill `rest` with the members, from the first and in units of their extent, which it gives."""
    extent = 0.0
    for axis in range(3):
        low = high = 0.0
        for slot, vertex in enumerate(members):
            value = np.float64(verts[vertex, axis]) - np.float64(verts[members[0], axis])
            rest[4 * slot + axis] = value
            low, high = min(low, value), max(high, value)
        extent = max(extent, high - low)
    for i in range(0, len(rest), WIDTH):
        store(rest, i, load(rest, i, WIDTH) / extent)
    return extent


@jit
def _parameter_gradients(
    adjoint: Array, snapped: Array, faces: Array, normals: Array, alpha: float, to_normals: Array
) -> float:
    # A solve leaves a mesh wholly finite or wholly NaN.
    if not indices_fit(faces, len(snapped)) or (len(faces) and np.isnan(adjoint[0, 0])):
        to_normals.fill(np.nan)
        return np.nan
    to_alpha = 0.0
    for face in range(len(faces)):
        normal = normals[face, 0], normals[face, 1], normals[face, 2]
        if normal[0] == 0 and normal[1] == 0 and normal[2] == 0:
            to_normals[face, 0] = to_normals[face, 1] = to_normals[face, 2] = 0
            continue
        edge_b, edge_c = _edge(snapped, faces, face, 1), _edge(snapped, faces, face, 2)
        pull_b, pull_c = _edge(adjoint, faces, face, 1), _edge(adjoint, faces, face, 2)
        rise_b, rise_c = _imbalance(normal, edge_b, edge_c)
        lift_b, lift_c = _imbalance(normal, pull_b, pull_c)
        share = 0.0
        for axis in range(3):
            through_points = rise_b * pull_b[axis] + rise_c * pull_c[axis]
            through_pulls = lift_b * edge_b[axis] + lift_c * edge_c[axis]
            to_normals[face, axis] = -alpha * (through_points + through_pulls)
            share += through_points * normal[axis]
        to_alpha -= share
    return to_alpha


@inline
def _edge(points: Array, faces: Array, face: int, corner: int) -> tuple[Any, Any, Any]:
    start, end = np.uint64(faces[face, 0]), np.uint64(faces[face, corner])
    return (
        np.float64(points[end, 0]) - points[start, 0],
        np.float64(points[end, 1]) - points[start, 1],
        np.float64(points[end, 2]) - points[start, 2],
    )


@inline
def _imbalance(normal: Any, edge_b: Any, edge_c: Any) -> tuple[float, float]:
    rise_b = normal[0] * edge_b[0] + normal[1] * edge_b[1] + normal[2] * edge_b[2]
    rise_c = normal[0] * edge_c[0] + normal[1] * edge_c[1] + normal[2] * edge_c[2]
    return 2 * rise_b - rise_c, 2 * rise_c - rise_b
