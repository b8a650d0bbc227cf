"""A dataset with a frozen backbone's features, computed once and kept on disk."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache, cached
from filelock import FileLock
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from geomrecon._files import PathLike
from geomrecon._pytorch3d import Meshes
from geomrecon.data import Batch, Sample, collate
from geomrecon.data.batch import cat_padded
from geomrecon.data.mesh_cache import CACHE_BYTES, total_bytes
from geomrecon.geometry import Camera, Pose
from geomrecon.geometry.meshes import from_lists
from geomrecon.models.backbone import Backbone
from geomrecon.models.tensor_files import Format
from geomrecon.training.datasets import Samples
from geomrecon.training.fingerprints import hash_dataset, hash_samples, hash_tensors
from geomrecon.training.hardware import has_bfloat16, loader_options

_FORMAT = Format("geomrecon features", version=1)
_BINARY_FIELDS = ("masks", "visible_masks", "voxels")
_PROBES = 8


@dataclass
class CachedSample(Sample):
    """Keeps what the models learn from: it has no depth, and its normals are rounded to bytes."""

    features: list[Tensor] = field(default_factory=list)


def collate_with_features(samples: Sequence[Sample]) -> tuple[Batch, list[Tensor] | None]:
    """The batch, and the backbone's output if the samples hold it."""
    stages = [sample.features for sample in samples if isinstance(sample, CachedSample)]
    if not stages:
        return collate(samples), None
    return collate(samples), [cat_padded(stage).float() for stage in zip(*stages, strict=True)]


class CachedFeatures:
    """One file an image, in a subfolder of `folder` named after the data and the weights.

    Call `fill` before reading. It runs on the CPU, and goes on where it was stopped.
    """

    def __init__(self, dataset: Samples, backbone: Backbone, folder: PathLike) -> None:
        self.dataset, self.backbone, self.classes = dataset, backbone, dataset.classes
        self.folder = Path(folder, _fingerprint(dataset, backbone))

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> CachedSample:
        stored, header = _FORMAT.read(self._path(range(len(self))[index]))
        binary: dict[str, Any] = {
            name: _unpack(stored[name], shape) for name, shape in header["binary"].items()
        }
        image = stored["image"].float().div_(255)
        meshes = [_read_mesh(self.folder / name) for name in header["meshes"]]
        return CachedSample(
            image=image,
            camera=Camera(stored["K"], image.shape[1:], None, header["orthographic"]),
            boxes=stored["boxes"],
            labels=stored["labels"],
            meshes=from_lists([verts for verts, _ in meshes], [faces for _, faces in meshes]),
            normal_map=stored["normals"].float().div_(127) if "normals" in stored else None,
            pose=Pose(*stored["pose"].split([4, 3, 3], 1)),
            name=header["name"],
            unpadded_size=header.get("unpadded_size") and tuple(header["unpadded_size"]),
            features=[stored[f"stride {s}"].movedim(3, 1) for s in self.backbone.strides],
            **binary,
        )

    def fill(self, progress: bool = True) -> "CachedFeatures":
        """Compute what is missing. Wait while another process fills the same directory."""
        if self._find_missing_indices():
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".lock"):
                if missing := self._find_missing_indices():
                    self._compute_features(missing, progress)
        return self

    def _find_missing_indices(self) -> list[int]:
        return [index for index in range(len(self)) if not self._path(index).exists()]

    def _compute_features(self, missing: list[int], progress: bool) -> None:
        """Uses one process for each of PyTorch's threads."""
        self._store(missing[-1:])
        needed = self._path(missing.pop()).stat().st_size * len(missing)
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise OSError(
                f"the cached features need {needed / 1e9:.1f} GB, but {self.folder.parent} has "
                f"{free / 1e9:.1f} GB free; set run.cache_folder, or run.cache_features=false"
            )
        workers = torch.get_num_threads() if len(missing) > 64 else 0
        loader: Any = DataLoader(missing, 4, collate_fn=self._store, **loader_options(workers))  # type: ignore[arg-type]
        with tqdm(total=len(missing), desc="features", unit="image", disable=not progress) as bar:
            for count in loader:
                bar.update(count)

    def _path(self, index: int) -> Path:
        return self.folder / f"{index}.safetensors"

    def _store(self, indices: list[int]) -> int:
        samples = [self.dataset[index] for index in indices]
        with torch.no_grad(), torch.autocast("cpu", enabled=has_bfloat16("cpu")):
            stages = self.backbone(cat_padded([sample.image[None] for sample in samples]))
        for row, (index, sample) in enumerate(zip(indices, samples, strict=True)):
            pose = sample.pose
            binary = {
                n: getattr(sample, n) for n in _BINARY_FIELDS if getattr(sample, n) is not None
            }
            tensors = {
                "image": (sample.image * 255).round().byte(),
                "K": sample.camera.K,
                "boxes": sample.boxes,
                "labels": sample.labels,
                "pose": torch.cat([pose.rotation, pose.translation, pose.scale], 1),
                **{
                    name: torch.from_numpy(np.packbits(bits.numpy()))
                    for name, bits in binary.items()
                },
            }
            for stride, stage in zip(self.backbone.strides, stages, strict=True):
                tensors[f"stride {stride}"] = stage[row : row + 1].movedim(1, 3).bfloat16()
            if sample.normal_map is not None:
                tensors["normals"] = (sample.normal_map.clamp(-1, 1) * 127).round().char()
            header = {
                "meshes": [self._store_mesh(sample.meshes, i) for i in range(len(sample.meshes))],
                "name": sample.name,
                "unpadded_size": sample.unpadded_size,
                "orthographic": sample.camera.orthographic,
                "binary": {name: bits.shape for name, bits in binary.items()},
            }
            _FORMAT.write(self._path(index), tensors, header)
        return len(indices)

    def _store_mesh(self, meshes: Meshes, index: int) -> str:
        """Named after its content, so that a mesh in many images is kept once."""
        tensors = {"verts": meshes.verts_list()[index], "faces": meshes.faces_list()[index].int()}
        digest = hashlib.sha256(b"".join(part.numpy().tobytes() for part in tensors.values()))
        path = self.folder / f"mesh-{digest.hexdigest()[:32]}.safetensors"
        if not path.exists():
            _FORMAT.write(path, tensors, None)
        return path.name


@cached(LRUCache(CACHE_BYTES, total_bytes), lock=Lock())
def _read_mesh(path: Path) -> tuple[Tensor, Tensor]:
    stored, _ = _FORMAT.read(path)
    return stored["verts"].clone(), stored["faces"].long()


def _unpack(bits: Tensor, shape: list[int]) -> Tensor:
    return torch.from_numpy(np.unpackbits(bits.numpy(), count=math.prod(shape)).view(bool)).view(
        shape
    )


def _fingerprint(dataset: Samples, backbone: Backbone) -> str:
    digests = (
        hash_dataset(dataset),
        # A few decoded samples detect a change in the code that reads or generates the data.
        hash_samples(dataset, range(0, len(dataset), len(dataset) // _PROBES + 1)),
        hash_tensors(backbone.state_dict().values()),
    )
    return hashlib.sha256(f"{_FORMAT} {backbone.strides} {digests}".encode()).hexdigest()[:16]
