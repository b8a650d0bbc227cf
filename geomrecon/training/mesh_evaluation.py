"""Scores a mesh model as Mesh R-CNN does on Pix3D, with the snapping paper's normal scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from geomrecon import metrics
from geomrecon._pytorch3d import Meshes
from geomrecon.data import Batch
from geomrecon.geometry.meshes import pack_verts, per_row, with_verts
from geomrecon.metrics import Objects
from geomrecon.metrics.detection import PIX3D_CRITERIA, mean_average_precision, pix3d_rows
from geomrecon.metrics.overlap import broadcast_box_iou
from geomrecon.models.mesh_targets import depth_ranges
from geomrecon.models.surfaces import with_meshes

CRITERIA = (*PIX3D_CRITERIA, "mesh, predicted depth")
SCORES = ("F1@0.3", "normal", "visible normal")
_KEPT_ABOVE = 0.3


@dataclass
class MeshEvaluation:
    """A mesh model's results on one dataset.

    Attributes:
        scores: `F1@0.3`, `normal` and `visible normal` for each true object, reconstructed from
            its true box and placed at its true distance.
        image_index: The image of each of those objects.
        labels: The class of each.
        detections: A row for each detection that was kept: its image, its label, its score, and
            whether it is right by box, by mask, by mesh, and by mesh at its predicted distance.
        classes: The names of the labels.
        num_images: In the dataset.

    Example:
        >>> from geomrecon import data, models, training
        >>> model = models.build("pixel2mesh", pretrained_backbone=False)
        >>> result = training.evaluate(model, data.Rooms(1, "test"), detect=False)
        >>> list(result.summary())
        ['F1@0.3', 'normal', 'visible normal']
    """

    scores: dict[str, Tensor]
    image_index: Tensor
    labels: Tensor
    detections: Tensor | None
    classes: list[str]
    num_images: int

    @property
    def average_precision(self) -> dict[str, float]:
        """For each criterion the mean over classes, and each class's own, as in `mesh/chair`."""
        if self.detections is None:
            return {}
        found = mean_average_precision(self.detections[:, 1:], self.labels, CRITERIA, by_class=True)
        names = {name: name for name in CRITERIA}
        for label in self.labels.unique().tolist():
            names |= {f"{name}/{self.classes[label]}": f"{name}/{label}" for name in CRITERIA}
        return {name: float(found[key]) for name, key in names.items()}

    def by_object(self) -> "MeshEvaluation":
        """Without the detections, and as if each object had an image of its own."""
        count = len(self.labels)
        return replace(self, detections=None, image_index=torch.arange(count), num_images=count)

    def summary(self, images: Tensor | None = None) -> dict[str, dict[str, float]]:
        """The mesh AP and each score's mean. Optionally on some `images`, which may repeat."""

        def rows(image_index: Tensor) -> Tensor | slice:
            if images is None:
                return slice(None)
            counts = images.bincount(minlength=self.num_images)
            return torch.repeat_interleave(counts[image_index.long()])

        objects = rows(self.image_index)
        means = {name: values[objects].mean() for name, values in self.scores.items()}
        if self.detections is not None:
            kept = self.detections[rows(self.detections[:, 0])][:, [1, 2, 5, 6]]
            found = mean_average_precision(kept, self.labels[objects], CRITERIA[2:], by_class=False)
            means = {name.replace("mesh", "mesh AP"): ap for name, ap in found.items()} | means
        return {name: {"mean": float(value)} for name, value in means.items()}


class MeshScorer:
    """Gathers a `MeshEvaluation`, batch by batch."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.scores, self.labels = (
            [torch.zeros(0, len(SCORES))],
            [torch.zeros(0, dtype=torch.int64)],
        )
        self.counts: list[int] = []
        self.detections: list[Tensor] = []

    def add(self, batch: Batch, given: list[Objects], found: list[Objects] | None) -> None:
        meshes, start = batch.posed_meshes(), 0
        distances = depth_ranges(meshes).mean(1)
        for image, count in enumerate(batch.counts):
            rows = slice(start, start := start + count)
            height, width = batch.image_sizes[image]
            true = Objects(
                boxes=batch.boxes[rows],
                labels=batch.labels[rows],
                masks=batch.seen_masks[rows, :height, :width],
                meshes=meshes[rows],
            )
            if count:
                placed = _moved_to(with_meshes(given[image]), distances[rows])
                self.scores.append(_surface_scores(placed, meshes[rows], batch, image, rows).cpu())
            if found is not None:
                matches = _match(with_meshes(found[image]), true, distances[rows])
                self.detections.append(
                    torch.nn.functional.pad(matches, (1, 0), value=len(self.counts))
                )
            self.counts.append(count)
        self.labels.append(batch.labels.cpu())

    def result(self) -> MeshEvaluation:
        return MeshEvaluation(
            dict(zip(SCORES, torch.cat(self.scores).unbind(1), strict=True)),
            torch.repeat_interleave(torch.tensor(self.counts)),
            torch.cat(self.labels),
            torch.cat(self.detections) if self.detections else None,
            self.classes,
            len(self.counts),
        )


def _surface_scores(pred: Meshes, true: Meshes, batch: Batch, image: int, rows: slice) -> Tensor:
    whole = metrics.compare_meshes(pred, true, thresholds=[0.3])
    # The faces of real furniture are wound either way, so the sign of a normal means nothing.
    assert whole.abs_normal_consistency is not None
    seen = metrics.visible_normal_consistency(
        pred, true, batch.camera[image], batch.seen_masks[rows]
    )
    return torch.stack([whole.f1[:, 0], whole.abs_normal_consistency, seen], 1)


def _match(found: Objects, true: Objects, distances: Tensor) -> Tensor:
    """Rows of label, score and the four criteria."""
    if not len(found) or not len(true):
        return torch.zeros(0, 2 + len(CRITERIA), dtype=torch.float64)
    nearest = broadcast_box_iou(found.boxes[:, None], true.boxes).argmax(1)
    placed = replace(found, meshes=_moved_to(found, distances[nearest]))
    with_truth, _ = pix3d_rows([placed], [true], PIX3D_CRITERIA, _KEPT_ABOVE)
    alone, _ = pix3d_rows([found], [true], ["mesh"], _KEPT_ABOVE)
    return torch.column_stack([with_truth, alone[:, 2]])


def _moved_to(objects: Objects, distances: Tensor) -> Meshes:
    """Scaled about the camera, which leaves the image and the depth extent as they are."""
    assert objects.meshes is not None and objects.distances is not None
    verts, offsets = pack_verts(objects.meshes)
    factors = per_row((distances / objects.distances)[:, None], offsets, verts)
    return with_verts(objects.meshes, verts * factors)
