"""The snapping solve in PyTorch: the whole batch in step, each mesh with its own step sizes."""

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_faces, owners, sum_by_owner
from geomrecon._kernels.snap_outcome import ACCEPTED_RESIDUAL, Status

# Each look at convergence waits for the device.
_ITERATIONS_BETWEEN_LOOKS = 8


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
    check_faces(faces, vert_offsets, face_offsets)
    count = len(alpha)
    vert_owner, face_owner = owners(vert_offsets, len(verts)), owners(face_offsets, len(faces))
    verts, normals, alpha = verts.double(), normals.double(), alpha.double()

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return sum_by_owner((left * right).sum(1), vert_owner, count)

    finite = (dot(verts, verts * 0) + sum_by_owner((normals * 0).sum(1), face_owner, count)) == 0
    finite &= alpha.isfinite()
    negative = finite & (alpha < 0)
    used = (normals.any(1) & (finite & (alpha > 0))[face_owner]).nonzero()[:, 0]
    corners = (faces + vert_offsets[face_owner, None])[used]
    weighted = (normals * alpha.sqrt()[face_owner, None])[used, None]

    def stiffness(points: Tensor) -> Tensor:
        forces = _imbalance(_relative(points, corners), weighted) * weighted
        return torch.zeros_like(points).index_add_(0, corners.flatten(), forces.flatten(0, 1))

    extent = _extents(verts[corners.flatten()], vert_owner[corners.flatten()], count)
    unit = torch.where(extent > 0, extent, 1)[vert_owner, None]
    load = -stiffness(verts) / unit
    shift, residual, direction = torch.zeros_like(load), load.clone(), load.clone()
    energy = dot(load, load)
    goal = tolerance**2 * energy.clamp_max(1)
    for iteration in range(max_iterations):
        running = energy > goal
        if iteration % _ITERATIONS_BETWEEN_LOOKS == 0 and not running.any():
            break
        image = direction + stiffness(direction)
        step = torch.where(running, energy / dot(direction, image), 0)[vert_owner, None]
        shift.addcmul_(step, direction)
        residual.addcmul_(step, image, value=-1)
        previous, energy = energy, dot(residual, residual)
        carry = torch.where(running, energy / previous, 0)[vert_owner, None]
        direction = residual.addcmul(carry, direction)

    residual = load - shift - stiffness(shift)
    accepted = (energy <= goal) & (
        dot(residual, residual) <= max(tolerance, ACCEPTED_RESIDUAL) ** 2
    )
    snapped.copy_(torch.where(finite[vert_owner, None], verts + shift * unit, torch.nan))
    failed = torch.where(accepted | ~finite, int(Status.SOLVED), int(Status.NOT_CONVERGED))
    return torch.where(negative, int(Status.NEGATIVE_ALPHA), failed).tolist()


def parameter_gradients(
    adjoint: Tensor,
    snapped: Tensor,
    normals: Tensor,
    alpha: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of −α·adjointᵀ·L·snapped. Differentiable."""
    count = len(alpha)
    face_owner = owners(face_offsets, len(faces))
    corners = faces + vert_offsets[face_owner, None]
    wide = normals.double()
    points, pulls = _relative(snapped.double(), corners), _relative(adjoint.double(), corners)
    through_points = (_imbalance(points, wide[:, None]) * pulls).sum(1)
    through_pulls = (_imbalance(pulls, wide[:, None]) * points).sum(1)
    to_normals = -alpha[face_owner, None] * (through_points + through_pulls)
    to_alpha = -sum_by_owner((through_points * wide).sum(1), face_owner, count)
    return to_normals.to(normals.dtype), to_alpha.to(alpha.dtype)


def _relative(points: Tensor, corners: Tensor) -> Tensor:
    """Each face's corners, (F, 3, 3), from its first: exact however far the mesh stands."""
    gathered = points.index_select(0, corners.flatten()).view(-1, 3, 3)
    return gathered - gathered[:, :1]


def _imbalance(corners: Tensor, normals: Tensor) -> Tensor:
    """How far each corner stands above the other two along the normal, in all: (F, 3, 1)."""
    heights = (corners * normals).sum(2, keepdim=True)
    return 3 * heights - heights.sum(1, keepdim=True)


def _extents(points: Tensor, owner: Tensor, count: int) -> Tensor:
    index, empty = owner[:, None].expand(-1, 3), points.new_zeros(count, 3)
    low, high = (
        empty.scatter_reduce(0, index, points, name, include_self=False)
        for name in ("amin", "amax")
    )
    return (high - low).amax(1)
