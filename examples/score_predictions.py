"""Score a folder of predictions by Mesh R-CNN's protocol, and by Factored3D's voxel IoU."""

import argparse
from pathlib import Path

import torch
from pytorch3d.utils import torus

from geomrecon import io, metrics, voxelize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="score fewer files")
count = 3 if parser.parse_args().quick else 8
torch.manual_seed(0)

# These stand for your files: rings, and predictions that get ever thinner.
predictions, targets = Path("outputs/scores/predictions"), Path("outputs/scores/targets")
for folder in (predictions, targets):
    folder.mkdir(parents=True, exist_ok=True)
for number in range(count):
    io.save_mesh(targets / f"ring{number}.obj", torus(0.15, 0.33, 24, 48))
    io.save_mesh(predictions / f"ring{number}.obj", torus(0.145 - 0.01 * number, 0.33, 12, 24))

surfaces, volumes = metrics.MeshScores(), metrics.VoxelIoU(threshold=0.25)
print("file       chamfer  F1@0.3  voxel IoU")
for path in sorted(targets.glob("*.obj")):
    pair = io.load_mesh(predictions / path.name), io.load_mesh(path)
    grids = [voxelize(mesh, 32) for mesh in pair]  # They must lie in the cube [−0.5, 0.5]³.
    one, iou = metrics.compare_meshes(*pair), metrics.voxel_iou(*grids, threshold=0.25)
    print(f"{path.name}  {one.chamfer.item():7.3f}  {one.f1[0, 1]:6.1%}  {iou.item():9.3f}")
    surfaces.update(*pair)
    volumes.update(*grids)

means, iou = surfaces.compute(), volumes.compute()["mean"]
print(f"mean       {means['chamfer']:7.3f}  {means['f1@0.3']:6.1%}  {iou:9.3f}")
