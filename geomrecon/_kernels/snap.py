"""Solves (I + αL)x = v for each mesh of a packed batch, where xᵀLx = Σ_faces Σ_edges (n·edge)².

Conjugate gradients run in float64 on the displacement, in units of the mesh's extent. Since
I + αL ⪰ I, the residual's length bounds every vertex's error, so that is what they stop on.
"""

from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_faces, check_packing
from geomrecon._kernels.registry import bodies, kernel
from geomrecon._kernels.snap_outcome import Status
from geomrecon._kernels.snap_portable import parameter_gradients


@kernel
def snap_solve(
    verts: Tensor,
    normals: Tensor,
    alpha: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    tolerance: float,
    max_iterations: int,
) -> Tensor:
    """The snapped vertices. `alpha` is (B,); a mesh with any non-finite input comes out NaN."""
    system = normals, alpha, faces, vert_offsets, face_offsets
    return _solve(verts, system, tolerance, max_iterations)


@kernel
def snap_solve_backward(
    upstream: Tensor,
    snapped: Tensor,
    normals: Tensor,
    alpha: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    tolerance: float,
    max_iterations: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the vertices, the normals and α. The matrix is symmetric: one more solve."""
    if upstream.shape != snapped.shape:
        raise ValueError(f"upstream {upstream.shape} does not fit the vertices {snapped.shape}")
    system = normals, alpha, faces, vert_offsets, face_offsets
    adjoint = _solve(_tainted(upstream, snapped), system, tolerance, max_iterations)
    to_normals, to_alpha = bodies("snap", snapped).parameter_gradients(adjoint, snapped, *system)
    return adjoint, to_normals, to_alpha


def _solve(
    verts: Tensor, system: tuple[Tensor, ...], tolerance: float, max_iterations: int
) -> Tensor:
    normals, alpha, faces, vert_offsets, face_offsets = system
    check_packing(verts, faces, vert_offsets, face_offsets)
    if normals.shape != faces.shape or alpha.shape != (vert_offsets.shape[0] - 1,):
        raise ValueError(f"normals {normals.shape} and alpha {alpha.shape} do not fit the meshes")
    snapped = _solve_output(verts)
    statuses = bodies("snap", verts).solve(verts, *system, tolerance, max_iterations, snapped)
    if Status.BAD_FACE in statuses:
        check_faces(faces, vert_offsets, face_offsets)
    if Status.NEGATIVE_ALPHA in statuses:
        raise ValueError(f"alpha must not be negative, got {alpha.tolist()}")
    if Status.NOT_CONVERGED in statuses:
        mesh = statuses.index(Status.NOT_CONVERGED)
        raise RuntimeError(
            f"snapping did not converge for mesh {mesh} at alpha = {float(alpha[mesh]):g} within "
            f"{max_iterations} iterations; lower alpha, shorten the normals or raise max_iterations"
        )
    return snapped


def _tainted(upstream: Tensor, snapped: Tensor) -> Tensor:
    """An input that was not finite reaches the backward pass through the NaN in `snapped`."""
    return upstream.add(snapped, alpha=0)


@torch.library.register_fake(snap_solve)
def _solve_output(verts: Tensor, *_: Any) -> Tensor:
    return verts.new_empty(verts.shape)


@torch.library.register_fake(snap_solve_backward)
def _backward_outputs(_: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:3])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output, *inputs[1:6])
    ctx.stopping = inputs[6:]


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    snapped, *system = ctx.saved_tensors
    if torch.is_grad_enabled():  # Under `create_graph`, these carry the second derivative.
        adjoint = snap_solve(_tainted(upstream, snapped.detach()), *system, *ctx.stopping)
        gradients = adjoint, *parameter_gradients(adjoint, snapped, *system)
    else:
        gradients = snap_solve_backward(upstream, snapped, *system, *ctx.stopping)
    return *gradients, *(None,) * 5


torch.library.register_autograd(snap_solve, _differentiate, setup_context=_remember)
