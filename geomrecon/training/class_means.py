"""The predictor to beat: it knows each object's class, and never looks at the image."""

from collections.abc import Iterable

import torch

from geomrecon.data import Sample
from geomrecon.geometry import Pose, RotationBins
from geomrecon.training.voxel_evaluation import THRESHOLDS, Evaluation, score_objects


class ClassMeans:
    """Each class's mean occupancy, rotation and translation, and geometric mean scale."""

    def __init__(self, samples: Iterable[Sample], num_classes: int) -> None:
        each_labels, poses, sums = [], [], None
        for sample in samples:
            voxels = _voxels(sample).float()
            sums = voxels.new_zeros(num_classes, *voxels.shape[1:]) if sums is None else sums
            sums.index_add_(0, sample.labels, voxels)
            each_labels.append(sample.labels)
            poses.append(sample.pose)
        if sums is None:
            raise ValueError("samples must not be empty")
        labels, pose = torch.cat(each_labels), Pose.cat(poses)
        counts = labels.bincount(minlength=num_classes)
        self.voxels = sums / counts.clamp_min(1).view(-1, 1, 1, 1)
        self.pose = Pose.cat(
            [
                _mean_pose(pose[labels == label] if counts[label] else pose)
                for label in range(num_classes)
            ]
        )

    def evaluate(self, samples: Iterable[Sample]) -> Evaluation:
        rows = [
            score_objects(self.voxels[s.labels], self.pose[s.labels], _voxels(s), s.pose)
            for s in samples
        ]
        counts = torch.tensor([len(row["iou"]) for row in rows])
        scores = {name: torch.cat([row[name] for row in rows]) for name in THRESHOLDS}
        return Evaluation(scores, torch.repeat_interleave(counts), {})


def _voxels(sample: Sample) -> torch.Tensor:
    if sample.voxels is None:
        raise ValueError("the dataset must give voxels")
    return sample.voxels


def _mean_pose(pose: Pose) -> Pose:
    rotation = RotationBins.fit(pose.rotation, 1, generator=torch.Generator()).centres
    return Pose(rotation, pose.translation.mean(0, True), pose.scale.log().mean(0, True).exp())
