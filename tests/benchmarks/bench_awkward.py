"""Inputs that are hard on a solver, a tree or a batch, and what a second thread gains."""

from functools import partial

import torch

import geomrecon as gr
from tests.benchmarks import bench_projection, bench_rasterization
from tests.benchmarks.bench_snapping import SOLVERS, against, terrain
from tests.benchmarks.harness import compare
from tests.benchmarks.survey.cases import close
from tests.benchmarks.survey.scores import chamfer_race
from tests.shapes import as_meshes, bumpy_sphere, noisy_normals

FLOAT = torch.float32


def solves():
    verts, faces, normals = terrain(70)
    against("snap 4,900 vertices, α = 1,000", SOLVERS, verts, faces, normals, 1e3)
    thin = verts * torch.tensor([1, 1e-3, 1])
    against(
        "snap them, in triangles 1,000 times as long as wide", SOLVERS, thin, faces, normals, 1.0
    )
    rim = torch.arange(1, 5001)
    fan = torch.stack([torch.zeros_like(rim), rim, rim + 1], 1)
    inputs = torch.randn(5002, 3), fan, noisy_normals(len(fan), FLOAT, hidden=0)
    against("snap a fan around a vertex with 5,000 neighbours", SOLVERS, *inputs, 1.0)


def chamfers():
    cloud = torch.rand(1, 10_000, 3)
    ball = torch.nn.functional.normalize(torch.randn(1, 10_000, 3), dim=2)
    for work, pair in {
        "copies of ten points": (cloud, torch.rand(1, 10, 3).repeat(1, 1000, 1)),
        "sets 1,000 sizes apart": (cloud, torch.rand(1, 10_000, 3) + 1000),
        "a small ball in a large one": (0.1 * ball.flip(2), ball),
        "32 × 256 points": torch.rand(2, 32, 256, 3),
    }.items():
        ours, others, _ = chamfer_race(*pair)
        trees = {name: others[name] for name in ("pykdtree", "SciPy")}
        compare(f"chamfer loss, {work}", ours, trees, lambda a, b: close(a[0], b[0]))


def uneven_batch():
    """Against the same meshes in two batches, each of one size."""
    huge, small = [bumpy_sphere(6, 0.002, FLOAT, 3)], [bumpy_sphere(0, 0.02, FLOAT, 3)] * 63
    camera, layer = gr.Camera.from_fov(45, (64, 64)), gr.SurfaceSnapping()
    normal_map = gr.rasterize(as_meshes(*small[:1]), camera).normals

    def snap(*batches):
        return [v for each in batches for v in layer(each, normal_map, camera).verts_list()]

    compare(
        "`SurfaceSnapping`, 40,962 vertices beside 63 meshes of 12",
        partial(snap, as_meshes(*huge, *small)),
        {"ours, in two calls": partial(snap, as_meshes(*huge), as_meshes(*small))},
        close,
    )


def threads():
    def on_one_thread(function):
        count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return function()
        finally:
            torch.set_num_threads(count)

    meshes = as_meshes(*[bumpy_sphere(4, 0.01, FLOAT, 3)] * 16)
    normals, camera = noisy_normals(16 * 5120, FLOAT), gr.Camera.from_fov(45, (256, 256))
    scene = bench_projection.scene(16, 32, 128)
    for work, function in {
        "project 16 × 32³ to 128²": partial(bench_projection.step, gr.project_voxels, *scene),
        "snap 16 × 2,562 vertices": partial(gr.snap_meshes, meshes, normals),
        "rasterize them at 256²": partial(gr.rasterize, meshes, camera),
    }.items():
        compare(work, function, {"ours, on one thread": partial(on_one_thread, function)}, close)


if __name__ == "__main__":
    torch.manual_seed(0)
    solves()
    chamfers()
    uneven_batch()
    triangle = torch.tensor([[-9.0, -9, 2], [20, -9, 3], [-9, 20, 4]]), torch.tensor([[0, 1, 2]])
    camera = gr.Camera.from_fov(40, (1024, 1024))
    bench_rasterization.against_pytorch3d("one face that fills the image", *triangle, camera)
    threads()
