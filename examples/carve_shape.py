"""Carve a shape from several silhouettes, by gradient descent on its voxels."""

import argparse
from pathlib import Path

import torch
from pytorch3d.utils import torus
from torch.nn.functional import normalize

from geomrecon import Camera, Pose, losses, metrics, project_voxels, rasterize, viz

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="carve for fewer steps")
steps = 40 if parser.parse_args().quick else 200
torch.manual_seed(0)

ring = torus(0.14, 0.33, 24, 48)
z, y, x = torch.meshgrid(*[(torch.arange(32) + 0.5) / 32 - 0.5] * 3, indexing="ij")
truth = (z.hypot(x.hypot(y) - 0.33) < 0.14)[None]
eyes = 2.5 * normalize(torch.randn(16, 3))
view = Camera.from_fov(30, (200, 200)).look_at(eye=(0.0, -1.7, 1.7), up=(0, 0, 1))

pictures = {"truth": viz.draw_meshes(ring, view)}
for count in (2, 4, 16):
    cameras = Camera.from_fov(40, (64, 64)).look_at(eyes[:count])
    masks = rasterize(ring, cameras).mask
    logits = torch.zeros(1, 32, 32, 32, requires_grad=True)  # One grid serves every camera.
    optimizer = torch.optim.Adam([logits], 0.3)
    for _ in range(steps):
        # `alpha` sends a gradient to every cell on a ray, where `max` reaches only the fullest.
        cast = project_voxels(logits.sigmoid(), Pose.identity(), cameras, reduce="alpha", density=1)
        optimizer.zero_grad()
        losses.bce_loss(cast, masks).backward()
        optimizer.step()
    carved = logits.sigmoid()
    print(f"{count:>2} views: voxel IoU {metrics.voxel_iou(carved, truth).item():.2f}")
    pictures[f"{count} views"] = viz.draw_voxels(carved, camera=view)

Path("outputs").mkdir(exist_ok=True)
viz.save_image("outputs/carve_shape.png", viz.grid(pictures))
