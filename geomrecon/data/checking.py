"""Tests and shows whether a sample's meshes, poses and camera agree with its masks."""

import torch
from PIL import Image

from geomrecon import viz
from geomrecon._pytorch3d import Meshes
from geomrecon.data.resizing import resize_sample
from geomrecon.data.sample import Sample
from geomrecon.geometry import Pose
from geomrecon.metrics import silhouette_iou
from geomrecon.ops import rasterize

_PICTURE_SIDE = 480
_LINE_UP_SPACING = 1.3


def find_misfits(sample: Sample, min_iou: float = 0.9) -> list[str]:
    """Say what is wrong with each object whose posed mesh does not land on its masks.

    Args:
        sample: Any sample. The padding of a resized one is not compared.
        min_iou: The least IoU of a mesh's silhouette with its amodal mask. It is also the least
            share of a visible mask that must lie on the mesh.

    Example:
        >>> from geomrecon.data import Rooms
        >>> find_misfits(Rooms(1)[0])
        []
    """
    if not 0 <= min_iou <= 1:
        raise ValueError(f"min_iou must be between 0 and 1, got {min_iou}")
    height, width = sample.unpadded_size or sample.camera.image_size
    misfits = []
    for number, mask in enumerate(sample.masks.split(1) if len(sample.masks) else ()):
        # One at a time: a raster of a photo's size takes hundreds of megabytes.
        posed = sample.pose[number].transform_meshes(sample.meshes[number])
        silhouette = rasterize(posed, sample.camera).mask[:, :height, :width]
        iou = float(silhouette_iou(silhouette, mask[:, :height, :width]))
        if iou < min_iou:
            misfit = f"objects[{number}]: the posed mesh and the mask have IoU {iou:.3f}"
            if not silhouette.any():
                misfit += "; the mesh is out of view (the camera looks along +z)"
            elif _share_on(silhouette, mask) > 0.99:
                misfit += "; the mask lies within the mesh (does it leave out hidden parts?)"
            misfits.append(misfit)
        elif sample.visible_masks is not None:
            share = _share_on(silhouette, sample.visible_masks[number])
            if share < min_iou:
                misfits.append(
                    f"objects[{number}]: only {share:.1%} of the visible mask is on the posed mesh"
                )
    return misfits


def draw_sample(sample: Sample) -> Image.Image:
    """The masks on the photo, each posed mesh under its mask's outline, and the meshes' fronts.

    The last panel shows what no mask can: whether each mesh is upright and faces +z.

    Example:
        >>> from geomrecon.data import Rooms
        >>> picture = draw_sample(Rooms(1)[0])
    """
    zoom = _PICTURE_SIDE / max(sample.camera.image_size)
    size = [max(1, round(side * zoom)) for side in sample.camera.image_size]
    sample = resize_sample(sample, size)
    posed = sample.pose.transform_meshes(sample.meshes)
    faded = (sample.image + 1) / 2
    drawn = viz.draw_meshes(posed, sample.camera, photo=faded)
    line_up = _line_up(sample)
    front = viz.auto_camera(line_up, size, azimuth=15, elevation=15)
    return viz.grid(
        {
            "masks": viz.draw_silhouettes(sample.masks, photo=sample.image),
            "posed meshes, masks outlined": viz.draw_silhouettes(
                sample.masks, photo=drawn, colors="black", opacity=0
            ),
            "meshes from the front": viz.draw_meshes(line_up, front),
        }
    )


def _share_on(silhouette: torch.Tensor, mask: torch.Tensor) -> float:
    mask = mask[..., : silhouette.shape[1], : silhouette.shape[2]] > 0.5
    pixels = int(mask.count_nonzero())
    return int((silhouette & mask).count_nonzero()) / pixels if pixels else 1.0


def _line_up(sample: Sample) -> Meshes:
    """The meshes in their true proportions and at one size, in rows like text."""
    scale = sample.pose.scale
    order, columns = torch.arange(len(scale)), int(len(scale) ** 0.5) + 1
    places = torch.stack([order % columns, -(order // columns), 0 * order], 1) * _LINE_UP_SPACING
    pose = Pose(torch.eye(1, 4), places, scale / scale.abs().amax(1, keepdim=True))
    return pose.transform_meshes(sample.meshes)
