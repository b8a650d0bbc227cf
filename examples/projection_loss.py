"""Train your own voxel network with a projection loss, on silhouettes alone.

The network sees a table from the side. Its only teacher is one silhouette from another view.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn

from geomrecon import Camera, Pose, losses, metrics, project_voxels, viz

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
steps = 60 if parser.parse_args().quick else 1000
torch.manual_seed(0)

SIDE, BATCH = 16, 16
CAMERA = Camera.from_fov(35, (32, 32)).look_at(eye=(0.0, 0.0, 2.5))


def tables(count: int) -> Tensor:
    """Round tops on one leg, of any width and height, indexed [z, y, x]."""
    z, y, x = torch.meshgrid(*[(torch.arange(SIDE) + 0.5) / SIDE - 0.5] * 3, indexing="ij")
    width, top = 0.25 + 0.25 * torch.rand(count, 1, 1, 1), 0.5 * torch.rand(count, 1, 1, 1)
    radius = x.hypot(z)
    return ((y < top) & (radius < torch.where(y > top - 0.2, width, 0.13))).float()


def photograph(voxels: Tensor) -> Tensor:
    return project_voxels(voxels, Pose.identity(), CAMERA)


network = nn.Sequential(
    nn.Flatten(),
    nn.Linear(32 * 32, 128),
    nn.ReLU(),
    nn.Linear(128, SIDE**3),
    nn.Unflatten(1, (SIDE, SIDE, SIDE)),
    nn.Sigmoid(),
)
optimizer = torch.optim.Adam(network.parameters(), 2e-3)
unseen = tables(32)
print(f"voxel IoU before: {metrics.voxel_iou(network(photograph(unseen)), unseen).mean():.2f}")
for _ in range(steps):
    truth = tables(BATCH)
    view = Pose(torch.randn(BATCH, 4), torch.zeros(1, 3))
    masks = project_voxels(truth, view, CAMERA) > 0.5
    optimizer.zero_grad()
    losses.projection_loss(network(photograph(truth)), view, CAMERA, masks).backward()
    optimizer.step()

predicted = network(photograph(unseen))
print(f"voxel IoU after:  {metrics.voxel_iou(predicted, unseen).mean():.2f}")
above = Camera.from_fov(35, (200, 200)).look_at(eye=(1.4, 0.7, 2.0))
pictures = {
    f"{name} {number}": viz.draw_voxels(voxels[number : number + 1], camera=above)
    for number in (1, 2)
    for name, voxels in (("truth", unseen), ("predicted", predicted))
}
Path("outputs").mkdir(exist_ok=True)
viz.save_image("outputs/projection_loss.png", viz.grid(pictures))
