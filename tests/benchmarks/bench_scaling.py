"""Each kernel's time and memory against the size of its input. It draws outputs/scaling.png."""

from functools import partial
from pathlib import Path

import torch
from matplotlib.figure import Figure

import geomrecon as gr
from geomrecon import losses, metrics, ops
from tests.benchmarks import bench_projection, bench_snapping
from tests.benchmarks.harness import median_seconds, peak_megabytes
from tests.benchmarks.survey.cases import view, with_gradient
from tests.shapes import as_meshes, bumpy_sphere

SIZES = (10**3, 10**4, 10**5, 10**6)


def sheet(faces):
    verts, faces, _ = bench_snapping.terrain(round((faces / 2) ** 0.5) + 1)
    return as_meshes((0.9 * verts - torch.tensor([0.45, 0.45, 0]), faces))


def ball():
    verts, faces = bumpy_sphere(3, 0, torch.float32)
    return as_meshes((0.45 * verts, faces))


def square(pixels):
    return view(round(pixels**0.5))


def project(pixels):
    scene = bench_projection.scene(1, 32, round(pixels**0.5))
    return partial(bench_projection.step, gr.project_voxels, *scene)


def snap(faces):
    verts, faces, normals = bench_snapping.terrain(round((faces / 2) ** 0.5) + 1)
    return partial(bench_snapping.ours, verts, faces, normals, 1.0, torch.randn_like(verts))


def pool(pixels):
    camera = square(pixels)
    return partial(gr.pool_face_normals, ball(), torch.rand(1, 3, *camera.image_size), camera)


KERNELS = {
    "project_voxels, pixels": project,
    "snap_vertices, faces": snap,
    "rasterize, faces": lambda n: partial(gr.rasterize, sheet(n), view(128)),
    "rasterize, pixels": lambda n: partial(gr.rasterize, ball(), square(n)),
    "pool_face_normals, pixels": pool,
    "soft_silhouette, pixels": lambda n: partial(gr.soft_silhouette, ball(), square(n)),
    "chamfer_loss, points": lambda n: with_gradient(losses.chamfer_loss, *torch.rand(2, 1, n, 3)),
    "sample_surface, points": lambda n: partial(gr.sample_surface, ball(), n),
    "voxelize, cells": lambda n: partial(gr.voxelize, ball(), round(n ** (1 / 3))),
    "voxel_iou, cells": lambda n: partial(metrics.voxel_iou, *torch.rand(2, 1, 10, 100, n // 1000)),
    "edge_loss, faces": lambda n: partial(losses.edge_loss, sheet(n)),
    "sample_at_vertices, faces": lambda n: partial(
        ops.sample_at_vertices, torch.rand(1, 32, 14, 14), sheet(n)
    ),
}


def draw(axes, name, milliseconds, megabytes):
    axes.loglog(SIZES, milliseconds, "o-", label="time (ms)")
    shown = [(size, used) for size, used in zip(SIZES, megabytes, strict=True) if used > 0.1]
    axes.loglog([size for size, _ in shown], [used for _, used in shown], "s-", label="memory (MB)")
    linear = [milliseconds[-1] * size / SIZES[-1] for size in SIZES[1:]]
    axes.loglog(SIZES[1:], linear, ":", color="grey", label="linear")
    axes.set_title(name, fontsize=10)


if __name__ == "__main__":
    torch.manual_seed(0)
    figure = Figure((10, 7), layout="constrained")
    panels = figure.subplots(3, 4, sharex=True).flat
    print("\n| from 10⁵ to 10⁶ | time grows by | memory grows by |\n| --- | ---: | ---: |")
    for axes, (name, make) in zip(panels, KERNELS.items(), strict=True):
        runs = [make(size) for size in SIZES]
        times = [1e3 * median_seconds([run], 0.05)[0] for run in runs]
        memory = [peak_megabytes(run) for run in runs]
        draw(axes, name, times, memory)
        growth = f"{memory[-1] / memory[-2]:.1f}×" if memory[-2] > 0.1 else ""
        print(f"| {name} | {times[-1] / times[-2]:.1f}× | {growth} |", flush=True)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    Path("outputs").mkdir(exist_ok=True)
    figure.savefig("outputs/scaling.png")
