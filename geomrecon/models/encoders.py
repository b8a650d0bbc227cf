"""From feature maps and boxes to one vector an object (the silhouette paper's Figure 4)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import roi_align

from geomrecon.models.layers import convolution, perceptron
from geomrecon.models.regions import Regions

ROI_SIDE = 14
_IMAGE_SIDE = 4
_BOX_FEATURES = 50


class ObjectEncoder(nn.Module):
    """Encodes each object's RoI, its whole image and its box, side by side.

    Args:
        channels: Of the backbone's feature maps, finest first. One map is enough.
        strides: Their strides, in pixels.
        roi_channels: Of the pooled features.
        features: The width of the RoI's and of the image's code.

    Attributes:
        out_features: The width of the three codes together.

    Example:
        >>> from geomrecon import Camera
        >>> boxes = [torch.tensor([[8.0, 8, 40, 30]])]
        >>> regions = Regions.from_boxes(boxes, Camera.from_fov(60, (48, 64)))
        >>> codes, roi_features = ObjectEncoder([16], [8])([torch.rand(1, 16, 6, 8)], regions)
        >>> codes.shape, roi_features.shape
        (torch.Size([1, 650]), torch.Size([1, 64, 14, 14]))
    """

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        roi_channels: int = 64,
        features: int = 300,
    ) -> None:
        super().__init__()
        self.strides, self.out_features = list(strides), 2 * features + _BOX_FEATURES
        self.lateral = nn.ModuleList(nn.Conv2d(count, roi_channels, 1) for count in channels)
        self.roi = nn.Sequential(
            convolution(roi_channels, 2 * roi_channels, stride=2),
            convolution(2 * roi_channels, 2 * roi_channels, stride=2),
            nn.Flatten(),
            perceptron(2 * roi_channels * 4 * 4, features, features),
        )
        self.image_lateral = nn.Conv2d(channels[-1], 32, 1)
        self.image = perceptron(32 * _IMAGE_SIDE**2, features, features)
        self.box = perceptron(10, _BOX_FEATURES, _BOX_FEATURES, _BOX_FEATURES)

    def forward(self, features: Sequence[Tensor], regions: Regions) -> tuple[Tensor, Tensor]:
        """(N, out_features) codes, and the (N, roi_channels, 14, 14) features behind the first."""
        roi_features = self.pool(features, regions)
        image_boxes = list(regions.image_boxes[:, None])
        coarse = self.image_lateral(features[-1]).float()
        images = roi_align(coarse, image_boxes, _IMAGE_SIDE, 1 / self.strides[-1], 2, aligned=True)
        codes = (
            self.roi(roi_features),
            self.image(images.flatten(1))[regions.image_index],
            self.box(_describe_boxes(regions)),
        )
        return torch.cat(codes, 1), roi_features

    def pool(self, features: Sequence[Tensor], regions: Regions) -> Tensor:
        """Only the (N, roi_channels, 14, 14) features."""
        merged = self.lateral[-1](features[-1])
        for lateral, finer in zip(self.lateral[-2::-1], features[-2::-1], strict=True):
            merged = lateral(finer) + interpolate(merged, finer.shape[2:])
        pooled = regions.pool(merged, self.strides[0], ROI_SIDE)
        return pooled.contiguous(memory_format=torch.channels_last)


class SilhouetteEncoder(nn.Sequential):
    """(N, 28, 28) silhouettes to (N, features): two convolutions and two linear layers.

    Example:
        >>> SilhouetteEncoder()(torch.rand(2, 28, 28)).shape
        torch.Size([2, 300])
    """

    def __init__(self, features: int = 300) -> None:
        super().__init__(
            nn.Unflatten(1, (1, 2 * ROI_SIDE)),
            convolution(1, 16, stride=2),
            convolution(16, 32, stride=2),
            nn.Flatten(),
            perceptron(32 * (ROI_SIDE // 2) ** 2, features, features),
        )


def _describe_boxes(regions: Regions) -> Tensor:
    """(N, 10): the corners' directions, the angular size, and the place within the image."""
    focal, centre = regions.camera.K.diagonal(dim1=1, dim2=2)[:, :2], regions.camera.K[:, :2, 2]
    directions = (regions.boxes - centre.repeat(1, 2)) / focal.repeat(1, 2)
    places = regions.boxes / regions.image_boxes[regions.image_index, 2:].repeat(1, 2)
    return torch.cat([3 * directions, (3 * regions.angular_sizes).log(), 3 * places - 1.5], 1)
