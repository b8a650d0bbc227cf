"""Recover a known shape's pose from one silhouette."""

import argparse
from pathlib import Path

import torch

from geomrecon import Camera, Pose, fit_pose, metrics, project_voxels, viz

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use a smaller image")
side = 96 if parser.parse_args().quick else 256

chair = torch.zeros(1, 16, 16, 16)  # indexed [z, y, x], with y down as the camera has it
chair[0, 3:13, 8:10, 3:13] = chair[0, 11:13, :8, 3:13] = 1
for z in (3, 11):
    for x in (3, 11):
        chair[0, z : z + 2, 10:, x : x + 2] = 1

camera = Camera.from_fov(30, (side, side))
truth = Pose(torch.tensor([[0.92, 0.18, 0.33, 0.06]]), torch.tensor([[0.0, 0.0, 2.6]]))
silhouette = project_voxels(chair, truth, camera) > 0.5

guess = Pose(torch.tensor([[0.9, 0.1, 0.42, -0.03]]), torch.tensor([[-0.12, 0.08, 2.9]]))
fitted = fit_pose(chair, guess, camera, silhouette)

pictures = {"silhouette": viz.draw_silhouettes(silhouette, colors="#f0a04b")}
for name, pose in (("guess", guess), ("fitted", fitted)):
    turn = metrics.rotation_error(pose.rotation, truth.rotation).item()
    shift = metrics.translation_error(pose.translation, truth.translation).item()
    print(f"{name:>6}: {turn:5.2f} degrees and {shift:.3f} units off")
    pictures[name] = viz.draw_voxels(chair, pose, camera, photo=pictures["silhouette"])

Path("outputs").mkdir(exist_ok=True)
viz.save_image("outputs/recover_pose.png", viz.grid(pictures, columns=3))
