"""The dataset that a configuration names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from geomrecon._checks import check_choice
from geomrecon.data import Pix3D, Rooms, Sample, SceneFolder
from geomrecon.data.furniture import SPLITS
from geomrecon.training.config import DataConfig
from geomrecon.training.paths import expand_path


class Samples(Protocol):
    """Any dataset of `Sample`s."""

    @property
    def classes(self) -> Sequence[str]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Sample: ...


def open_dataset(data: DataConfig, split: str, voxel_resolution: int = 32) -> Samples:
    """The `train`, `val` or `test` split.

    Example:
        >>> len(open_dataset(DataConfig(), "val"))
        300
    """
    check_choice("split", split, SPLITS)
    data = replace(data)  # Validates fields that were assigned after construction.
    if (name := data.splits.get(split)) is None:
        raise ValueError(f"data.splits.{split} names no split")
    size = data.image_size
    if data.root is not None:
        kind = Pix3D if data.kind == "pix3d" else SceneFolder
        return kind(
            expand_path(data.root),
            None if name == "all" else name,
            image_size=size,
            voxel_resolution=voxel_resolution,
        )
    check_choice(f"data.splits.{split} of generated rooms", name, SPLITS)
    furniture = data.furniture if split == "train" else data.test_furniture or data.furniture
    return Rooms(
        data.rooms[split],
        name,
        furniture=furniture,
        seed=data.seed,
        image_size=size,
        voxel_resolution=voxel_resolution,
        augment=data.augment and split == "train",
    )


def open_training_datasets(data: DataConfig, voxel_resolution: int) -> dict[str, Samples]:
    """The `train` split and, if `data` names one, the `val` split."""
    splits = ["train", "val"] if data.splits.get("val") else ["train"]
    return {split: open_dataset(data, split, voxel_resolution) for split in splits}


def select_training_datasets(datasets: Mapping[str, Samples]) -> dict[str, Samples]:
    """Check the `train` and `val` splits, and omit an empty `val`."""
    for split in datasets:
        check_choice("each key of datasets", split, ("train", "val"))
    selected = {split: dataset for split, dataset in datasets.items() if len(dataset)}
    if "train" not in selected:
        raise ValueError("the training split has no images")
    train_classes = list(selected["train"].classes)
    if "val" in selected and list(selected["val"].classes) != train_classes:
        raise ValueError(
            f"the val split must have the train split's classes, {train_classes}, "
            f"got {list(selected['val'].classes)}"
        )
    return selected
