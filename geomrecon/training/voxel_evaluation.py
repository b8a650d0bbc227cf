"""Scores a voxel model as the silhouette paper does."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from geomrecon import metrics
from geomrecon.data import Batch
from geomrecon.geometry import Pose
from geomrecon.metrics import Objects
from geomrecon.models.surfaces import OCCUPANCY_THRESHOLD

THRESHOLDS = {
    "iou": (0.25, 0.5),
    "rotation": (30, 10, 5),
    "translation": (1, 0.5, 0.1),
    "scale": (0.5, 0.3, 0.2),
}


@dataclass
class Evaluation:
    """A voxel model's results on one dataset.

    Attributes:
        scores: For `iou`, `rotation`, `translation` and `scale`, one value for each true object,
            reconstructed from its true box.
        image_index: The image of each of those objects.
        average_precision: From the model's own detections: Table 3's criteria, and `box AP50`,
            the mean over classes of the box AP at an IoU of 0.5.

    Example:
        >>> from geomrecon import data, models, training
        >>> model = models.build("factored", pretrained_backbone=False)
        >>> result = training.evaluate(model, data.Rooms(1, "test"), detect=False)
        >>> list(result.scores)
        ['iou', 'rotation', 'translation', 'scale']
    """

    scores: dict[str, Tensor]
    image_index: Tensor
    average_precision: dict[str, float]

    def summary(self, objects: Tensor | None = None) -> dict[str, dict[str, float]]:
        """Tables 1 and 2, by score. Optionally on some `objects`, which may repeat."""
        rows = slice(None) if objects is None else objects
        summaries = {
            name: metrics.summarize(values[rows], THRESHOLDS[name], higher_is_better=name == "iou")
            for name, values in self.scores.items()
        }
        return {
            name: {k: float(v) for k, v in summary.items()} for name, summary in summaries.items()
        }


def score_objects(
    voxels: Tensor, pose: Pose, true_voxels: Tensor, true_pose: Pose
) -> dict[str, Tensor]:
    return {
        "iou": metrics.voxel_iou(voxels, true_voxels, OCCUPANCY_THRESHOLD),
        "rotation": metrics.rotation_error(pose.rotation, true_pose.rotation),
        "translation": metrics.translation_error(pose.translation, true_pose.translation),
        "scale": metrics.scale_error(pose.scale, true_pose.scale),
    }


class VoxelScorer:
    def __init__(self) -> None:
        self.table = metrics.Factored3DAP()
        self.boxes = metrics.Pix3DAP(criteria=["box"], ignore_below=None)
        self.rows: list[dict[str, Tensor]] = []
        self.counts: list[int] = []

    def add(self, batch: Batch, given: list[Any], found: list[Objects] | None) -> None:
        if batch.voxels is None:
            raise ValueError("the dataset must give voxels")
        voxels, pose = torch.cat([o.voxels for o in given]), Pose.cat([o.pose for o in given])
        self.rows.append(score_objects(voxels, pose, batch.voxels, batch.pose))
        self.counts += batch.counts
        if found is not None:
            truth = _truth(batch, batch.voxels)
            self.table.update(found, truth)
            self.boxes.update(found, truth)

    def result(self) -> Evaluation:
        precision = {}
        if self.table.update_called:
            precision = self.table.compute() | {"box AP50": self.boxes.compute()["box"]}
        return Evaluation(
            {name: torch.cat([row[name] for row in self.rows]).cpu() for name in THRESHOLDS},
            torch.repeat_interleave(torch.tensor(self.counts)),
            {name: float(value) for name, value in precision.items()},
        )


def _truth(batch: Batch, voxels: Tensor) -> list[Objects]:
    rows = torch.arange(len(batch.boxes), device=batch.boxes.device).split(batch.counts)
    return [
        Objects(boxes=batch.boxes[i], labels=batch.labels[i], voxels=voxels[i], pose=batch.pose[i])
        for i in rows
    ]
