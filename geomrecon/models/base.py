"""What every reference model shares: a backbone, a detector, and the way from images to objects."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from geomrecon._checks import as_float, check_type, common_batch
from geomrecon.data import Batch, Sample
from geomrecon.geometry import Camera
from geomrecon.metrics import Objects
from geomrecon.models.backbone import Backbone
from geomrecon.models.config import ModelConfig
from geomrecon.models.detector import Detector
from geomrecon.models.regions import Regions


class Model(nn.Module, ABC):
    """A subclass adds heads, and fills in `reconstruct` and `object_losses`.

    Example:
        >>> from geomrecon import data, models
        >>> model = models.build("factored", pretrained_backbone=False)
        >>> list(model.losses(data.collate([data.Rooms(1)[0]]), parts=["objects"]))
        ['rotation', 'scale', 'translation', 'voxel']
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = Backbone(config.backbone, config.finest_stride)
        self.backbone.requires_grad_(not config.freeze_backbone)
        self.detector = Detector(self.backbone.channels, config)

    @abstractmethod
    def reconstruct(self, features: list[Tensor], regions: Regions) -> dict[str, Any]:
        """Fields of `Objects`, each with one item a region."""

    @abstractmethod
    def object_losses(
        self, features: list[Tensor], regions: Regions, batch: Batch, progress: float
    ) -> dict[str, Tensor]:
        """Weighted losses. Region i shows object i of `batch`."""

    def prepare(self, samples: Iterable[Sample]) -> None:
        """Adapt to some of the training data, once, before training."""

    def forward(
        self,
        images: Tensor,
        camera: Camera,
        boxes: Sequence[Tensor] | None = None,
        *,
        image_sizes: Sequence[tuple[int, int]] | None = None,
        features: list[Tensor] | None = None,
        normal_map: Tensor | None = None,
    ) -> list[Objects]:
        """The objects of each image, posed in its camera's frame.

        Args:
            images: (B, 3, H, W) from 0 to 1, at about the resolution that the model was trained on.
            camera: One camera or B, of that size.
            boxes: For each image, (n, 4) amodal boxes to use in place of detections. The results
                then have no scores, labels or masks.
            image_sizes: Each image's (H, W) before padding, which is then its masks' size.
            features: The backbone's output for `images`, if already known.
            normal_map: (B, 3, H, W) of any resolution, in the camera frame. A model that snaps
                uses it in place of its own estimate.
        """
        check_type("camera", camera, Camera)
        images = as_float("images", images, ("B", 3, *camera.image_size)).float()
        if common_batch(images=images, camera=camera) != len(images):
            raise ValueError(f"camera must hold one camera, as images does, got {len(camera)}")
        if boxes is not None and (isinstance(boxes, Tensor) or len(boxes) != len(images)):
            raise ValueError(f"boxes must be a list of {len(images)} (n, 4) tensors, one an image")
        if normal_map is not None:
            if self.config.snapping == "off":
                raise ValueError("normal_map is for a model that snaps, and this one does not")
            normal_map = as_float("normal_map", normal_map, (len(images), 3, "H", "W")).float()
        if not len(images):
            return []
        features = self.backbone(images) if features is None else features
        sizes = list(image_sizes or [camera.image_size] * len(images))
        found = (
            self.detector(features, sizes) if boxes is None else [Objects(boxes=b) for b in boxes]
        )
        regions = Regions.from_boxes([f.boxes for f in found], camera, sizes)
        fields = self.reconstruct(features, replace(regions, normal_map=normal_map))
        results, start = [], 0
        for objects in found:
            rows = slice(start, start := start + len(objects))
            results.append(
                replace(objects, **{name: value[rows] for name, value in fields.items()})
            )
        return results

    def predict(
        self, batch: Batch, *, detect: bool = False, features: list[Tensor] | None = None
    ) -> list[Objects]:
        """`forward` on a dataset's batch: from its true boxes, or with `detect` from its own."""
        return self(
            batch.images,
            batch.camera,
            None if detect else batch.boxes.split(batch.counts),
            image_sizes=batch.image_sizes,
            features=features,
            normal_map=batch.normals() if self.needs_normal_map else None,
        )

    @property
    def needs_normal_map(self) -> bool:
        """Whether it was set up to snap to given normals."""
        return self.config.snapping != "off" and self.config.normals == "given"

    def losses(
        self,
        batch: Batch,
        *,
        parts: Sequence[str] = ("detector", "objects"),
        progress: float = 1.0,
        features: list[Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Named, weighted losses, to be summed.

        Args:
            batch: From `geomrecon.data.collate`. It may hold no objects.
            parts: Whose losses: the detector's, the object heads', or both.
            progress: The share of training that is done, for a model that trains in stages.
            features: The backbone's output for the batch, if already known.
        """
        check_type("batch", batch, Batch)
        if not parts or not set(parts) <= {"detector", "objects"}:
            raise ValueError(f"parts must list 'detector', 'objects' or both, got {parts!r}")
        if ((batch.labels < 0) | (batch.labels >= self.config.num_classes)).any():
            raise ValueError(
                f"labels must be from 0 to {self.config.num_classes - 1}, "
                f"got {batch.labels.unique().tolist()}"
            )
        features = self.backbone(batch.images) if features is None else features
        losses = self.detector.losses(features, batch) if "detector" in parts else {}
        if "objects" in parts:
            regions = Regions.from_boxes(
                batch.boxes.split(batch.counts), batch.camera, batch.image_sizes
            )
            if self.training:
                regions = regions.shifted(self.config.box_jitter * torch.randn_like(regions.boxes))
            losses |= self.object_losses(features, regions, batch, progress)
        return losses
