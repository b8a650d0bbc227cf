"""The snapping solve on CUDA: one launch for a whole batch, with every iteration on the device.

Only faces with a normal, and their vertices, take part, each as a row (x, y, z, 0). Rounds of
conjugate gradients correct a float64 solution by its float64 residual. Where the tolerance allows,
the rounds themselves run in float32, which moves half the bytes.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from geomrecon._kernels import teams_triton as teams
from geomrecon._kernels.snap_outcome import ACCEPTED_RESIDUAL, Status
from geomrecon._kernels.teams_triton import BLOCK, pool, wait

_FLOAT32_FROM_TOLERANCE = 1e-6
_FLOAT32_GAIN = 1e-5  # How far one round in float32 is trusted to shrink the residual.
_SOLVED, _BAD_FACE, _NEGATIVE_ALPHA, _NOT_CONVERGED = (tl.constexpr(int(each)) for each in Status)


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
    batch, num_verts, num_faces = len(alpha), len(verts), len(faces)
    inputs = [tensor.contiguous() for tensor in (face_offsets, verts, normals, alpha, faces)]

    def attempt(dtype: torch.dtype, accepted: float, gain: float) -> list[int]:
        counters, slots = faces.new_zeros(8 * batch + num_verts, dtype=torch.int32).split(
            [8 * batch, num_verts]
        )
        statuses, corners = slots.new_empty(batch), slots.new_empty(num_faces, 3)
        boards = verts.new_empty(2 * (batch + teams.MOST_MEMBERS.value), 4, dtype=torch.float64)
        wide = boards.new_empty(num_faces + 3 * num_verts, 4)
        narrow = wide.new_empty(num_faces + 4 * num_verts, 4, dtype=dtype)
        work = counters, slots, corners, boards, wide, narrow
        stopping = tolerance**2, accepted**2, gain**2, max_iterations
        teams.launch(_solve, vert_offsets, num_faces, *inputs, snapped, statuses, *work, *stopping)
        return statuses.tolist()

    if not batch:
        return []
    if tolerance >= _FLOAT32_FROM_TOLERANCE:
        statuses = attempt(torch.float32, tolerance, _FLOAT32_GAIN)
        if Status.NOT_CONVERGED not in statuses:
            return statuses
    return attempt(torch.float64, max(tolerance, ACCEPTED_RESIDUAL), 0.0)


def parameter_gradients(
    adjoint: Tensor,
    snapped: Tensor,
    normals: Tensor,
    alpha: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
) -> tuple[Tensor, Tensor]:
    to_normals = normals.new_empty(normals.shape)
    to_alpha = alpha.new_zeros(alpha.shape, dtype=torch.float64)
    inputs = (x.contiguous() for x in (face_offsets, adjoint, snapped, normals, alpha, faces))
    if len(faces):
        teams.launch(_parameter_gradients, vert_offsets, len(faces), *inputs, to_normals, to_alpha)
    return to_normals, to_alpha.to(alpha.dtype)


@triton.jit(do_not_specialize=["batch", "spare", "max_iterations"])
def _solve(
    vert_offsets, batch, spare, face_offsets, verts, normals, alphas, faces, snapped, statuses,
    counters, slots, corners, boards, wide, narrow,
    tolerance: tl.float64, accepted: tl.float64, gain: tl.float64, max_iterations,
):  # fmt: skip
    """`tolerance`, `accepted` and `gain` are squared, as energies are."""
    mesh, rank, size = teams.join(vert_offsets, batch, spare)
    first_vert, num_verts = _span(vert_offsets, mesh)
    first_face, num_faces = _span(face_offsets, mesh)
    counters += 8 * mesh  # arrivals, faces and vertices that take part, bad faces, bad values
    team, boards = (counters, rank, size), (boards, boards + 4 * tl.num_programs(0))
    verts, snapped, slots = verts + 3 * first_vert, snapped + 3 * first_vert, slots + first_vert
    corners += 3 * first_face
    # Each mesh has its weighted normals, and then its vectors.
    wide += 4 * (first_face + 3 * first_vert)
    narrow += 4 * (first_face + 4 * first_vert)
    rows = 4 * num_verts.to(tl.int64)
    rest, vectors = wide + 4 * num_faces.to(tl.int64), narrow + 4 * num_faces.to(tl.int64)
    solution, residual = rest + rows, rest + 2 * rows

    alpha = tl.load(alphas + mesh).to(tl.float64)
    given = faces + 3 * first_face, normals + 3 * first_face, num_faces
    _keep_faces(team, given, alpha, num_verts, slots, corners, wide, narrow)
    low, unit = _number_verts(team, boards, verts, num_verts, slots)
    bad_face = tl.load(counters + 3, volatile=True) > 0
    broken = (tl.load(counters + 4, volatile=True) > 0) | (alpha * 0 != 0)
    used = tl.where(bad_face | broken, 0, tl.load(counters + 1, volatile=True))
    moving = tl.where(bad_face | broken, 0, tl.load(counters + 2, volatile=True))
    _renumber(team, verts, num_verts, slots, corners, used, low, unit, rest, solution)

    energy = _residual(team, boards, (corners, wide, used), moving, rest, solution, residual)
    goal = tolerance * tl.minimum(energy, 1)
    solved, improving, left = energy == 0, energy < float("inf"), max_iterations
    while improving & ~solved & (left > 0):
        target = tl.maximum(goal / energy, gain)
        system = (corners, narrow, used), moving, vectors, rows
        reached, left = _correct(team, boards, system, residual, energy, target, left, solution)
        before = energy
        energy = _residual(team, boards, (corners, wide, used), moving, rest, solution, residual)
        solved = (energy <= goal) | ((reached <= goal / before) & (energy <= accepted))
        improving = energy < before / 4

    start = rank * BLOCK
    while start < num_verts:
        row, real = _block(start, num_verts)
        slot = tl.load(slots + row, real, 0) - 1
        moved = _load(solution, slot, slot >= 0) - _load(rest, slot, slot >= 0)
        result = _load_xyz(verts, row, real) + moved * unit
        _store_xyz(snapped, row, tl.where(broken, float("nan"), result), real)
        start += size * BLOCK
    status = tl.where(solved, _SOLVED, _NOT_CONVERGED)
    status = tl.where((alpha < 0) & ~broken, _NEGATIVE_ALPHA, status)
    tl.store(statuses + mesh, tl.where(bad_face, _BAD_FACE, status))


@triton.jit
def _keep_faces(team, given, alpha, num_verts, slots, corners, wide, narrow):
    """Check the faces, gather those with a normal, and mark their vertices."""
    counters, rank, size = team
    faces, normals, num_faces = given
    start = rank * BLOCK
    while start < num_faces:
        row, real = _block(start, num_faces)
        indices, normal = _load_xyz(faces, row, real), _load_xyz(normals, row, real)
        outside = _any((indices < 0) | (indices >= num_verts)) & real
        _report(counters + 3, outside)
        _report(counters + 4, _any(normal * 0 != 0))
        weighted = normal * tl.sqrt(tl.maximum(alpha, 0))
        kept = _any(weighted != 0) & real & ~outside
        place = _claim(counters + 1, kept)
        _store_xyz(corners, place, indices, kept)
        _store(wide, place, weighted, kept)
        _store(narrow, place, weighted, kept)
        tl.store(slots + indices, 1, kept[:, None] & (_lanes() < 3))
        start += size * BLOCK
    wait(team)


@triton.jit
def _number_verts(team, boards, verts, num_verts, slots):
    """Check the vertices, and number the marked ones from 1. Gives their low corner and extent."""
    counters, rank, size = team
    highs = tl.full((BLOCK, 4), -float("inf"), tl.float64)
    negated_lows, start = highs, rank * BLOCK
    while start < num_verts:
        row, real = _block(start, num_verts)
        points, marked = _load_xyz(verts, row, real), tl.load(slots + row, real, 0) > 0
        _report(counters + 4, _any(points * 0 != 0))
        tl.store(slots + row, _claim(counters + 2, marked) + 1, marked)
        highs = tl.where(marked[:, None], tl.maximum(highs, points), highs)
        negated_lows = tl.where(marked[:, None], tl.maximum(negated_lows, -points), negated_lows)
        start += size * BLOCK
    low = -pool(team, boards[0], negated_lows, True)
    extent = tl.max(pool(team, boards[1], highs, True) - low)
    return low, tl.where(extent > 0, extent, 1)


@triton.jit
def _renumber(team, verts, num_verts, slots, corners, used, low, unit, rest, solution):
    """Move the numbered vertices into their rows, in units of their extent, and the faces along."""
    _, rank, size = team
    start = rank * BLOCK
    while start < num_verts:
        row, real = _block(start, num_verts)
        slot = tl.load(slots + row, real, 0) - 1
        points = (_load_xyz(verts, row, real) - low[None, :]) / unit
        _store(rest, slot, points, slot >= 0)
        _store(solution, slot, points, slot >= 0)
        start += size * BLOCK
    start = rank * BLOCK
    while start < 3 * used:
        row, real = _block(start, 3 * used)
        tl.store(corners + row, tl.load(slots + tl.load(corners + row, real, 0), real) - 1, real)
        start += size * BLOCK
    wait(team)


@triton.jit
def _residual(team, boards, faces, moving, rest, solution, residual):
    """residual = (I + αL)·solution − rest. Gives its energy."""
    _, rank, size = team
    start = rank * BLOCK
    while start < moving:
        row, real = _block(start, moving)
        _store(residual, row, _load(solution, row, real) - _load(rest, row, real), real)
        start += size * BLOCK
    wait(team)
    _add_stiffness(team, faces, solution, residual)
    wait(team)
    squares, start = tl.zeros((BLOCK, 4), tl.float64), rank * BLOCK
    while start < moving:
        row, real = _block(start, moving)
        error = _load(residual, row, real)
        squares += error * error
        start += size * BLOCK
    return tl.sum(pool(team, boards[0], squares, False))


@triton.jit
def _correct(team, boards, system, load, load_energy, target, left, solution):
    """solution −= (I + αL)⁻¹·load, until the residual has the share `target` of the load's energy.

    Gives the share that it reached, and how many iterations are left.
    """
    _, rank, size = team
    faces, moving, shift, rows = system
    residual, direction, image = shift + rows, shift + 2 * rows, shift + 3 * rows
    dtype: tl.constexpr = shift.dtype.element_ty
    length = tl.sqrt(load_energy)
    squares, start = tl.zeros((BLOCK, 4), dtype), rank * BLOCK
    while start < moving:
        row, real = _block(start, moving)
        heading = (_load(load, row, real) / length).to(dtype)
        _store(shift, row, tl.zeros_like(heading), real)
        _store(residual, row, heading, real)
        squares += _set_direction(direction, image, row, heading, real)
        start += size * BLOCK
    energy = tl.full((), 1, tl.float64)
    while (energy > target) & (left > 0):
        wait(team)
        squares += _add_stiffness(team, faces, direction, image)
        step = (energy / tl.sum(pool(team, boards[0], squares, False))).to(dtype)
        squares, start = tl.zeros_like(squares), rank * BLOCK
        while start < moving:
            row, real = _block(start, moving)
            error = _load(residual, row, real) - step * _load(image, row, real)
            _store(residual, row, error, real)
            squares += error * error
            start += size * BLOCK
        before, energy = energy, tl.sum(pool(team, boards[1], squares, False))
        carry = (energy / before).to(dtype)
        squares, start = tl.zeros_like(squares), rank * BLOCK
        while start < moving:
            row, real = _block(start, moving)
            heading, error = _load(direction, row, real), _load(residual, row, real)
            _store(shift, row, _load(shift, row, real) + step * heading, real)
            squares += _set_direction(direction, image, row, error + carry * heading, real)
            start += size * BLOCK
        left -= 1
    wait(team)
    start = rank * BLOCK
    while start < moving:
        row, real = _block(start, moving)
        _store(solution, row, _load(solution, row, real) - length * _load(shift, row, real), real)
        start += size * BLOCK
    wait(team)
    return energy, left


@triton.jit
def _set_direction(direction, image, row, heading, real):
    """Also starts its image, with the identity's part. Gives its squares."""
    _store(direction, row, heading, real)
    _store(image, row, heading, real)
    return heading * heading


@triton.jit
def _add_stiffness(team, faces, points, forces):
    """forces += αL·points. Gives terms that sum to this member's part of pointsᵀ·αL·points."""
    _, rank, size = team
    corners, weighted, used = faces
    energy, start = tl.zeros((BLOCK, 4), points.dtype.element_ty), rank * BLOCK
    while start < used:
        row, real = _block(start, used)
        a, b, c = _corners(corners, row, real)
        normal, base = _load(weighted, row, real), _load(points, a, real)
        to_b, to_c = _load(points, b, real) - base, _load(points, c, real) - base
        lift_b, lift_c = _imbalance(normal, to_b, to_c)
        energy += (lift_b * to_b + lift_c * to_c) * normal
        _push(forces, a, -(lift_b + lift_c) * normal, real)
        _push(forces, b, lift_b * normal, real)
        _push(forces, c, lift_c * normal, real)
        start += size * BLOCK
    return energy


@triton.jit(do_not_specialize=["batch", "spare"])
def _parameter_gradients(
    vert_offsets, batch, spare, face_offsets, adjoint, snapped, normals, alphas, faces,
    to_normals, to_alpha,
):  # fmt: skip
    mesh, rank, size = teams.join(vert_offsets, batch, spare)
    first_vert, alpha = tl.load(vert_offsets + mesh), tl.load(alphas + mesh)
    first_face, num_faces = _span(face_offsets, mesh)
    shares, start = tl.zeros((BLOCK, 4), tl.float64), rank * BLOCK
    while start < num_faces:
        row, real = _block(start, num_faces)
        corners = _corners(faces + 3 * first_face, row, real)
        normal = _load_xyz(normals + 3 * first_face, row, real).to(tl.float64)
        edge_b, edge_c = _edges(snapped + 3 * first_vert, corners, real)
        pull_b, pull_c = _edges(adjoint + 3 * first_vert, corners, real)
        rise_b, rise_c = _imbalance(normal, edge_b, edge_c)
        lift_b, lift_c = _imbalance(normal, pull_b, pull_c)
        through_points = rise_b * pull_b + rise_c * pull_c
        gradient = -alpha * (through_points + lift_b * edge_b + lift_c * edge_c)
        _store_xyz(to_normals + 3 * first_face, row, gradient, real)
        shares -= through_points * normal
        start += size * BLOCK
    tl.atomic_add(to_alpha + mesh, tl.sum(shares), sem="relaxed")


@triton.jit
def _edges(points, corners, real):
    base = _load_xyz(points, corners[0], real).to(tl.float64)
    return _load_xyz(points, corners[1], real) - base, _load_xyz(points, corners[2], real) - base


@triton.jit
def _imbalance(normal, edge_b, edge_c):
    """How far corners b and c each stand above the other two along the normal, in all."""
    rise_b, rise_c = tl.sum(normal * edge_b, 1)[:, None], tl.sum(normal * edge_c, 1)[:, None]
    return 2 * rise_b - rise_c, 2 * rise_c - rise_b


@triton.jit
def _span(offsets, mesh):
    first = tl.load(offsets + mesh)
    return first, (tl.load(offsets + mesh + 1) - first).to(tl.int32)


@triton.jit
def _block(start, count):
    row = start + tl.arange(0, BLOCK)
    return row, row < count


@triton.jit
def _claim(counter, wanted):
    """The next free rows of a list that the whole team fills."""
    count = wanted.to(tl.int32)
    return tl.atomic_add(counter, tl.sum(count), sem="relaxed") + tl.cumsum(count) - 1


@triton.jit
def _report(flag, faults):
    tl.store(flag + tl.zeros(faults.shape, tl.int32), 1, faults)


@triton.jit
def _any(flags):
    return tl.max(flags.to(tl.int32), 1) > 0


@triton.jit
def _corners(faces, row, real):
    first = faces + 3 * row
    return tl.load(first, real, 0), tl.load(first + 1, real, 0), tl.load(first + 2, real, 0)


@triton.jit
def _lanes():
    return tl.arange(0, 4)[None, :]


@triton.jit
def _load(table, row, real):
    return tl.load(table + 4 * row[:, None] + _lanes(), real[:, None], 0)


@triton.jit
def _store(table, row, values, real):
    tl.store(table + 4 * row[:, None] + _lanes(), values, real[:, None])


@triton.jit
def _push(table, row, values, real):
    tl.atomic_add(table + 4 * row[:, None] + _lanes(), values, real[:, None], sem="relaxed")


@triton.jit
def _load_xyz(table, row, real):
    return tl.load(table + 3 * row[:, None] + _lanes(), real[:, None] & (_lanes() < 3), 0)


@triton.jit
def _store_xyz(table, row, values, real):
    tl.store(table + 3 * row[:, None] + _lanes(), values, real[:, None] & (_lanes() < 3))
