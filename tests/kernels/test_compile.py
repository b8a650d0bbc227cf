"""The kernels as PyTorch ops: `opcheck`, `torch.compile` and forward mode."""

import shutil

import pytest
import torch
import torch._functorch.config
from torch.testing import assert_close

from geomrecon import (
    Camera,
    Pose,
    SurfaceSnapping,
    VoxelProjector,
    pool_face_normals,
    project_voxels,
    rasterize,
    snap_vertices,
    soft_silhouette,
)
from geomrecon._kernels.registry import kernel
from geomrecon.geometry.meshes import pack
from geomrecon.ops.rasterization import view_matrices
from tests.shapes import as_meshes, bumpy_sphere, noisy_normals, random_camera, random_pose

ops = torch.ops.geomrecon
# Inductor needs a C++ compiler, and is slow to start.
BEST_BACKEND = "inductor" if shutil.which("g++") else "aot_eager"


@pytest.mark.parametrize("integrate", [False, True])
def test_opcheck_of_the_projector(body, integrate):
    voxels, rays = torch.rand(2, 3, 4, 5), torch.randn(2, 3, 4).double() / 3
    sampling = (False, integrate, 0.0, 0.0, 0)
    values, winners = ops.march_rays(voxels, rays, 6, 7, *sampling)
    torch.library.opcheck(
        ops.march_rays_backward, (values, winners, voxels, rays, True, True, *sampling)
    )
    torch.library.opcheck(
        ops.march_rays, (voxels.requires_grad_(), rays.requires_grad_(), 6, 7, *sampling)
    )


def test_opcheck_of_the_solver(body):
    verts, *topology = pack(as_meshes(bumpy_sphere(0), bumpy_sphere(1)))
    inputs = verts, noisy_normals(100), torch.tensor([1.0, 2.0])
    torch.library.opcheck(ops.snap_solve_backward, (verts * 2, *inputs, *topology, 1e-12, 500))
    torch.library.opcheck(
        ops.snap_solve, (*(x.requires_grad_() for x in inputs), *topology, 1e-12, 500)
    )


def test_opcheck_of_the_rasterizer_and_pooling(body):
    packed = pack(as_meshes(bumpy_sphere(0, distance=3)))
    arguments = (*packed, *view_matrices(random_camera(2), 2), 13, 18, False, True)
    torch.library.opcheck(ops.find_faces, arguments)
    index, _, normals, _ = ops.find_faces(*arguments)
    torch.library.opcheck(
        ops.sum_over_faces, (normals.requires_grad_(), index, index > 3, None, 20)
    )
    torch.library.opcheck(
        ops.spread_to_pixels, (torch.rand(20, 3, requires_grad=True), index, None, None)
    )


@pytest.fixture(autouse=True)
def trace_backward_passes_afresh():
    """PyTorch's cache on disk does not notice an edit to an op's gradient."""
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def assert_compiles(function, make_inputs, sizes, backend, fullgraph=True):
    """One graph that gives the eager values and gradients, also once shapes become dynamic."""
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=fullgraph, backend=backend)
    for size in sizes:
        inputs = make_inputs(size)
        leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        with torch.autocast("cpu"):
            found = compiled(*inputs)
        expected = function(*inputs)
        assert_close(found, expected, atol=1e-4, rtol=1e-4)
        gradients = [torch.autograd.grad(x.square().sum(), leaves) for x in (found, expected)]
        assert_close(*gradients, atol=1e-3, rtol=1e-3)
    return compiled


@pytest.mark.parametrize(
    ("options", "batches", "backend"),
    [
        ({"reduce": "alpha"}, (2,), BEST_BACKEND),
        ({"depth_range": (1.0, 4.0), "num_samples": 16}, (2, 3), "aot_eager"),
    ],
)
def test_the_projector_compiles_whole(options, batches, backend):
    projector = VoxelProjector(**options)

    def project(voxels, rotation, translation, scale, K):
        return projector(voxels, Pose(rotation, translation, scale), Camera(K, (13, 18)))

    def make_inputs(batch):
        pose, camera = random_pose(batch, torch.float32), random_camera(dtype=torch.float32)
        return torch.rand(batch, 4, 5, batch + 4) / 4, *vars(pose).values(), camera.K

    assert_compiles(project, make_inputs, batches, backend)


def test_snapping_compiles_whole_and_still_checks_indices():
    def make_inputs(level):
        verts, faces = bumpy_sphere(level, dtype=torch.float32)
        return verts, faces, noisy_normals(len(faces), torch.float32), torch.tensor(2.0)

    compiled = assert_compiles(snap_vertices, make_inputs, (0, 1), BEST_BACKEND)
    verts, faces, *rest = make_inputs(1)
    with pytest.raises(ValueError, match="faces must index"):
        compiled(verts, faces + 1, *rest)
    assert_close(compiled(verts, faces, rest[0], 0.5), snap_vertices(verts, faces, rest[0], 0.5))


@pytest.mark.parametrize("num_meshes", [1, 2])
def test_the_rasterizer_and_its_gradient_compile_by_default(num_meshes, recwarn):
    verts, faces = bumpy_sphere(0, distance=3)
    with_a_flat_face = verts, torch.cat([faces, faces[:1, [0, 0, 1]]])
    verts, *topology = pack(as_meshes(*[with_a_flat_face] * num_meshes))

    def shade(verts, K):
        matrices = view_matrices(Camera(K, (13, 18)), 2)
        _, depth, normals, _ = ops.find_faces(verts, *topology, *matrices, 13, 18, False, True)
        return depth + normals.sum(1)

    # Only `fullgraph` allows shapes that depend on values. Without it they warn and run eagerly.
    assert_compiles(shade, lambda _: (verts, random_camera(2).K), [None], "aot_eager", False)
    assert not [warning for warning in recwarn if "find_faces" in str(warning.message)]


@pytest.mark.parametrize(
    ("dtype", "size", "backend"),
    [(torch.bool, (7, 9), BEST_BACKEND), (torch.float32, (13, 18), "aot_eager")],
)
def test_surface_snapping_compiles_with_masks(dtype, size, backend):
    verts, faces = bumpy_sphere(1, distance=3, dtype=torch.float32)
    camera, masks = random_camera(dtype=torch.float32), (torch.rand(1, *size) > 0.3).to(dtype)
    layer = SurfaceSnapping()

    def snap(verts, normal_map):
        return layer(as_meshes((verts, faces)), normal_map, camera, masks).verts_list()[0]

    inputs = verts, torch.randn(1, 3, *camera.image_size)
    assert_compiles(snap, lambda _: inputs, [None], backend, fullgraph=False)


def test_soft_silhouette_compiles_with_the_eager_gradient():
    verts, faces = bumpy_sphere(0, distance=3)
    camera = random_camera()

    def render(verts):
        return soft_silhouette(as_meshes((verts, faces)), camera, 0.5)

    assert_compiles(render, lambda _: (verts,), [None], "aot_eager", fullgraph=False)


def test_the_compiler_stays_out_of_a_kernel_that_runs_eagerly():
    @kernel
    def tell_if_traced(values: torch.Tensor) -> torch.Tensor:
        return values + torch.compiler.is_compiling()

    # Like a frame that the compiler has given up on: it still traces what the frame calls.
    @torch.compiler.disable(recursive=False)
    def eager(values):
        return tell_if_traced(values)

    assert torch.compile(lambda values: eager(values), backend="eager")(torch.zeros(1)) == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, meshes, camera: project_voxels(x, random_pose(1), camera),
        lambda x, meshes, camera: pool_face_normals(meshes, x, camera),
        lambda x, meshes, camera: rasterize(meshes, Camera(camera.K + 0 * x[0, :1], (4, 4))).depth,
        lambda x, meshes, camera: snap_vertices(x[0, 0], torch.tensor([[0, 1, 2]]), x[0, 1, :1]),
    ],
    ids=["project", "pool", "rasterize", "snap"],
)
def test_forward_mode_raises_rather_than_giving_zero(function):
    values, meshes = torch.rand(1, 3, 3, 3), as_meshes(bumpy_sphere(0, distance=3))
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: function(x, meshes, random_camera()), (values,), (values,))
