"""Heads that predict in a box's own frame: voxels, normals and depth. Their outputs are float32."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize, smooth_l1_loss

from geomrecon.geometry import RoIFrame
from geomrecon.models.layers import bounded_exp, perceptron
from geomrecon.models.regions import Regions

# The most that an object's far side may be a multiple of its near side. It keeps 1/depth tame.
DEEPEST_RATIO = 8
_SMOOTH_BELOW = 0.1


class RoIVoxelHead(nn.Module):
    """(N, channels, S, S) features to (N, R, R, R) occupancy logits, in the cube of `RoIFrame`.

    Example:
        >>> RoIVoxelHead(16, 24)(torch.rand(2, 16, 14, 14)).shape
        torch.Size([2, 24, 24, 24])
    """

    def __init__(self, channels: int, resolution: int = 24) -> None:
        super().__init__()
        self.resolution = resolution
        self.output = nn.ConvTranspose2d(channels, resolution, 4, 2, 1)

    def forward(self, maps: Tensor) -> Tensor:
        logits = self.output(maps).float()
        return interpolate(logits, (self.resolution,) * 2, mode="bilinear").contiguous()


class NormalHead(nn.Module):
    """(N, channels, S, S) features to unit normals and the logits of the object's visible mask.

    Example:
        >>> normals, logits = NormalHead(16)(torch.rand(2, 16, 14, 14))
        >>> normals.shape, logits.shape
        (torch.Size([2, 3, 28, 28]), torch.Size([2, 28, 28]))
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.output = nn.ConvTranspose2d(channels, 4, 4, 2, 1)
        # At first every pixel is the object's, and faces the camera.
        self.output.bias = nn.Parameter(torch.tensor([0.0, 0.0, -1.0, 1.0]))

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.output(maps).to(torch.float32, memory_format=torch.contiguous_format)
        return normalize(outputs[:, :3], eps=1e-3), outputs[:, 3]


class DepthHead(nn.Module):
    """From (N, in_features) codes, each object's distance and depth extent, as its `RoIFrame`.

    The distance is a factor on that at which an object of size one would fill the box.

    Example:
        >>> from geomrecon import Camera
        >>> boxes = [torch.tensor([[8.0, 8, 40, 30]])]
        >>> regions = Regions.from_boxes(boxes, Camera.from_fov(60, (48, 64)))
        >>> DepthHead(100)(torch.rand(1, 100), regions).depth_range.shape
        torch.Size([1, 2])
    """

    def __init__(self, in_features: int, width: int = 300) -> None:
        super().__init__()
        self.hidden, self.output = perceptron(in_features, width), nn.Linear(width, 2)
        nn.init.normal_(self.output.weight, std=1e-3)
        nn.init.zeros_(self.output.bias)

    def forward(self, codes: Tensor, regions: Regions) -> RoIFrame:
        if regions.camera.orthographic:
            raise ValueError("camera must be a perspective one, since no other shows distance")
        hidden = self.hidden(codes).float()
        with torch.autocast(codes.device.type, enabled=False):
            factor, extent = bounded_exp(self.output(hidden)).unbind(1)
        angles = regions.angular_sizes
        # The range stays wide enough for float32 and in front of the camera, but still learns.
        widest = 2 * (DEEPEST_RATIO - 1) / (DEEPEST_RATIO + 1)
        allowed = extent.clamp(1e-3 / angles[:, 1], widest / angles[:, 1])
        extent = extent * (allowed / extent).detach()
        distance = factor * angles.prod(1).rsqrt()
        return RoIFrame.from_depth_extent(regions.camera, regions.boxes, distance, extent)

    @staticmethod
    def losses(frame: RoIFrame, target: RoIFrame) -> dict[str, Tensor]:
        """Smooth L1 on the logarithms of the distance and the depth extent."""
        pairs = {
            "distance": (frame.depth_range.mean(1), target.depth_range.mean(1)),
            "depth_extent": (frame.depth_extent(), target.depth_extent()),
        }
        return {
            name: smooth_l1_loss(found.log(), true.log(), reduction="sum", beta=_SMOOTH_BELOW)
            / max(len(frame), 1)
            for name, (found, true) in pairs.items()
        }
