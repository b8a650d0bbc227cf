"""Snap a noisy mesh to the normal map of a clean one."""

import argparse
from pathlib import Path

import torch
from pytorch3d.utils import torus

from geomrecon import Camera, SurfaceSnapping, metrics, rasterize, viz

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use a smaller image")
side = 96 if parser.parse_args().quick else 256
torch.manual_seed(0)

camera = Camera.from_fov(35, (side, side)).look_at(eye=(0.0, -3.5, 3.5), up=(0, 0, 1))
# These stand for the output of a normal estimator, and of a mesh network.
seen = rasterize(torus(0.4, 1.0, 64, 128), camera)
clean = torus(0.4, 1.0, 24, 48)
rough = clean.offset_verts(0.025 * torch.randn_like(clean.verts_packed()))

pictures = {"normal map": viz.draw_normals(seen.normals)}
for alpha in (0, 1, 10):
    snapped = SurfaceSnapping(alpha, learnable=False)(rough, seen.normals, camera, seen.mask)
    error = metrics.normal_map_error(rasterize(snapped, camera).normals, seen.normals)
    print(f"alpha {alpha:>2}: {error.item():.1f} degrees from the normal map")
    pictures[f"alpha {alpha}"] = viz.draw_meshes(snapped, camera)

Path("outputs").mkdir(exist_ok=True)
viz.save_image("outputs/snap_mesh.png", viz.grid(pictures))
