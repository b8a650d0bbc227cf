"""Scores `refine_meshes` and `fit_pose` on real furniture, and draws some of it.

GEOMRECON_FURNITURE=/usr/share/sweethome3d/furniture python -m tests.fitting.quality
"""

import argparse
import os

import torch

from geomrecon import (
    Pose,
    SurfaceSnapping,
    fit_pose,
    metrics,
    project_voxels,
    refine_meshes,
    viz,
    voxelize,
)
from tests import rough

VIEWS = 3


def with_spoiled_cues(meshes, normal_map, camera, mask):
    normal_map, mask = rough.spoiled(normal_map, mask)
    return refine_meshes(meshes, normal_map, camera, mask)


METHODS = {
    "rough mesh": lambda meshes, *_: meshes,
    "`SurfaceSnapping`, α = 1": SurfaceSnapping(learnable=False),
    "`refine_meshes`": refine_meshes,
    "with `subdivide=False`": lambda *cues: refine_meshes(*cues, subdivide=False),
    "with normals alone": lambda *cues: refine_meshes(*cues[:3]),
    "with the mask alone": lambda meshes, _, *rest: refine_meshes(meshes, None, *rest),
    "with spoiled cues": with_spoiled_cues,
}


def results(method, cases):
    return [METHODS[method](c.rough, c.normal_map, c.camera, c.mask) for c in cases]


def print_refinement(cases):
    print("| | normal error | silhouette IoU | F1@0.3 |", " | ".join(rough.OFFSETS), "|")
    print("| --- |" + " ---: |" * 6)
    for method in METHODS:
        scores = torch.tensor(list(map(rough.score, results(method, cases), cases)))
        error, f1, iou = scores.mean(0)
        by_kind = (
            scores[[case.kind == kind for case in cases], 1].mean() for kind in rough.OFFSETS
        )
        shares = " | ".join(f"{share:.2f}" for share in (iou, f1, *by_kind))
        print(f"| {method} | {error:.1f}° | {shares} |", flush=True)


def print_stability(cases):
    """How far the true meshes move under their own normal maps and masks."""
    distances = []
    for case in cases:
        verts = case.truth.verts_packed()
        refined = refine_meshes(case.truth, case.normal_map, case.camera, case.mask)
        distances.append((refined.verts_packed()[: len(verts)] - verts).norm(dim=1).max())
    print(f"\nA true mesh of size 1 moves by at most {max(distances):.1e}.")


def print_pose_fitting(cases):
    rows = []
    for case in cases:
        grid, truth = voxelize(case.truth, 32), Pose.identity()
        mask = project_voxels(grid, truth, case.camera) > 0.5
        fitted = fit_pose(grid, rough.off_poses(1), case.camera, mask)
        iou = metrics.silhouette_iou(project_voxels(grid, fitted, case.camera), mask)
        rows.append(torch.cat([iou, metrics.rotation_error(fitted.rotation, truth.rotation)]))
    iou, angle = torch.stack(rows).T
    print(f"\n`fit_pose`: {(iou >= 0.9).sum()} reach an IoU of 0.9; the least is {iou.min():.3f}.")
    print(f"{(angle < 5).sum()} end within 5° of the truth; the median is {angle.median():.2f}°.")


def draw(cases):
    columns = {
        name.strip("`").replace("`, α = 1", ""): results(name, cases) for name in list(METHODS)[:3]
    }
    columns["truth"] = [case.truth for case in cases]
    rows = [
        viz.grid(
            {name: viz.draw_meshes(each[row], case.camera) for name, each in columns.items()},
            columns=4,
        )
        for row, case in enumerate(cases)
    ]
    return viz.grid(rows, columns=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--picture", help="draw three of the cases in this file")
    arguments = parser.parse_args()
    furniture = rough.furniture(os.environ["GEOMRECON_FURNITURE"], arguments.split)
    chosen = list(rough.cases(furniture, VIEWS))
    print(f"{len(furniture)} models, {len(chosen)} cases.\n")
    print_refinement(chosen)
    print_stability(chosen)
    print_pose_fitting(chosen)
    if arguments.picture:
        viz.save_image(arguments.picture, draw(chosen[3 :: len(chosen) // 3 + 10]))
