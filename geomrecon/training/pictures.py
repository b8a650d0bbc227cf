"""Predictions beside the truth, from the camera and from above."""

from collections.abc import Mapping

import torch
from PIL import Image

from geomrecon import viz
from geomrecon._pytorch3d import Meshes
from geomrecon.data import Sample
from geomrecon.geometry import Camera
from geomrecon.metrics import Objects
from geomrecon.models.surfaces import OCCUPANCY_THRESHOLD
from geomrecon.ops import voxels_to_meshes


def draw_comparison(sample: Sample, predictions: Mapping[str, Objects]) -> Image.Image:
    """Two rows: the image, the truth and each prediction; and the same from above.

    Example:
        >>> from geomrecon.data import Rooms
        >>> picture = draw_comparison(Rooms(1)[0], {})
    """
    truth = Objects(boxes=sample.boxes, voxels=sample.voxels, pose=sample.pose)
    if any(objects.meshes is not None for objects in predictions.values()):
        truth = Objects(boxes=sample.boxes, meshes=sample.pose.transform_meshes(sample.meshes))
    scenes = {
        name: _posed(name, objects) for name, objects in {"truth": truth, **predictions}.items()
    }
    views = sample.camera, _from_above(sample, scenes["truth"], sample.camera.image_size)
    tiles: dict[str, Image.Image | torch.Tensor] = {"image": sample.image}
    tiles |= {name: viz.draw_meshes(scene, views[0]) for name, scene in scenes.items()}
    tiles[""] = torch.ones_like(sample.image)
    tiles |= {f"{name}, above": viz.draw_meshes(scene, views[1]) for name, scene in scenes.items()}
    return viz.grid(tiles, columns=len(scenes) + 1)


def _posed(name: str, objects: Objects) -> Meshes:
    if objects.meshes is not None:
        return objects.meshes.detach().to("cpu") if len(objects) else Meshes([], [])
    if objects.voxels is None or objects.pose is None:
        raise ValueError(f"{name} must have meshes, or voxels and poses, to be drawn")
    meshes = voxels_to_meshes(objects.voxels.detach().cpu(), OCCUPANCY_THRESHOLD)
    return objects.pose.detach().to("cpu").transform_meshes(meshes)


def _from_above(sample: Sample, scene: Meshes, size: tuple[int, int]) -> Camera:
    """Along the objects' own upward direction, with the photographer at the bottom."""
    if scene.isempty():
        return sample.camera.resize(size)
    up = sample.pose.rotation_matrix()[:, :, 1].sum(0)
    elevation = 90 - torch.atan2(-up[2], -up[1]).rad2deg()
    camera = viz.auto_camera(scene, size, azimuth=0, elevation=float(elevation), up="-y")
    height, width = size
    return camera.crop(
        torch.tensor([[-0.08, -0.08, 1.08, 1.08]]) * torch.tensor([width, height] * 2), size
    )
