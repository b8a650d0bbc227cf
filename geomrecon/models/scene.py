"""Both papers in one network: voxels and a pose under both silhouette cues, then a snapped mesh."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from geomrecon.data import Batch, Sample
from geomrecon.geometry import Pose, RoIFrame
from geomrecon.models.config import ModelConfig
from geomrecon.models.encoders import ROI_SIDE, SilhouetteEncoder
from geomrecon.models.factored import shape_and_pose_losses
from geomrecon.models.heads import PoseHead, SilhouetteHead, VoxelHead
from geomrecon.models.layers import perceptron
from geomrecon.models.mesh_model import MeshModel
from geomrecon.models.regions import Regions
from geomrecon.models.silhouette_models import explicit_loss, implicit_loss, with_silhouettes

_DEPTH_SLICES = 13  # With the silhouette and two coordinates, they fill 16 channels.


class SceneModel(MeshModel):
    """Gives each box voxels, a pose and a mesh.

    The posed voxels know the whole shape but miss the image by pixels. So they are not meshed as
    they are: the mesh branch reads them beside the image, and corrects them before it cubifies.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, extra_features=config.features, extra_maps=_DEPTH_SLICES + 1)
        width = config.features
        self.silhouette_head = SilhouetteHead(config.roi_channels)
        self.silhouette_encoder = SilhouetteEncoder(width)
        self.fuse = perceptron(self.encoder.out_features + width, width, width)
        self.voxel_head = VoxelHead(width, config.voxel_resolution, 2 * config.roi_channels)
        self.pose_head = PoseHead(width, config.rotation_bins)

    def prepare(self, samples: Iterable[Sample]) -> None:
        self.pose_head.prepare(samples)

    def reconstruct(self, features: list[Tensor], regions: Regions) -> dict[str, Any]:
        codes, pooled, silhouettes = self._encode(features, regions)
        fused, frame = self.fuse(codes), self.depth_head(codes, regions)
        voxels = self.voxel_head(fused).sigmoid()
        pose = _centred_in(frame, self.pose_head.decode(self.pose_head(fused, regions)))
        maps = self.feature_maps(codes, pooled, *_as_maps(silhouettes, voxels, pose, frame))
        return {"voxels": voxels, "pose": pose} | self.mesh_fields(maps, frame, regions)

    def object_losses(
        self, features: list[Tensor], regions: Regions, batch: Batch, progress: float
    ) -> dict[str, Tensor]:
        config = self.config
        codes, pooled, silhouettes = self._encode(features, regions)
        fused, frame = self.fuse(codes), self.depth_head(codes, regions)
        estimate = self.pose_head(fused, regions)
        found, voxels, in_true_bins = shape_and_pose_losses(
            config, self.voxel_head(fused), self.pose_head, estimate, batch
        )
        found["object_voxel"] = found.pop("voxel")
        found["silhouette"] = implicit_loss(config, silhouettes, regions, batch.masks)
        found["projection"] = explicit_loss(config, voxels, in_true_bins, regions, batch.masks)
        found = {name: config.object_weight * loss for name, loss in found.items()}
        # The branch learns from the likeliest pose, as wrong as it will be in use.
        pose = _centred_in(frame, self.pose_head.decode(estimate))
        maps = self.feature_maps(codes, pooled, *_as_maps(silhouettes, voxels, pose, frame))
        return found | self.mesh_losses(maps, frame, regions, batch)

    def _encode(self, features: list[Tensor], regions: Regions) -> tuple[Tensor, Tensor, Tensor]:
        codes, pooled = self.encoder(features, regions)
        heads = self.silhouette_head, self.silhouette_encoder
        codes, silhouettes = with_silhouettes(codes, pooled, *heads)
        return codes, pooled, silhouettes


def _centred_in(frame: RoIFrame, pose: Pose) -> Pose:
    """Scaled about the camera to the frame's distance, so that pose and mesh agree."""
    factors = frame.depth_range.mean(1, keepdim=True) / pose.translation[:, 2:]
    return Pose(pose.rotation, factors * pose.translation, factors * pose.scale)


def _as_maps(silhouettes: Tensor, voxels: Tensor, pose: Pose, frame: RoIFrame) -> list[Tensor]:
    """The silhouettes, and the posed voxels in slices of depth, on the grid of the RoI features."""
    with torch.no_grad():
        shape = _DEPTH_SLICES, ROI_SIDE, ROI_SIDE
        steps = [(2 * torch.arange(side, device=voxels.device) + 1) / side - 1 for side in shape]
        cells = frame.points_to_world(torch.cartesian_prod(*steps).flip(1)[None])
        grid = 2 * pose.inverse_transform_points(cells).unflatten(1, shape)
        slices = grid_sample(voxels[:, None], grid, align_corners=False)[:, 0]
    return [avg_pool2d(silhouettes[:, None], 2), slices]
