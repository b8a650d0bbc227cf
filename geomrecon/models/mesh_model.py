"""The snapping paper's models: Mesh R-CNN's mesh branch, with normals to snap to."""

from typing import Any

import torch
from torch import Tensor, nn

from geomrecon import losses
from geomrecon._pytorch3d import Meshes
from geomrecon.data import Batch
from geomrecon.geometry import RoIFrame
from geomrecon.models.base import Model
from geomrecon.models.config import ModelConfig
from geomrecon.models.encoders import ObjectEncoder
from geomrecon.models.layers import bce_and_sigmoid, convolution
from geomrecon.models.mesh_branch import WINDOW_SIDE, MeshBranch, to_camera
from geomrecon.models.mesh_targets import MeshTargets
from geomrecon.models.regions import Regions
from geomrecon.models.roi_heads import DepthHead, NormalHead


class MeshModel(Model):
    """Gives each box a mesh in the camera frame.

    Args:
        config: Its name chooses the branch's variant.
        extra_features: The width of any code that a subclass adds.
        extra_maps: The channels that it adds to `feature_maps`.

    Example:
        >>> from geomrecon.data import Rooms, collate
        >>> model = MeshModel(ModelConfig("pixel2mesh")).eval()
        >>> (objects,) = model.predict(batch := collate([Rooms(1)[0]]))
        >>> len(objects.meshes) == len(batch.boxes)
        True
    """

    def __init__(self, config: ModelConfig, extra_features: int = 0, extra_maps: int = 0) -> None:
        super().__init__(config)
        narrow, wide = config.roi_channels, 2 * config.roi_channels
        self.encoder = ObjectEncoder(
            self.backbone.channels, self.backbone.strides, narrow, config.features
        )
        code_width, inputs = self.encoder.out_features + extra_features, narrow + 2 + extra_maps
        self.context = nn.Linear(code_width, narrow)
        self.trunk = nn.Sequential(
            *(convolution(wide if n else inputs, wide) for n in range(config.roi_convolutions))
        )
        self.depth_head = DepthHead(code_width, config.features)
        self.normal_head = NormalHead(wide)
        self.branch = MeshBranch(wide, config)

    def reconstruct(self, features: list[Tensor], regions: Regions) -> dict[str, Any]:
        return self.mesh_fields(*self.encode(features, regions), regions)

    def mesh_fields(self, maps: Tensor, frame: RoIFrame, regions: Regions) -> dict[str, Any]:
        """`reconstruct`, from the output of `encode`."""
        normals, visible = self.normal_head(maps)
        if regions.normal_map is not None:
            normals = regions.crop_maps(regions.normal_map, WINDOW_SIDE)
        elif self.needs_normal_map:
            raise ValueError("this model snaps to given normals, so it needs a normal_map")
        stages, _ = self.branch(maps, frame, normals, visible > 0)
        return {"meshes": to_camera(stages[-1], frame), "distances": frame.depth_range.mean(1)}

    def object_losses(
        self, features: list[Tensor], regions: Regions, batch: Batch, progress: float
    ) -> dict[str, Tensor]:
        return self.mesh_losses(*self.encode(features, regions), regions, batch)

    def mesh_losses(
        self, maps: Tensor, frame: RoIFrame, regions: Regions, batch: Batch
    ) -> dict[str, Tensor]:
        """`object_losses`, from the output of `encode`."""
        config, normal_map = self.config, batch.normals()
        targets = MeshTargets(batch.posed_meshes(), regions)
        depth = self.depth_head.losses(frame, targets.frame)
        found = {name: config.depth_weight * loss for name, loss in depth.items()}

        normals, visible = self.normal_head(maps)
        side = visible.shape[1]
        cover = regions.crop_masks(batch.seen_masks, side)
        true_normals = regions.crop_maps(normal_map, side)
        weights = cover * true_normals.any(1)
        errors = 1 - (normals * true_normals).sum(1)
        error = (weights * errors).sum() / weights.sum().clamp_min(1)
        found["normal_map"] = config.normal_map_weight * error
        found["visible"] = config.normal_map_weight * bce_and_sigmoid(visible, cover)[0]

        if self.needs_normal_map:
            normals = regions.crop_maps(normal_map, WINDOW_SIDE)
        stages, logits = self.branch(maps, targets.frame, normals, visible > 0)
        return found | self.shape_losses(stages, logits, targets)

    def shape_losses(
        self, stages: list[Meshes], logits: Tensor | None, targets: MeshTargets
    ) -> dict[str, Tensor]:
        """Mesh R-CNN's weighted losses on the branch's output, summed over its stages."""
        config, count = self.config, self.config.surface_samples
        found = {}
        if config.stages:
            samples = targets.samples(count)
            each = [losses.mesh_losses(meshes, samples, num_samples=count) for meshes in stages]
            for name, values in zip(
                losses.MeshLosses._fields, zip(*each, strict=True), strict=True
            ):
                found[name] = getattr(config, f"{name}_weight") * sum(values)
        if logits is not None:
            voxels = targets.voxels(config.roi_voxels)
            found["voxel"] = config.roi_voxel_weight * bce_and_sigmoid(logits, voxels)[0]
        return found

    def encode(self, features: list[Tensor], regions: Regions) -> tuple[Tensor, RoIFrame]:
        """A feature map and an estimated frame for each box."""
        codes, pooled = self.encoder(features, regions)
        return self.feature_maps(codes, pooled), self.depth_head(codes, regions)

    def feature_maps(self, codes: Tensor, pooled: Tensor, *extra: Tensor) -> Tensor:
        """What the heads read. Each cell knows its box's code and its own place."""
        steps = torch.linspace(-1, 1, pooled.shape[2], device=pooled.device)
        places = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
        informed = pooled + self.context(codes)[:, :, None, None]
        inputs = torch.cat([informed, places.expand(len(pooled), -1, -1, -1), *extra], 1)
        return self.trunk(inputs.contiguous(memory_format=torch.channels_last))
