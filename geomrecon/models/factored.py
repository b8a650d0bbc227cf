"""The silhouette paper's baseline, after Factored3D: voxels and a pose for each box."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from geomrecon._checks import check_tensor
from geomrecon.data import Batch, Sample
from geomrecon.geometry import Pose
from geomrecon.models.base import Model
from geomrecon.models.config import ModelConfig
from geomrecon.models.encoders import ObjectEncoder
from geomrecon.models.heads import PoseEstimate, PoseHead, VoxelHead
from geomrecon.models.layers import bce_and_sigmoid, perceptron
from geomrecon.models.regions import Regions


class Factored(Model):
    """RoI, image and box codes are fused, and decoded into a shape and a pose.

    Args:
        config: The sizes and loss weights.
        extra_features: The width of any code that a subclass adds.
    """

    def __init__(self, config: ModelConfig, extra_features: int = 0) -> None:
        super().__init__(config)
        if config.snapping != "off":
            raise ValueError(f"snapping is for the mesh models, but {config.name} predicts voxels")
        width = config.features
        self.encoder = ObjectEncoder(
            self.backbone.channels, self.backbone.strides, config.roi_channels, width
        )
        self.fuse = perceptron(self.encoder.out_features + extra_features, width, width)
        self.voxel_head = VoxelHead(width, config.voxel_resolution, 2 * config.roi_channels)
        self.pose_head = PoseHead(width, config.rotation_bins)

    def prepare(self, samples: Iterable[Sample]) -> None:
        self.pose_head.prepare(samples)

    def encode(self, features: list[Tensor], regions: Regions) -> Tensor:
        """One code for each region."""
        return self.encoder(features, regions)[0]

    def reconstruct(self, features: list[Tensor], regions: Regions) -> dict[str, Any]:
        codes = self.fuse(self.encode(features, regions))
        pose = self.pose_head.decode(self.pose_head(codes, regions))
        return {"voxels": self.voxel_head(codes).sigmoid(), "pose": pose}

    def object_losses(
        self, features: list[Tensor], regions: Regions, batch: Batch, progress: float
    ) -> dict[str, Tensor]:
        return self.decoding_losses(self.encode(features, regions), regions, batch)[0]

    def decoding_losses(
        self, codes: Tensor, regions: Regions, batch: Batch
    ) -> tuple[dict[str, Tensor], Tensor, Pose]:
        codes = self.fuse(codes)
        logits, estimate = self.voxel_head(codes), self.pose_head(codes, regions)
        return shape_and_pose_losses(self.config, logits, self.pose_head, estimate, batch)


def shape_and_pose_losses(
    config: ModelConfig, logits: Tensor, head: PoseHead, estimate: PoseEstimate, batch: Batch
) -> tuple[dict[str, Tensor], Tensor, Pose]:
    """The terms of equation 7, the voxels, and the poses in the true rotation bins."""
    losses, pose = head.losses(estimate, batch.pose)
    if batch.voxels is None:
        raise ValueError("this model trains on voxels, but the batch has none")
    check_tensor("the batch's voxels", batch.voxels, logits.shape)
    losses["voxel"], voxels = bce_and_sigmoid(logits, batch.voxels)
    weighted = {name: getattr(config, f"{name}_weight") * loss for name, loss in losses.items()}
    return weighted, voxels, pose
