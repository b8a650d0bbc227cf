"""Digests of content. Moving, copying or touching a file leaves them unchanged."""

import hashlib
import json
import random
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from geomrecon import io
from geomrecon._pytorch3d import Meshes
from geomrecon.data import Pix3D, Rooms, Sample, SceneFolder
from geomrecon.data.records import RecordDataset, list_record_files
from geomrecon.training.config import Config
from geomrecon.training.datasets import Samples
from geomrecon.training.paths import expand_path

_PROBE_COUNT = 32  # Enough to detect an augmentation that applies to a fraction of the reads.


def compute_run_fingerprints(config: Config, datasets: Mapping[str, Samples]) -> dict[str, str]:
    """The digest of each input of a run, keyed by the name that an error message gives it."""
    fingerprints = {
        f"the {split} split": _hash_split(split, dataset) for split, dataset in datasets.items()
    }
    for name in ("start_from", "detector_from"):
        if (path := getattr(config.train, name)) is not None:
            if (digest := _hash_file(Path(expand_path(path)))) is None:
                raise FileNotFoundError(f"train.{name} must be a weights file, got {path!r}")
            fingerprints[f"train.{name}"] = digest
    return fingerprints


def hash_dataset(dataset: Samples) -> str:
    """Covers the classes in order, and everything that the samples are computed from."""
    describe = _DESCRIBERS.get(type(dataset))
    description = describe(dataset) if describe else hash_samples(dataset, range(len(dataset)))
    return _hash_description(dataset, description)


def _hash_split(split: str, dataset: Samples) -> str:
    """`hash_dataset`, unless the dataset's own random generator would change it at every start."""
    if type(dataset) not in _DESCRIBERS:
        indices = [number * len(dataset) // _PROBE_COUNT for number in range(_PROBE_COUNT)]
        if hash_samples(dataset, indices) != hash_samples(dataset, indices):
            warnings.warn(
                f"the samples of the {split} split differ between reads, so a resumed run checks "
                "only that split's classes and length",
                stacklevel=1,
            )
            return _hash_description(dataset, None)
    return hash_dataset(dataset)


def _hash_description(dataset: Samples, description: Any) -> str:
    text = json.dumps([list(dataset.classes), len(dataset), description], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def hash_samples(dataset: Samples, indices: Iterable[int]) -> str:
    # Seeded, so that a dataset with random augmentation has a reproducible digest.
    with isolate_rng(include_cuda=False):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        return hash_tensors(tensor for index in indices for tensor in _list_tensors(dataset[index]))


def hash_tensors(tensors: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _list_tensors(sample: Sample) -> list[torch.Tensor]:
    values = [getattr(sample, field.name) for field in fields(Sample)]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    return [*tensors, sample.camera.K, sample.pose.matrix(), *_list_mesh_tensors(sample.meshes)]


def _list_mesh_tensors(meshes: Meshes) -> list[torch.Tensor]:
    return [*meshes.verts_list(), *meshes.faces_list()]


def _describe_rooms(rooms: Rooms) -> list[Any]:
    # An id starts with the name of the furniture's directory or library, which may be renamed.
    source_indices: dict[str, int] = {}
    furniture = []
    for model in rooms.models.values():
        source, _, name = model.id.partition("/")
        source_index = source_indices.setdefault(source, len(source_indices))
        furniture.append([source_index, name, model.file and _hash_file(model.file)])
    options = [rooms.split, rooms.seed, rooms.image_size, rooms.voxel_resolution, rooms.augment]
    return [options, furniture]


def _describe_records(dataset: RecordDataset) -> list[Any]:
    return [
        [dataset.image_size, dataset.voxel_resolution],
        [record.model_dump(exclude_defaults=True) for record in dataset.records],
        [_hash_file(path) for path in list_record_files(dataset)],
    ]


# By exact type: a subclass may compute its samples from anything.
_DESCRIBERS: dict[type, Callable[[Any], list[Any]]] = {
    Rooms: _describe_rooms,
    SceneFolder: _describe_records,
    Pix3D: _describe_records,
}


def _hash_file(path: Path) -> str | None:
    """None for a missing file, which the dataset reports when its record is loaded."""
    if not path.is_file():
        return None
    if path.suffix.lower() == ".gltf":  # Its geometry may be in side files.
        return hash_tensors(_list_mesh_tensors(io.load_mesh(path)))
    status = path.stat()
    return _hash_bytes(
        path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )


@lru_cache(maxsize=1 << 18)
def _hash_bytes(path: Path, _file_status: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
