"""Checks that the voxels of real furniture cast each model's own silhouette.

    GEOMRECON_FURNITURE=/usr/share/sweethome3d/furniture python -m tests.furniture

The folder holds the `.sh3f` libraries of Debian's `sweethome3d-furniture`.
"""

import argparse
import os
import sys
from pathlib import Path

import cv2
import numpy as np

from geomrecon import Camera, fit_to_cube, rasterize, viz, voxelize, voxels_to_meshes
from geomrecon.data.sweet_home import read_catalogue

LEAST_COVER, MOST_EXCESS = 0.99, 2.0
PIXELS_A_CELL = 6
EYES = [(0, 0, 3), (3, 0, 0), (0, 3, 1e-3), (2, 1, 2), (-2, 2, 1), (1, -1, -3)]


def models():
    """Every model that the catalogues list; none if GEOMRECON_FURNITURE names no folder."""
    folder = os.environ.get("GEOMRECON_FURNITURE")
    return read_catalogue(folder) if folder and Path(folder).is_dir() else []


def in_cube(model):
    return fit_to_cube(model.load())[0]


def compare_silhouettes(mesh, voxels):
    """The least share of the mesh's silhouette that the voxels cover in any of six views, and the
    farthest that they reach beyond it, in cells."""
    zoom = PIXELS_A_CELL * voxels.shape[1]
    side = int(1.8 * zoom)
    K = voxels.new_tensor([[[zoom, 0, side / 2], [0, zoom, side / 2], [0, 0, 1]]])
    cameras = Camera(K, (side, side), orthographic=True).look_at(EYES)
    own, cast = (rasterize(part, cameras).mask.numpy() for part in (mesh, voxels_to_meshes(voxels)))
    pixels = cameras.project(mesh.verts_packed()[None]).floor().int()[:, mesh.faces_packed()]
    cover, excess = 1.0, 0.0
    for view, corners in enumerate(pixels.numpy()):
        if own[view].any():
            cover = min(cover, cast[view][own[view]].mean())
        # Wires, and sheets seen edge on, fall between pixel centres, so draw the edges as well.
        outside = cv2.polylines(np.uint8(~own[view]), corners, True, 0)
        distance = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        excess = max(excess, distance[cast[view]].max(initial=0) / PIXELS_A_CELL)
    return float(cover), float(excess)


def allowance_used(cover, excess):
    """At most 1 for a model that passes."""
    return max((1 - cover) / (1 - LEAST_COVER), excess / MOST_EXCESS)


def draw(chosen, resolution):
    pictures = {}
    for rank, model in enumerate(chosen, 1):
        mesh = in_cube(model)
        cubes = voxels_to_meshes(voxelize(mesh, resolution))
        camera = viz.auto_camera(cubes, (256, 256))
        pair = [viz.draw_meshes(part, camera) for part in (mesh, cubes)]
        pictures[f"{rank}. {model.name}"] = viz.grid(pair)
    return viz.grid(pictures, columns=3)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--resolution", type=int, default=32)
    parser.add_argument("--every", type=int, default=1, help="check one model in this many")
    parser.add_argument("--picture", type=Path, help="draw the worst ten in this PNG file")
    arguments = parser.parse_args()
    chosen = models()[:: arguments.every]
    if not chosen:
        parser.error("no models: GEOMRECON_FURNITURE must name a folder of .sh3f files")

    scores = {}
    for model in chosen:
        mesh = in_cube(model)
        scores[model] = compare_silhouettes(mesh, voxelize(mesh, arguments.resolution))
    worst = sorted(chosen, key=lambda model: allowance_used(*scores[model]), reverse=True)[:10]
    print("| worst models | cover | excess (cells) |\n| --- | ---: | ---: |")
    for model in worst:
        print(f"| {model.member} | {scores[model][0]:.2%} | {scores[model][1]:.2f} |")
    passes = sum(allowance_used(*scores[model]) <= 1 for model in chosen)
    least = min(cover for cover, _ in scores.values())
    print(f"\n{passes} of {len(chosen)} models pass. The least cover is {least:.2%}.")
    if arguments.picture:
        viz.save_image(arguments.picture, draw(worst, arguments.resolution))
    sys.exit(passes < len(chosen))


if __name__ == "__main__":
    main()
