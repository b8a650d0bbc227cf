"""The boxes that objects are reconstructed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.ops import roi_align

from geomrecon._checks import as_float, check_type
from geomrecon.geometry import Camera


@dataclass(frozen=True)
class Regions:
    """N boxes in B images.

    Attributes:
        boxes: (N, 4) xyxy, each at least a pixel wide and high.
        image_index: (N,) the image of each box.
        camera: N cameras, one for each box, whose world is their own frame.
        image_boxes: (B, 4) the box around each image, without its padding.
        normal_map: (B, 3, H, W) of any resolution, if one came with the images.

    Example:
        >>> boxes = [torch.tensor([[8.0, 8, 40, 30]]), torch.zeros(0, 4)]
        >>> regions = Regions.from_boxes(boxes, Camera.from_fov(60, (48, 64)))
        >>> regions.pool(torch.rand(2, 16, 6, 8), stride=8, side=7).shape
        torch.Size([1, 16, 7, 7])
    """

    boxes: Tensor
    image_index: Tensor
    camera: Camera
    image_boxes: Tensor
    normal_map: Tensor | None = None

    @classmethod
    def from_boxes(
        cls,
        boxes: Sequence[Tensor],
        camera: Camera,
        image_sizes: Sequence[tuple[int, int]] | None = None,
    ) -> "Regions":
        """From each image's (n, 4) boxes, and one camera or B. Give `image_sizes` if padded."""
        check_type("camera", camera, Camera)
        if isinstance(boxes, Tensor) or len(camera) not in (1, len(boxes)):
            raise ValueError(
                f"boxes must be a list of one (n, 4) tensor for each of {len(camera)} images"
            )
        for each in boxes:
            check_type("each of boxes", each, Tensor)
        parts = [as_float("each of boxes", each * 1.0, ("N", 4)).detach() for each in boxes]
        joined = torch.cat([camera.K.new_zeros(0, 4), *parts]).float()
        if not (joined.isfinite().all() and (joined[:, 2:] >= joined[:, :2]).all()):
            raise ValueError("boxes must be finite (x0, y0, x1, y1), with x0 ≤ x1 and y0 ≤ y1")
        counts = torch.tensor(
            [len(part) for part in parts], dtype=torch.int64, device=joined.device
        )
        image_index = torch.repeat_interleave(counts, output_size=len(joined))
        K = camera.K.float().expand(len(boxes), 3, 3)[image_index]
        sizes = image_sizes or [camera.image_size] * len(boxes)
        return cls(
            _at_least_a_pixel(joined),
            image_index,
            Camera._from_valid(K, camera.image_size, None, camera.orthographic),
            joined.new_tensor([[0, 0, width, height] for height, width in sizes]).view(-1, 4),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def sizes(self) -> Tensor:
        """(N, 2) widths and heights."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    @property
    def angular_sizes(self) -> Tensor:
        """(N, 2) widths and heights at a depth of one."""
        return self.sizes / self.camera.K.diagonal(dim1=1, dim2=2)[:, :2].abs()

    def shifted(self, shares: Tensor) -> "Regions":
        """Move each side by a share of its box's size, (4,) or (N, 4), but not out of the image."""
        boxes = self.boxes + shares * self.sizes.repeat(1, 2)
        limits = self.image_boxes[self.image_index, 2:].repeat(1, 2)
        return replace(self, boxes=_at_least_a_pixel(boxes.clamp_min(0).minimum(limits)))

    def pool(self, features: Tensor, stride: int, side: int) -> Tensor:
        """(B, C, H/stride, W/stride) feature maps to (N, C, side, side)."""
        rois = torch.column_stack([self.image_index, self.boxes])
        return roi_align(features.float(), rois, side, 1 / stride, sampling_ratio=1, aligned=True)

    def crop_masks(self, masks: Tensor, side: int) -> Tensor:
        """Each box's own (N, H, W) mask, inside that box: (N, side, side) shares of cover."""
        picked = masks.flatten(1).gather(1, self._pixels(masks.shape[1:], 2 * side))
        return avg_pool2d(picked.view(-1, 1, 2 * side, 2 * side).float(), 2)[:, 0]

    def crop_maps(self, maps: Tensor, side: int) -> Tensor:
        """(B, C, H, W) maps of any resolution to (N, C, side, side), by the nearest pixel."""
        channels = torch.arange(maps.shape[1], device=maps.device)[:, None]
        planes = self.image_index[:, None, None] * len(channels) + channels
        index = planes * maps[0, 0].numel() + self._pixels(maps.shape[2:], side)[:, None]
        return maps.take(index).unflatten(2, (side, side))

    def _pixels(self, size: Sequence[int], side: int) -> Tensor:
        """(N, side²) flat indices into an image of `size`, on a grid over each box."""
        height, width = size
        zoom = self.boxes.new_tensor([width, height]) / self.boxes.new_tensor(
            self.camera.image_size[::-1]
        )
        steps = (torch.arange(side, device=self.boxes.device) + 0.5) / side
        places = ((self.boxes[:, :2, None] + steps * self.sizes[:, :, None]) * zoom[:, None]).long()
        columns, rows = places[:, 0].clamp(0, width - 1), places[:, 1].clamp(0, height - 1)
        return (rows[:, :, None] * width + columns[:, None]).flatten(1)


def _at_least_a_pixel(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2], boxes[:, 2:].maximum(boxes[:, :2] + 1)], 1)
