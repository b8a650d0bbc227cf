"""The Triton bodies against the portable ones: on a GPU, or else in Triton's interpreter."""

import math
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from geomrecon import Camera, Pose, project_voxels, snap_meshes, snap_vertices
from geomrecon._kernels import registry
from tests.isolated import run_python
from tests.references import direct_snap
from tests.shapes import as_meshes, bumpy_sphere, noisy_normals, random_camera, random_pose

pytest.importorskip("triton")
# The interpreter computes masked lanes too, with NumPy.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def use_body(monkeypatch):
    def use(name):
        def select_backend(family, _):
            return name if family in registry._TRITON_FAMILIES else "portable"

        monkeypatch.setattr(registry, "body_name", select_backend)

    use("triton")
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        yield use


def assert_bodies_agree(use_body, function, inputs, **tolerances):
    results = []
    for name in ("triton", "portable"):
        use_body(name)
        leaves = [x.clone().requires_grad_() for x in inputs]
        output = function(*leaves)
        upstream = torch.arange(output.numel()).view_as(output).sin().to(output)
        results.append([output, *torch.autograd.grad(output, leaves, upstream)])
    assert results[1][0].nan_to_num().count_nonzero() > 5
    assert_close(*results, equal_nan=True, **tolerances)


@pytest.mark.parametrize("reduce", ["max", "alpha"])
@pytest.mark.parametrize(
    ("orthographic", "grids", "distance", "sampling"),
    [(False, 2, 2.5, {"depth_range": (1, 4), "num_samples": 9}), (True, 1, 0.2, {})],
)
def test_the_projector(use_body, reduce, orthographic, grids, distance, sampling):
    pose, camera = random_pose(2, distance=distance), random_camera(2, (5, 9), orthographic)
    voxels = torch.randn(grids, 2, 1, 3).double() / 4
    voxels[1:, 0, 0, 0] = math.nan

    def project(voxels, rotation, translation, scale, K):
        view = Camera(K, camera.image_size, None, orthographic)
        placed = Pose(rotation, translation, scale)
        return project_voxels(voxels, placed, view, reduce=reduce, **sampling)

    assert_bodies_agree(use_body, project, [voxels, *vars(pose).values(), camera.K])


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 2e-5), (torch.float64, 1e-10)])
def test_the_solver(use_body, dtype, error):
    (small, small_faces), (large, large_faces) = (bumpy_sphere(n, dtype=dtype) for n in (0, 3))
    normals = noisy_normals(40 + len(large_faces), dtype, hidden=0.6)
    normals[-1, 0] = math.nan

    def snap(small, large, normals, alpha):
        parts = (small, small_faces[:0]), (small, small_faces), (large, large_faces)
        return snap_meshes(
            as_meshes(*parts, (small + 1, small_faces)), normals, alpha
        ).verts_packed()

    inputs = small, large, normals, torch.tensor([1, 0, 0.05, 1], dtype=dtype)
    assert_bodies_agree(use_body, snap, inputs, atol=error, rtol=error)


def test_the_solver_leaves_float32_when_that_overflows():
    verts, faces = torch.rand(3, 3), torch.tensor([[0, 1, 2]])
    normals = torch.tensor([[0, 0, 1e20]])
    expected = direct_snap(verts, faces, normals.double() / 1e20, 1.0).float()
    assert_close(snap_vertices(verts, faces, normals, 1e-40), expected, atol=1e-5, rtol=0)


def test_the_solver_reports_each_failure():
    verts, faces = bumpy_sphere(0)
    normals = noisy_normals(20)
    with pytest.raises(ValueError, match="faces must index"):
        snap_vertices(verts, faces + 1, normals)
    with pytest.raises(ValueError, match="must not be negative"):
        snap_vertices(verts, faces, normals, -1.0)
    with pytest.raises(RuntimeError, match="did not converge"):
        snap_vertices(verts, faces, normals, 100.0, max_iterations=2)


def test_every_kernel_compiles_for_ampere_and_hopper():
    script = "from tests.kernels.ahead_of_time import compile_all; print(*compile_all(80, 90))"
    compiled = run_python(script, Path(__file__).parents[2], TRITON_INTERPRET="0").split()
    kernels = "_forward", "_backward", "_solve", "_parameter_gradients"
    assert set(compiled) == {f"{name}:sm_{arch}" for name in kernels for arch in (80, 90)}
