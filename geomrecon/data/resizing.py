"""Brings a sample to a given image size without distorting it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from geomrecon._checks import as_image_size, check_type
from geomrecon.data.sample import Sample
from geomrecon.geometry import Camera


def fitted_size(size: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    """The largest (H, W) in the proportions of `size` that fits within `frame`."""
    zoom = min(frame[0] / size[0], frame[1] / size[1])
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def resize_sample(sample: Sample, image_size: Sequence[int]) -> Sample:
    """Scale a sample to fit `image_size` (H, W), keeping its aspect ratio, and pad it with zeros.

    The padding is at the right or the bottom. Camera and boxes follow exactly. Masks, depth and
    normals take the nearest pixel, so that no value is a blend of two surfaces.

    Example:
        >>> from geomrecon.data import Rooms
        >>> resize_sample(Rooms(1)[0], (64, 64)).image.shape
        torch.Size([3, 64, 64])
    """
    check_type("sample", sample, Sample)
    size = as_image_size("image_size", image_size)
    old = sample.camera.image_size
    if old == size:
        return sample
    height, width = fitted_size(old, size)
    padding = (0, size[1] - width, 0, size[0] - height)
    rows, columns = (
        (2 * torch.arange(new, device=sample.image.device) + 1) * side // (2 * new)
        for new, side in zip((height, width), old, strict=True)
    )

    def nearest(maps: Tensor) -> Tensor:
        return functional.pad(maps.index_select(-2, rows).index_select(-1, columns), padding)

    image = functional.interpolate(
        sample.image[None], (height, width), mode="bilinear", antialias=True
    )
    camera = sample.camera.resize((height, width))
    rows_used, columns_used = sample.unpadded_size or old
    return replace(
        sample,
        unpadded_size=(int((rows < rows_used).sum()), int((columns < columns_used).sum())),
        image=functional.pad(image[0].clamp_(0, 1), padding),
        camera=Camera._from_valid(camera.K, size, camera.world_to_camera, camera.orthographic),
        boxes=sample.boxes * sample.boxes.new_tensor([width / old[1], height / old[0]] * 2),
        masks=nearest(sample.masks),
        visible_masks=None if sample.visible_masks is None else nearest(sample.visible_masks),
        depth=None if sample.depth is None else nearest(sample.depth),
        normal_map=None if sample.normal_map is None else nearest(sample.normal_map),
    )
