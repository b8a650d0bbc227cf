"""The detection protocols of Factored3D and of Mesh R-CNN on Pix3D.

Each turns an image into rows of (label, score, one flag for each criterion), one a detection, and
the labels of its targets. Rows from any number of images and processes can then be joined.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from geomrecon._checks import check_choice, check_same_device, check_tensor
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import select
from geomrecon.metrics.matching import average_precision, match_detections
from geomrecon.metrics.objects import Objects
from geomrecon.metrics.overlap import broadcast_box_iou, paired_iou
from geomrecon.metrics.pose import rotation_error, scale_error, translation_error
from geomrecon.metrics.surfaces import compare_meshes

_TESTS = ("shape", "rot", "trans", "box2d", "scale")
FACTORED3D_CRITERIA = (
    "all",
    *(f"-{test}" for test in _TESTS),
    "box2d",
    *(f"box2d+{tests}" for tests in ("rot", "trans", "shape", "scale", "rot+shape")),
)
PIX3D_CRITERIA = ("box", "mask", "mesh")

Matching = Literal["best", "first"]
Rows = tuple[Tensor, Tensor]


def factored3d_ap(
    pred: Sequence[Objects],
    target: Sequence[Objects],
    *,
    threshold: float = 0.25,
    matching: Matching = "best",
) -> dict[str, Tensor]:
    """Average precision under the twelve criteria of the silhouette paper's Table 3.

    The tests are box IoU ≥ 0.5, voxel IoU ≥ 0.25, rotation error ≤ 30°, translation error ≤ 1
    and scale error ≤ 0.5. "-rot" is all but one, and "box2d+rot" only those named. Classes play
    no part.

    Args:
        pred: For each image, detections with `scores`, `voxels` and `pose`.
        target: For each image, objects with `voxels` and `pose`.
        threshold: A predicted voxel is occupied above this.
        matching: Which target a detection claims if several pass: `"best"`, the one of highest box
            IoU, or `"first"`, as in Factored3D's code, where the order of the targets matters.

    Example:
        >>> from geomrecon import Pose
        >>> shape = dict(boxes=torch.tensor([[0, 0, 4, 3]]), voxels=torch.ones(1, 2, 2, 2))
        >>> upside_down = Pose(torch.tensor([[0.0, 0.0, 0.0, 1.0]]), torch.zeros(1, 3))
        >>> pred = Objects(**shape, pose=upside_down, scores=torch.ones(1))
        >>> ap = factored3d_ap([pred], [Objects(**shape, pose=Pose.identity())])
        >>> ap["all"], ap["-rot"]
        (tensor(0.), tensor(1.))
    """
    rows = factored3d_rows(pred, target, threshold, matching)
    return mean_average_precision(*rows, FACTORED3D_CRITERIA, by_class=False)


def pix3d_ap(
    pred: Sequence[Objects],
    target: Sequence[Objects],
    *,
    criteria: Sequence[str] = PIX3D_CRITERIA,
    ignore_below: float | None = 0.3,
) -> dict[str, Tensor]:
    """Mesh R-CNN's box, mask and mesh average precision.

    A detection needs its target's class, and a box IoU, mask IoU or F1 at 0.3 above 0.5. "box" is
    the mean over the classes that have targets, and "box/3" the figure for class 3.

    Args:
        pred: For each image, detections with `scores`, `labels`, `masks` and `meshes`.
        target: For each image, objects with `labels`, `masks` and `meshes`.
        criteria: Leave out "mask" or "mesh" for a model that has none.
        ignore_below: A detection whose box IoU exceeds this with no target is neither true nor
            false, because Pix3D labels only one object an image. None counts every detection.

    Example:
        >>> chair = dict(boxes=torch.tensor([[0, 0, 4, 3]]), labels=torch.tensor([3]))
        >>> pix3d_ap([Objects(**chair, scores=torch.ones(1))], [Objects(**chair)], criteria=["box"])
        {'box': tensor(1.), 'box/3': tensor(1.)}
    """
    rows = pix3d_rows(pred, target, criteria, ignore_below)
    return mean_average_precision(*rows, criteria, by_class=True)


def factored3d_rows(
    pred: Sequence[Objects], target: Sequence[Objects], threshold: float, matching: Matching
) -> Rows:
    check_choice("matching", matching, get_args(Matching))

    def match(found: Objects, true: Objects, box_iou: Tensor) -> Tensor:
        pairs = torch.ones_like(box_iou).nonzero()
        poses, true_poses = _field("pose", found, true)
        pose, true_pose = poses[pairs[:, 0]], true_poses[pairs[:, 1]]
        passed = {
            "shape": paired_iou(*_grids("voxels", found, true), pairs, threshold) >= 0.25,
            "rot": rotation_error(pose.rotation, true_pose.rotation) <= 30,
            "trans": translation_error(pose.translation, true_pose.translation) <= 1,
            "box2d": box_iou.flatten() >= 0.5,
            "scale": scale_error(pose.scale, true_pose.scale) <= 0.5,
        }
        columns = [
            torch.stack([passed[test] for test in _tests_of(criterion)]).all(0)
            for criterion in FACTORED3D_CRITERIA
        ]
        is_match = torch.stack(columns, 1).unflatten(0, box_iou.shape)
        return is_match if matching == "first" else is_match * (1 + box_iou[..., None])

    return _rows(pred, target, match, len(FACTORED3D_CRITERIA), False, None)


def pix3d_rows(
    pred: Sequence[Objects],
    target: Sequence[Objects],
    criteria: Sequence[str],
    ignore_below: float | None,
) -> Rows:
    if isinstance(criteria, str):
        raise TypeError(f"criteria must be a list of names, got {criteria!r}")
    for criterion in criteria:
        check_choice("each of criteria", criterion, PIX3D_CRITERIA)

    def match(found: Objects, true: Objects, box_iou: Tensor) -> Tensor:
        labels, true_labels = _field("labels", found, true)
        candidates = labels[:, None] == true_labels
        if ignore_below is not None:
            candidates &= (box_iou > ignore_below).any(1, keepdim=True)
        pairs = candidates.nonzero()
        overlap = box_iou.new_zeros(*box_iou.shape, len(criteria))
        for column, criterion in zip(overlap.unbind(2), criteria, strict=True):
            if criterion == "box":
                column[candidates] = box_iou[candidates]
            elif criterion == "mask":
                column[candidates] = paired_iou(*_grids("masks", found, true), pairs, 0.5)
            else:
                column[candidates] = _mesh_f1(*_field("meshes", found, true), pairs)
        return overlap.where(overlap > 0.5, 0)

    return _rows(pred, target, match, len(criteria), True, ignore_below)


def mean_average_precision(
    detections: Tensor, target_labels: Tensor, criteria: Sequence[str], *, by_class: bool
) -> dict[str, Tensor]:
    classes, counts = (part.tolist() for part in target_labels.long().unique(return_counts=True))
    table = detections.new_zeros(len(criteria), len(classes), dtype=torch.float32)
    for column, (label, count) in enumerate(zip(classes, counts, strict=True)):
        _, scores, *flags = detections[detections[:, 0] == label].unbind(1)
        for row, is_true_positive in enumerate(flags):
            table[row, column] = average_precision(scores, is_true_positive, count)
    results = dict(zip(criteria, table.sum(1) / max(len(classes), 1), strict=True))
    if by_class:
        names = (f"{criterion}/{label}" for criterion in criteria for label in classes)
        results.update(zip(names, table.flatten(), strict=True))
    return results


def _rows(
    pred: Sequence[Objects],
    target: Sequence[Objects],
    match: Callable[[Objects, Objects, Tensor], Tensor],
    num_criteria: int,
    by_class: bool,
    ignore_below: float | None,
) -> Rows:
    for name, images in (("pred", pred), ("target", target)):
        if not isinstance(images, Sequence) or not all(isinstance(i, Objects) for i in images):
            raise TypeError(f"{name} must be a list with one Objects for each image")
    if len(pred) != len(target):
        raise ValueError(f"pred has {len(pred)} images but target has {len(target)}")

    def labels(side: str, objects: Objects) -> Tensor:
        values = (
            _needed(side, "labels", objects) if by_class else objects.boxes.new_zeros(len(objects))
        )
        return values.double().cpu()

    detections = [torch.zeros(0, 2 + num_criteria, dtype=torch.float64, device="cpu")]
    target_labels = [detections[0][:, 0]]
    for found, true in zip(pred, target, strict=True):
        if len(true):
            target_labels.append(labels("target", true))
        if not len(found):
            continue
        check_same_device(pred=found.boxes, target=true.boxes)
        scores = _needed("pred", "scores", found).detach()
        box_iou = broadcast_box_iou(found.boxes[:, None], true.boxes)
        overlap = (
            match(found, true, box_iou) if len(true) else box_iou.view(len(found), 0, num_criteria)
        )
        flags = match_detections(scores, overlap)
        rows = torch.column_stack([labels("pred", found), scores.double().cpu(), flags.cpu()])
        if ignore_below is not None:
            rows = rows[(box_iou > ignore_below).any(1).cpu()]
        detections.append(rows)
    return torch.cat(detections), torch.cat(target_labels)


def _tests_of(criterion: str) -> list[str]:
    if criterion.startswith("box2d"):
        return criterion.split("+")
    return [test for test in _TESTS if criterion != f"-{test}"]


def _mesh_f1(meshes: Meshes, true_meshes: Meshes, pairs: Tensor) -> Tensor:
    f1 = pairs.new_zeros(len(pairs), dtype=torch.float64)
    for target in pairs[:, 1].unique().tolist():
        chosen = pairs[:, 1] == target
        found = select(meshes, pairs[chosen, 0].tolist())
        scores = compare_meshes(found, select(true_meshes, [target]), thresholds=[0.3])
        f1[chosen] = scores.f1[:, 0].double()
    return f1


def _needed(side: str, name: str, objects: Objects) -> Any:
    if (value := getattr(objects, name)) is None:
        raise ValueError(f"each Objects of {side} needs its {name} for this protocol")
    return value


def _field(name: str, found: Objects, true: Objects) -> tuple[Any, Any]:
    return _needed("pred", name, found), _needed("target", name, true)


def _grids(name: str, found: Objects, true: Objects) -> tuple[Tensor, Tensor]:
    grids, true_grids = _field(name, found, true)
    check_tensor(f"pred's {name}", grids, ("N", *true_grids.shape[1:]))
    return grids, true_grids
