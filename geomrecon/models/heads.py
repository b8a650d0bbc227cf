"""Shape, pose and silhouette from features of any origin. Their outputs are float32."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from geomrecon import losses
from geomrecon._checks import check_choice
from geomrecon.data import Sample
from geomrecon.geometry import Pose, RotationBins
from geomrecon.models.layers import bounded_exp, up_convolution
from geomrecon.models.regions import Regions


class VoxelHead(nn.Module):
    """(N, in_features) to (N, R, R, R) occupancy logits in each object's own frame.

    As in Mesh R-CNN, the convolutions are 2D and the last one's channels are depth.

    Example:
        >>> VoxelHead(100)(torch.rand(2, 100)).shape
        torch.Size([2, 32, 32, 32])
    """

    def __init__(self, in_features: int, resolution: int = 32, channels: int = 128) -> None:
        super().__init__()
        check_choice("resolution", resolution, (16, 32, 64))
        widths = [channels] * (resolution.bit_length() - 4) + [channels // 2]
        self.start = nn.Sequential(nn.Linear(in_features, 4 * 4 * channels), nn.ReLU())
        self.grow = nn.Sequential(
            *(up_convolution(before, after) for before, after in pairwise(widths)),
            nn.ConvTranspose2d(widths[-1], resolution, 4, 2, 1),
        )

    def forward(self, codes: Tensor) -> Tensor:
        logits = self.grow(self.start(codes).unflatten(1, (4, 4, -1)).movedim(3, 1))
        return logits.to(torch.float32, memory_format=torch.contiguous_format)


class SilhouetteHead(nn.Module):
    """(N, channels, S, S) RoI features to (N, 2S, 2S) amodal silhouettes, as probabilities.

    Example:
        >>> SilhouetteHead(16)(torch.rand(2, 16, 14, 14)).shape
        torch.Size([2, 28, 28])
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(up_convolution(channels, 16), nn.Conv2d(16, 1, 3, padding=1))

    def forward(self, roi_features: Tensor) -> Tensor:
        return self.layers(roi_features)[:, 0].float().sigmoid()


class PoseEstimate(NamedTuple):
    """What `PoseHead` gives for N objects.

    Attributes:
        bin_logits: (N, bins).
        residuals: (N, bins, 3): for each bin, the rotation vector that corrects its centre.
        translation: (N, 3), in the camera frame.
        scales: (N, bins, 3): the scale if the object stands in each bin.

    Example:
        >>> from geomrecon import Camera
        >>> boxes = [torch.tensor([[8.0, 8, 40, 30]])]
        >>> regions = Regions.from_boxes(boxes, Camera.from_fov(60, (48, 64)))
        >>> PoseHead(8)(torch.rand(1, 8), regions).residuals.shape
        torch.Size([1, 24, 3])
    """

    bin_logits: Tensor
    residuals: Tensor
    translation: Tensor
    scales: Tensor


class PoseHead(nn.Module):
    """Rotation bins with residuals, translation and scale.

    Translation is predicted against the box: an offset from its centre, and a factor on the depth
    at which an object of size one would fill it. Scale is a factor on the box's size at that depth.
    Each bin corrects it, because a quarter turn exchanges the width and depth that an image shows.

    Attributes:
        bins: Spread over all rotations, until `fit_bins` is called.

    Example:
        >>> from geomrecon import Camera
        >>> boxes = [torch.tensor([[8.0, 8, 40, 30]])]
        >>> regions = Regions.from_boxes(boxes, Camera.from_fov(60, (48, 64)))
        >>> head = PoseHead(100)
        >>> len(head.decode(head(torch.rand(1, 100), regions)))
        1
    """

    def __init__(self, in_features: int, num_bins: int = 24) -> None:
        super().__init__()
        self.widths = [num_bins, 3 * num_bins, 2, 1, 3, 3 * num_bins]
        self.output = nn.Linear(in_features, sum(self.widths))
        nn.init.normal_(self.output.weight, std=1e-3)
        nn.init.zeros_(self.output.bias)
        generator = torch.Generator().manual_seed(0)
        self.bins = RotationBins(torch.randn(num_bins, 4, generator=generator))
        self.fit_bins(torch.randn(20 * num_bins, 4, generator=generator))

    def fit_bins(self, rotations: Tensor) -> None:
        """Place the bins by k-means over the training data's (M, 4) quaternions."""
        generator = torch.Generator().manual_seed(0)
        fitted = RotationBins.fit(rotations, len(self.bins), generator=generator)
        self.bins.centres.copy_(fitted.centres)

    def prepare(self, samples: Iterable[Sample]) -> None:
        """`fit_bins` on the objects of these samples, if they have any."""
        if len(poses := Pose.cat([sample.pose for sample in samples])):
            self.fit_bins(poses.rotation)

    def forward(self, codes: Tensor, regions: Regions) -> PoseEstimate:
        with torch.autocast(codes.device.type, enabled=False):
            outputs = self.output(codes.float())
        logits, residuals, offset, log_depth, log_scale, by_bin = outputs.split(self.widths, 1)
        centres = regions.boxes[:, :2] + (0.5 + offset) * regions.sizes
        depth = regions.angular_sizes.prod(1, keepdim=True).rsqrt() * bounded_exp(log_depth)
        translation = regions.camera.unproject(centres[:, None], depth)[:, 0]
        extents = (regions.angular_sizes * depth.detach())[:, None, [0, 1, 0]]
        scales = extents * bounded_exp(log_scale[:, None] + by_bin.unflatten(1, (-1, 3)))
        return PoseEstimate(logits, residuals.unflatten(1, (-1, 3)), translation, scales)

    def decode(self, estimate: PoseEstimate, bins: Tensor | None = None) -> Pose:
        """The poses in the given (N,) bins, by default the likeliest ones."""
        bins = estimate.bin_logits.argmax(1) if bins is None else bins
        residuals, scale = (
            values.take_along_dim(bins[:, None, None], 1)[:, 0]
            for values in (estimate.residuals, estimate.scales)
        )
        return Pose(self.bins.decode(bins, residuals), estimate.translation, scale)

    def losses(self, estimate: PoseEstimate, target: Pose) -> tuple[dict[str, Tensor], Pose]:
        """Equations 4 to 6 and the residual's error, and the poses decoded in the true bins."""
        bins, _ = self.bins.encode(target.rotation)
        pose = self.decode(estimate, bins)
        return {
            "rotation": losses.rotation_bin_loss(estimate.bin_logits, bins)
            + losses.geodesic_loss(pose.rotation, target.rotation),
            "scale": losses.log_scale_loss(pose.scale, target.scale),
            "translation": losses.translation_loss(pose.translation, target.translation),
        }, pose
