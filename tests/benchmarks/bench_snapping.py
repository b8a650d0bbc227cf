"""Snapping, forward and backward, against sparse assembly and three solvers."""

from functools import partial

import cholespy
import numpy as np
import scipy.sparse.linalg
import torch
from pytorch3d.structures import Meshes

from geomrecon import Camera, SurfaceSnapping, rasterize, snap_vertices
from tests.benchmarks.harness import compare, data_folder
from tests.references import edge_operator, snapping_system
from tests.shapes import as_meshes, bumpy_sphere, grid_faces, load_chair, noisy_normals

TOLERANCE = 5e-6  # our default in float32


def ours(verts, faces, normals, alpha, upstream):
    leaves = [leaf.detach().requires_grad_() for leaf in (verts, normals, torch.tensor(alpha))]
    snapped = snap_vertices(leaves[0], faces, *leaves[1:])
    return snapped.detach(), *torch.autograd.grad(snapped, leaves, upstream)


def by_cg(system):
    def solve(points):
        # The same guarantee as ours: a residual below this bounds each vertex's error.
        bound = TOLERANCE * np.ptp(points.reshape(-1, 3), axis=0).max()
        return scipy.sparse.linalg.cg(system, points, x0=points, rtol=0, atol=bound)[0]

    return solve


def by_lu(system):
    return scipy.sparse.linalg.splu(
        system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    ).solve


def by_cholesky(system):
    system.sort_indices()
    parts = system.indptr.astype(np.int32), system.indices.astype(np.int32), system.data
    factor = cholespy.CholeskySolverD(system.shape[0], *parts, cholespy.MatrixType.CSR)

    def solve(points):
        solved = np.empty_like(points)
        factor.solve(points, solved)
        return solved

    return solve


def assembled(make_solver, verts, faces, normals, alpha, upstream):
    """One assembly serves the solve and its adjoint; hidden faces are left out."""
    edges, used = edge_operator(faces.numpy(), normals.numpy(), len(verts))
    solve = make_solver(snapping_system(edges, alpha))
    snapped, adjoint = (solve(x.numpy().astype(np.float64).ravel()) for x in (verts, upstream))
    rises, lifts = (edges @ snapped).reshape(-1, 3), (edges @ adjoint).reshape(-1, 3)
    snapped, adjoint = snapped.reshape(-1, 3), adjoint.reshape(-1, 3)
    to_normals = np.zeros(normals.shape)
    for points, weights in ((adjoint, rises), (snapped, lifts)):
        corners = points.take(faces.numpy()[used], axis=0)
        to_normals[used] -= alpha * np.einsum(
            "fe,fex->fx", weights - np.roll(weights, 1, 1), corners
        )
    results = snapped, adjoint, to_normals, -np.vdot(rises, lifts)
    return [torch.as_tensor(result, dtype=torch.float32) for result in results]


def agree(found, expected):
    # The last two gradients come from edges, which float32 holds less well than positions.
    for one, other, share in zip(found, expected, (1e-5, 1e-5, 1e-3, 1e-3), strict=True):
        assert (one - other).abs().max() <= share * other.abs().max()


SOLVERS = {"SciPy `cg`": by_cg, "SciPy `splu`": by_lu, "cholespy": by_cholesky}


def against(work, solvers, verts, faces, normals, alpha):
    inputs = verts, faces, normals, alpha, torch.randn_like(verts)
    alternatives = {name: partial(assembled, SOLVERS[name], *inputs) for name in solvers}
    compare(work, partial(ours, *inputs), alternatives, agree)


def terrain(side):
    steps = torch.linspace(0, 1, side)
    verts = torch.cat([torch.cartesian_prod(steps, steps), torch.rand(side**2, 1) / side], 1)
    faces = grid_faces(side, side)
    return verts, faces, torch.tensor([0, 0, -1.0]) + 0.1 * torch.randn(len(faces), 3)


def whole_layer():
    parts = [bumpy_sphere(2 + i % 4, 0.01, torch.float32, distance=3) for i in range(32)]
    camera = Camera.from_fov(45, (256, 256))
    truth = rasterize(as_meshes(bumpy_sphere(4, 0, torch.float32, distance=3)), camera)
    normal_map = truth.normals.repeat(32, 1, 1, 1).requires_grad_()
    masks, layer = truth.mask.repeat(32, 1, 1), SurfaceSnapping()
    verts = [verts.requires_grad_() for verts, _ in parts]
    meshes = Meshes(verts, [faces for _, faces in parts])

    def step():
        loss = torch.cat(layer(meshes, normal_map, camera, masks).verts_list()).square().sum()
        return torch.autograd.grad(loss, [*verts, normal_map, layer.log_alpha])

    compare("`SurfaceSnapping`, 32 meshes of 162 to 10,242 vertices at 256²", step)


if __name__ == "__main__":
    torch.manual_seed(0)
    if data_folder():
        chair = load_chair(data_folder())
        mesh = chair["verts"], chair["faces"], chair["face_normals"]
        against("snap the chair (2,020 vertices), α = 1", SOLVERS, *mesh, 1.0)
        against("snap the chair, α = 100", SOLVERS, *mesh, 100.0)
    verts, faces = bumpy_sphere(1, dtype=torch.float32)
    against(
        "snap 42 vertices", SOLVERS, verts, faces, noisy_normals(len(faces), torch.float32), 1.0
    )
    against("snap 501,264 vertices, every face with a normal", ["SciPy `cg`"], *terrain(708), 1.0)
    whole_layer()
