"""Random scenes for the detection protocols."""

import torch

from geomrecon import Pose
from geomrecon.metrics import Objects
from tests.shapes import as_meshes, bumpy_sphere


def random_image(num_targets, num_detections):
    """Detections and targets. Each detection is a target, disturbed enough to fail now and then."""
    count = max(num_targets, 1)
    corners = 12 * torch.rand(count, 2)
    truth = {
        "boxes": torch.cat([corners, corners + 10], 1),
        "labels": torch.randint(3, (count,)),
        "masks": torch.rand(count, 6, 6),
        "voxels": torch.rand(count, 3, 3, 3) - 0.25,
        "rotation": torch.nn.functional.normalize(torch.randn(count, 4), dim=1),
        "translation": torch.randn(count, 3),
        "log_scale": torch.randn(count, 3),
        "radius": 1 + torch.rand(count),
    }
    noise = {"boxes": 2, "masks": 0.3, "voxels": 0.8, "rotation": 0.13, "translation": 0.5}
    noise |= {"log_scale": 0.35, "radius": 0.08}
    source = torch.randint(count, (num_detections,))
    found = {name: values[source] for name, values in truth.items()}
    for name, size in noise.items():
        found[name] = found[name] + size * torch.randn_like(found[name])
    for name in ("masks", "voxels"):
        found[name] = found[name].clamp(0, 1)
    found["labels"] = found["labels"] + (torch.rand(num_detections) < 0.2)
    truth = {name: values[:num_targets] for name, values in truth.items()}
    return _objects(scores=torch.rand(num_detections), **found), _objects(**truth)


def _objects(rotation, translation, log_scale, radius, **fields):
    verts, faces = bumpy_sphere(0, 0, torch.float32)
    meshes = as_meshes(*((verts * size, faces) for size in radius))
    return Objects(pose=Pose(rotation, translation, log_scale.exp()), meshes=meshes, **fields)


def random_dataset():
    sizes = [(1, 4), (3, 7), (0, 2), (2, 0), (0, 0), (4, 9), (1, 3), (2, 6), (3, 8), (1, 1)]
    return tuple(zip(*(random_image(*size) for size in sizes), strict=True))
