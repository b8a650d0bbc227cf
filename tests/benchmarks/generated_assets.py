"""Runs `snap` and `refine` on two outputs of image-to-3D generators, and writes outputs/assets/.

GEOMRECON_TEST_DATA=... python -m tests.benchmarks.generated_assets

The assets come without a camera or a true shape, so the target is a bent copy of each.
"""

import contextlib
import os
from pathlib import Path

import trimesh

from geomrecon import Camera, io, metrics, rasterize, viz
from geomrecon.cli import main
from tests.asset_views import VIEW, VIEWPOINTS, bend_mesh, count_boundary_edges, write_view


def print_scores(name, input_path):
    eye, up = VIEWPOINTS[name]
    camera = Camera.from_fov(35, (384, 384)).look_at(eye, up=up)
    target, images = write_view(bend_mesh(io.load_mesh(input_path), 0.02), camera), {}
    for command in ("input", "snap", "refine"):
        path = input_path if command == "input" else f"{name}_{command}.glb"
        if command != "input":
            with contextlib.redirect_stdout(None):
                assert main([command, str(input_path), *VIEW, "--mask=mask.png", "-o", path]) == 0
        raster = rasterize(mesh := io.load_mesh(path), camera)
        error = metrics.normal_map_error(raster.normals, target.normals).item()
        iou = metrics.silhouette_iou(raster.mask, target.mask).item()
        edge_count = count_boundary_edges(trimesh.load_mesh(path, process=False))
        print(f"| {name} | {command} | {error:.1f}° | {iou:.2f} | {edge_count} |", flush=True)
        images[command] = viz.draw_meshes(mesh, camera)
    viz.save_image(f"{name}.png", viz.grid(images, columns=3))


if __name__ == "__main__":
    data_directory = Path(os.environ["GEOMRECON_TEST_DATA"], "image_to_3d").resolve()
    (output_directory := Path("outputs/assets")).mkdir(parents=True, exist_ok=True)
    print("| asset | after | normal error | silhouette IoU | boundary edges |")
    print("| --- | --- | ---: | ---: | ---: |")
    with contextlib.chdir(output_directory):
        for name in VIEWPOINTS:
            print_scores(name, data_directory / name / "mesh.glb")
