"""How near the three core kernels come to this machine's limits.

Each counts only the arithmetic and the memory traffic that its result needs.
"""

from functools import partial

import numpy as np
import scipy.sparse.linalg
import torch

import geomrecon as gr
from tests.benchmarks.bench_snapping import TOLERANCE, terrain
from tests.benchmarks.harness import median_seconds
from tests.references import edge_operator, snapping_system
from tests.shapes import as_meshes, bumpy_sphere


def seconds(function):
    return median_seconds([function])[0]


def most_operations(dtype):
    square = torch.rand(1536, 1536, dtype=dtype)
    return 2 * len(square) ** 3 / seconds(lambda: square @ square)


def most_bytes():
    source, target = torch.ones(2, 1 << 26)
    return 2 * source.nbytes / seconds(lambda: target.copy_(source))


def projector():
    """Every ray crosses a whole grid, in steps of half a cell."""
    batch, side, pixels = 16, 64, 128
    voxels = torch.rand(batch, side, side, side)
    K = torch.tensor([[[pixels, 0, pixels / 2], [0, pixels, pixels / 2], [0, 0, 1]]])
    scene = gr.Pose(torch.eye(1, 4), torch.eye(3)[2:]), gr.Camera(K, (pixels,) * 2, None, True)
    # A sample's place, its three fractions, seven interpolations of three operations, and the sum.
    operations = batch * pixels**2 * 2 * side * (6 + 3 + 21 + 1)
    run = partial(gr.project_voxels, voxels, *scene, reduce="alpha")
    work = f"project {batch} × {side}³ to {pixels}², alpha"
    return work, run, operations, torch.float32, voxels.nbytes + 4 * batch * pixels**2


def solver():
    """One mesh for each thread, too large for the caches."""
    (verts, faces, normals), batch = terrain(500), torch.get_num_threads()
    system = snapping_system(edge_operator(faces.numpy(), normals.numpy(), len(verts))[0], 1.0)
    points, steps = verts.numpy().astype(np.float64).ravel(), []
    scipy.sparse.linalg.cg(system, points, points, rtol=0, atol=TOLERANCE, callback=steps.append)
    # In each iteration: a face's three dot products and updates, and five passes over coordinates.
    operations = batch * len(steps) * (39 * len(faces) + 30 * len(verts))
    # A face's corners and normal are read, and four vectors of doubles are read and written.
    traffic = batch * len(steps) * (24 * len(faces) + 4 * 2 * 24 * len(verts))
    run = partial(gr.snap_meshes, as_meshes(*[(verts, faces)] * batch), normals.repeat(batch, 1))
    work = f"snap {batch} × {len(verts):,} vertices, {len(steps)} iterations"
    return work, run, operations, torch.float64, traffic


def rasterizer():
    meshes, pixels = as_meshes(bumpy_sphere(4, 0, torch.float32, 3)), 1024
    run = partial(gr.rasterize, meshes, gr.Camera.from_fov(40, (pixels, pixels)))
    raster = run()
    # Two faces cover a pixel, each with three edge tests and a depth.
    operations = 2 * 16 * int(raster.mask.sum())
    traffic = sum(image.nbytes for image in raster)
    return f"rasterize 5,120 faces at {pixels}²", run, operations, torch.float64, traffic


if __name__ == "__main__":
    torch.manual_seed(0)
    peaks, bandwidth = {t: most_operations(t) for t in (torch.float32, torch.float64)}, most_bytes()
    print("\n| forward pass | ms | GFLOP/s | of a matrix product's | GB/s | of a copy's |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for work, run, operations, dtype, traffic in (projector(), solver(), rasterizer()):
        taken = seconds(run)
        rates = (operations / taken, peaks[dtype]), (traffic / taken, bandwidth)
        cells = " | ".join(f"{rate / 1e9:.1f} | {rate / most:.0%}" for rate, most in rates)
        print(f"| {work} | {taken * 1e3:,.1f} | {cells} |", flush=True)
