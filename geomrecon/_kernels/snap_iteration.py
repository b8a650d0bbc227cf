"""Conjugate gradients for one mesh on the CPU. A vertex is one vector (x, y, z, 0)."""

from geomrecon._kernels import simd
from geomrecon._kernels.cpu import Array, aligned_zeros, inline, jit
from geomrecon._kernels.interrupts import InterruptFlag, poll_signals
from geomrecon._kernels.simd import fma, load, store

WIDTH = 16  # values in each step of a pass over all vertices
REST, SHIFT, _RESIDUAL, _DIRECTION, _MATVEC = range(5)  # rows of the workspace
_WORK_PER_FACE = 4  # in one iteration, in the units of `poll_signals`

_evens, _odds = simd.shuffler(0, 4, 2, 6), simd.shuffler(1, 5, 3, 7)
_swap_halves, _swap_neighbours = simd.shuffler(2, 3, 0, 1), simd.shuffler(1, 0, 3, 2)


@inline
def allocate_workspace(num_verts: int) -> Array:
    row_count, row_size = _MATVEC + 1, -(-4 * num_verts // WIDTH) * WIDTH
    return aligned_zeros(row_count * row_size).reshape(row_count, row_size)


@inline
def iterate(
    corners: Array,
    weighted: Array,
    workspace: Array,
    tolerance: float,
    max_iterations: int,
    interrupt: InterruptFlag,
) -> bool:
    """Solve for the row `SHIFT` of `workspace`, and return whether the solve converged.

    `corners` holds each face's offsets in a row, and `weighted` its scaled normal. `SHIFT` is minus
    the displacement, which saves a negation of the right-hand side αL·rest.
    """
    residual = workspace[_RESIDUAL]
    add_stiffness(corners, weighted, workspace[REST], residual)
    residual_norm_squared = dot(residual, residual)
    threshold, beta, work = tolerance**2 * min(residual_norm_squared, 1.0), 0.0, 0
    for _ in range(max_iterations):
        work = poll_signals(interrupt, work + _WORK_PER_FACE * len(corners))
        if work < 0 or not residual_norm_squared > threshold:
            break
        curvature = _update_direction(workspace, beta)
        curvature += add_stiffness(corners, weighted, workspace[_DIRECTION], workspace[_MATVEC])
        previous_norm_squared = residual_norm_squared
        residual_norm_squared = _update_solution(workspace, residual_norm_squared / curvature)
        beta = residual_norm_squared / previous_norm_squared
    return residual_norm_squared <= threshold


@inline
def _update_direction(workspace: Array, beta: float) -> float:
    """direction = residual + beta·direction, copied to matvec. Returns its squared norm."""
    residual, direction, matvec = workspace[_RESIDUAL], workspace[_DIRECTION], workspace[_MATVEC]
    squares = simd.full(WIDTH, 0.0)
    for i in range(0, len(direction), WIDTH):
        values = fma(beta, load(direction, i, WIDTH), load(residual, i, WIDTH))
        store(direction, i, values)
        store(matvec, i, values)
        squares = fma(values, values, squares)
    return simd.total(squares)


@inline
def _update_solution(workspace: Array, step_size: float) -> float:
    """Move the solution by `step_size`·direction. Returns the new residual's squared norm."""
    residual, direction, matvec = workspace[_RESIDUAL], workspace[_DIRECTION], workspace[_MATVEC]
    shift, squares = workspace[SHIFT], simd.full(WIDTH, 0.0)
    for i in range(0, len(shift), WIDTH):
        store(shift, i, fma(step_size, load(direction, i, WIDTH), load(shift, i, WIDTH)))
        values = fma(-step_size, load(matvec, i, WIDTH), load(residual, i, WIDTH))
        store(residual, i, values)
        squares = fma(values, values, squares)
    return simd.total(squares)


@jit
def add_stiffness(corners: Array, weighted: Array, points: Array, forces: Array) -> float:
    """forces += αL·points. Gives pointsᵀ·αL·points."""
    energy = simd.full(4, 0.0)
    for face in range(len(corners)):
        a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
        normal, base = load(weighted, 4 * face, 4), load(points, a, 4)
        to_b, to_c = normal * (load(points, b, 4) - base), normal * (load(points, c, 4) - base)
        # Both dot products at once: how far b and c rise above a, as (b, c, b, c).
        rises = _evens(to_b, to_c) + _odds(to_b, to_c)
        rises += _swap_halves(rises, rises)
        swapped = _swap_neighbours(rises, rises)
        imbalances = fma(rises, 2, -0.0 - swapped)
        energy = fma(rises, imbalances, energy)
        store(forces, a, fma(normal, -0.0 - (rises + swapped), load(forces, a, 4)))
        store(forces, b, fma(normal, _evens(imbalances, imbalances), load(forces, b, 4)))
        store(forces, c, fma(normal, _odds(imbalances, imbalances), load(forces, c, 4)))
    return simd.total(energy) / 2


@inline
def dot(left: Array, right: Array) -> float:
    sums = simd.full(WIDTH, 0.0)
    for i in range(0, len(left), WIDTH):
        sums = fma(load(left, i, WIDTH), load(right, i, WIDTH), sums)
    return simd.total(sums)
