"""Put SurfaceSnapping at the end of your own network, and let it learn α.

The network sees only an object's three radii, so it cannot know the bumps. The normal map shows
them, through noise. The noisier the map, the less the layer should trust it.
"""

import argparse

import torch
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from geomrecon import Camera, SurfaceSnapping, rasterize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
steps = 30 if parser.parse_args().quick else 200

BATCH = 4
SPHERE = ico_sphere(3).extend(BATCH)
CAMERA = Camera.from_fov(40, (64, 64)).look_at(eye=(0.0, 0.0, 4.0))


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stretch = nn.Linear(3, 3)
        nn.init.zeros_(self.stretch.weight)
        nn.init.ones_(self.stretch.bias)
        self.snapping = SurfaceSnapping(alpha=1.0)

    def forward(self, radii: Tensor, normal_map: Tensor) -> tuple[Meshes, Meshes]:
        rough = SPHERE.update_padded(SPHERE.verts_padded() * self.stretch(radii - 1)[:, None])
        return rough, self.snapping(rough, normal_map, CAMERA)


def draw_batch(noise: float) -> tuple[Tensor, Tensor, Meshes]:
    radii, points = 0.8 + 0.4 * torch.rand(BATCH, 3), SPHERE.verts_padded()
    bumps = (points @ (4 * torch.randn(BATCH, 3, 4))).sin().mean(2, keepdim=True)
    truth = SPHERE.update_padded(points * radii[:, None] * (1 + 0.1 * bumps))
    seen = rasterize(truth, CAMERA)
    errors = interpolate(noise * torch.randn(BATCH, 3, 8, 8), CAMERA.image_size, mode="bilinear")
    return radii, normalize(seen.normals + errors) * seen.mask[:, None], truth


def distance(pred: Meshes, truth: Meshes) -> Tensor:
    """Over the vertices that face the camera."""
    facing = SPHERE.verts_padded()[..., 2] > 0.3
    return (pred.verts_padded() - truth.verts_padded())[facing].norm(dim=1).mean()


print("noise  learned α  error before the layer  after it")
for noise in (0.0, 0.2, 0.5):
    torch.manual_seed(0)
    network = Network()
    groups = [{"params": network.stretch.parameters()}, {"params": network.snapping.parameters()}]
    groups[1]["lr"] = 0.1  # log α is one number, and has far to go.
    optimizer = torch.optim.Adam(groups, lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        radii, normal_map, truth = draw_batch(noise)
        optimizer.zero_grad()
        distance(network(radii, normal_map)[1], truth).backward()
        optimizer.step()
        schedule.step()

    radii, normal_map, truth = draw_batch(noise)
    before, after = (distance(pred, truth).item() for pred in network(radii, normal_map))
    print(f"{noise:5.1f}  {network.snapping.alpha.item():9.2f}  {before:22.4f}  {after:8.4f}")
