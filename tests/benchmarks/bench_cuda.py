"""The layers on a GPU, forward and backward. Without one, it prints nothing."""

import os
from functools import partial
from unittest.mock import patch

import torch
from pytorch3d.structures import Meshes
from torch.nn.functional import normalize

from geomrecon import Camera, SurfaceSnapping, pool_face_normals, project_voxels, snap_meshes
from geomrecon._kernels.registry import body_name
from tests.benchmarks import bench_projection as projection
from tests.benchmarks import harness
from tests.references import dense_projection
from tests.shapes import grid_faces

TOLERANCE = 5e-6  # our default in float32


def compare(work, ours, alternatives, check):
    def finished(function):
        result = function()
        torch.cuda.synchronize()
        return result

    def portable():
        with patch.dict(os.environ, GEOMRECON_PORTABLE="1"):
            return ours()

    others = {**alternatives, "our portable body": portable}
    others = {name: partial(finished, function) for name, function in others.items()}
    harness.compare(f"GPU: {work}", partial(finished, ours), others, check, peak_megabytes)


def peak_megabytes(function):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def project(batch, side, pixels, depths, reduce, compiled=False):
    leaves, upstream = projection.scene(batch, side, pixels)
    inputs = [leaf.detach().cuda().requires_grad_() for leaf in leaves], upstream.cuda()
    options = {"depth_range": projection.DEPTH_RANGE, "num_samples": depths, "reduce": reduce}
    dense = {"dense `grid_sample`": dense_projection}
    if compiled:
        dense["the same, compiled"] = torch.compile(dense_projection, dynamic=False)

    def step(function):
        return partial(projection.step, partial(function, **options), *inputs)

    compare(
        f"project {batch} × {side}³ to {pixels}², {depths} depths, {reduce}",
        step(project_voxels),
        {name: step(function) for name, function in dense.items()},
        projection.agree,
    )


def rough_balls(sides):
    """Grids of side² vertices, wrapped around a ball before the camera."""
    verts = []
    for side in sides:
        steps = torch.linspace(0.02, 0.98, side)
        down, around = (torch.cartesian_prod(steps, 2 * steps) * torch.pi).unbind(1)
        ball = torch.stack([down.sin() * around.cos(), down.cos(), down.sin() * around.sin()], 1)
        verts.append(ball + torch.randn_like(ball) / (2 * side) + torch.tensor([0, 0, 3]))
    faces = [grid_faces(side, side).cuda() for side in sides]
    return Meshes([item.cuda().requires_grad_() for item in verts], faces)


def ours(meshes, normals, alpha, upstream):
    snapped = torch.cat(snap_meshes(meshes, normals, alpha).verts_list())
    return snapped, *torch.autograd.grad(snapped, [normals, alpha, *meshes.verts_list()], upstream)


@torch.no_grad()
def by_sparse_cg(verts, faces, normals, alpha, upstream):
    """One assembly of the packed batch serves both passes. Hidden faces are left out."""
    used = normals.any(1).nonzero()[:, 0]
    ends = torch.stack([faces[used], faces[used].roll(-1, 1)], 2)
    ends, order = ends.sort(2)
    columns = 3 * ends[..., None] + torch.arange(3, device=ends.device)
    entries = (1 - 2 * order[..., None]) * normals[used, None, None].double()
    starts = 6 * torch.arange(3 * len(used) + 1, device=ends.device)
    parts = starts.int(), columns.flatten().int(), entries.flatten()
    edges = torch.sparse_csr_tensor(*parts, (3 * len(used), verts.numel()))
    stiffness, weight = edges.t().to_sparse_csr() @ edges, float(alpha)

    def solve(points):
        # A residual below this bounds each vertex's error, as ours does.
        goal = float(TOLERANCE * (points.amax(0) - points.amin(0)).max()) ** 2
        solution = points.flatten().double()
        residual = -weight * (stiffness @ solution)
        direction, energy = residual.clone(), residual @ residual
        while energy > goal:
            for _ in range(4):  # Each look at the energy waits for the GPU.
                image = torch.addmv(direction, stiffness, direction, alpha=weight)
                step = energy / (direction @ image)
                solution.addcmul_(step, direction)
                residual.addcmul_(step, image, value=-1)
                before, energy = energy, residual @ residual
                direction = residual.addcmul(energy / before, direction)
        return solution

    snapped, adjoint = solve(verts), solve(upstream)
    rises, lifts = (edges @ snapped).view(-1, 3), (edges @ adjoint).view(-1, 3)
    to_normals = torch.zeros_like(normals)
    to_normals[used] = (
        -weight
        * sum(
            ((weights - weights.roll(1, 1))[..., None] * points.view(-1, 3)[faces[used]]).sum(1)
            for points, weights in ((adjoint, rises), (snapped, lifts))
        ).float()
    )
    return snapped.view(-1, 3), to_normals, -(rises * lifts).sum(), adjoint.view(-1, 3)


def agree(found, expected):
    found, expected = ([*each[:3], torch.cat(each[3:])] for each in (found, expected))
    for one, other in zip(found, expected, strict=True):
        assert (one - other).abs().max() <= 1e-3 * other.abs().max()


def scene(sides):
    """Meshes, a normal map that faces them, and its camera."""
    noise = 0.3 * torch.randn(len(sides), 3, 256, 256)
    normal_map = normalize(noise + torch.tensor([0, 0, -1.0])[:, None, None], dim=1)
    return rough_balls(sides), normal_map.cuda(), Camera.from_fov(45, (256, 256)).to("cuda")


def snap(work, sides, alpha, hidden=True):
    meshes, normal_map, camera = scene(sides)
    normals = pool_face_normals(meshes, normal_map, camera).detach()
    if not hidden:
        normals = normalize(normals + 0.3 * torch.randn_like(normals), dim=1)
    verts, faces = torch.cat(meshes.verts_list()).detach(), meshes.faces_packed()
    inputs = (
        normals.requires_grad_(),
        verts.new_tensor(alpha).requires_grad_(),
        torch.randn_like(verts),
    )
    compare(
        f"snap {work}, {normals.any(1).float().mean():.0%} of faces seen, α = {alpha:g}",
        partial(ours, meshes, *inputs),
        {"`torch.sparse` and CG": partial(by_sparse_cg, verts, faces, *inputs)},
        agree,
    )


def whole_layer(work, sides):
    (meshes, normal_map, camera), layer = scene(sides), SurfaceSnapping().cuda()
    leaves = [normal_map.requires_grad_(), layer.log_alpha, *meshes.verts_list()]

    def step():
        snapped = torch.cat(layer(meshes, normal_map, camera).verts_list())
        return snapped, *torch.autograd.grad(snapped.square().sum(), leaves)

    compare(f"`SurfaceSnapping`, {work} at 256²", step, {}, agree)


if __name__ == "__main__" and torch.cuda.is_available():
    os.environ["GEOMRECON_TRITON"] = "1"
    assert body_name("snap", torch.device("cuda")) == "triton"
    for reduce in ("max", "alpha"):
        project(128, 32, 128, 64, reduce, compiled=True)
    project(1, 8, 16, 16, "max")
    project(8, 128, 512, 256, "max")
    usual = "64 meshes of 2,025 to 10,000 vertices", torch.linspace(45, 100, 64).int().tolist()
    snap(*usual, 1.0)
    snap(*usual, 1.0, hidden=False)
    snap(*usual, 100.0)
    snap("49 vertices", [7], 1.0)
    snap("one mesh of 490,000 vertices and 63 of 100", [700] + [10] * 63, 1.0, hidden=False)
    whole_layer(*usual)
