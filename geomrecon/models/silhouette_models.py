"""The silhouette paper's two models: the silhouette as a feature, and as a loss."""

import torch
from torch import Tensor

from geomrecon import losses
from geomrecon.data import Batch
from geomrecon.geometry import Pose
from geomrecon.models.config import ModelConfig
from geomrecon.models.encoders import SilhouetteEncoder
from geomrecon.models.factored import Factored
from geomrecon.models.heads import SilhouetteHead
from geomrecon.models.regions import Regions

FIRST_STAGE = 0.1
_WINDOW_SIDE = 24
# The window reaches past the box, so that a shape that is too large is seen to be.
_MARGINS = (-0.15, -0.15, 0.15, 0.15)


class SilhouetteImplicit(Factored):
    """Estimates each object's amodal silhouette, and adds its code to the others (section 3.1).

    The first tenth of training teaches the estimator alone.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, extra_features=config.features)
        self.silhouette_head = SilhouetteHead(config.roi_channels)
        self.silhouette_encoder = SilhouetteEncoder(config.features)

    def encode(self, features: list[Tensor], regions: Regions) -> Tensor:
        return self._encode(features, regions)[0]

    def object_losses(
        self, features: list[Tensor], regions: Regions, batch: Batch, progress: float
    ) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        if progress < FIRST_STAGE:
            silhouettes = self.silhouette_head(self.encoder.pool(features, regions))
        else:
            codes, silhouettes = self._encode(features, regions)
            found, _, _ = self.decoding_losses(codes, regions, batch)
        return found | {"silhouette": implicit_loss(self.config, silhouettes, regions, batch.masks)}

    def _encode(self, features: list[Tensor], regions: Regions) -> tuple[Tensor, Tensor]:
        codes, pooled = self.encoder(features, regions)
        return with_silhouettes(codes, pooled, self.silhouette_head, self.silhouette_encoder)


class SilhouetteExplicit(Factored):
    """The baseline's network, trained also on the silhouettes that it casts (section 3.2)."""

    def object_losses(
        self, features: list[Tensor], regions: Regions, batch: Batch, progress: float
    ) -> dict[str, Tensor]:
        found, voxels, pose = self.decoding_losses(self.encode(features, regions), regions, batch)
        cast = explicit_loss(self.config, voxels, pose, regions, batch.masks)
        return found | {"projection": cast}


def with_silhouettes(
    codes: Tensor, roi_features: Tensor, head: SilhouetteHead, encoder: SilhouetteEncoder
) -> tuple[Tensor, Tensor]:
    """`codes` with those of the estimated silhouettes beside them, and the silhouettes."""
    silhouettes = head(roi_features)
    return torch.cat([codes, encoder(silhouettes)], 1), silhouettes


def implicit_loss(
    config: ModelConfig, silhouettes: Tensor, regions: Regions, masks: Tensor
) -> Tensor:
    """Equation 1 or 2, weighted, within each box."""
    compare = losses.bce_loss if config.silhouette_loss == "bce" else losses.mse_loss
    loss = compare(silhouettes, regions.crop_masks(masks, silhouettes.shape[1]))
    return config.silhouette_weight * loss


def explicit_loss(
    config: ModelConfig, voxels: Tensor, pose: Pose, regions: Regions, masks: Tensor
) -> Tensor:
    """Equation 10 or 11, weighted, in a window around each box."""
    windows = regions.shifted(voxels.new_tensor(_MARGINS))
    loss = losses.projection_loss(
        voxels,
        pose,
        windows.camera.crop(windows.boxes, (_WINDOW_SIDE, _WINDOW_SIDE)),
        windows.crop_masks(masks, _WINDOW_SIDE),
        kind="bce" if config.projection_loss == "bce" else "mse",
    )
    return config.projection_weight * loss
