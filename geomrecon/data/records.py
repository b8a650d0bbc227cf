"""Turns records of files into samples. `Pix3D` and `SceneFolder` differ only in their index."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from geomrecon import io
from geomrecon._checks import MAX_GRID_SIDE, as_count, as_image_size
from geomrecon._files import PathLike, edition_of
from geomrecon._pytorch3d import Meshes
from geomrecon.data.mesh_cache import CachedMesh, load_shape
from geomrecon.data.resizing import resize_sample
from geomrecon.data.sample import Sample
from geomrecon.data.schema import Placement, Record, check_rotation
from geomrecon.geometry import Camera, Pose, affine
from geomrecon.geometry.rotations import quaternion_to_matrix
from geomrecon.io.arrays import as_float_tensor, read_npy
from geomrecon.io.cameras import camera_from_fields
from geomrecon.io.errors import reading, suffix_of
from geomrecon.ops import rasterize


class _Object(NamedTuple):
    shape: CachedMesh
    pose: Pose
    mask: Tensor  # (1, H, W)
    visible_mask: Tensor | None


class RecordDataset(Dataset[Sample]):
    """Opens no file of a record until that record is asked for.

    Attributes:
        classes: The names that `labels` index.
        records: What the index says of each image, with paths relative to `root`.
    """

    def __init__(
        self,
        root: PathLike,
        classes: Sequence[str],
        records: Mapping[str, Record],
        image_size: Sequence[int] | None,
        voxel_resolution: int | None,
    ) -> None:
        """Each key of `records` tells the reader of an error where to find that record."""
        self.root = Path(root).resolve()
        self.classes = tuple(classes)
        self.records = list(records.values())
        self.image_size = None if image_size is None else as_image_size("image_size", image_size)
        if voxel_resolution is not None:
            voxel_resolution = as_count("voxel_resolution", voxel_resolution, MAX_GRID_SIDE)
        self.voxel_resolution = voxel_resolution
        self._places = list(records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:
        with _prefix_errors(self.locate(index)):
            sample = self._load(self.records[index])
        return sample if self.image_size is None else resize_sample(sample, self.image_size)

    def locate(self, index: int) -> str:
        """A record's place in the file that lists it, and its name."""
        record = self.records[index]
        return f"{self._places[index]} ({record.name or record.image})"

    def edition(self) -> str:
        """Differs once a record, or a file that one names, has changed."""
        files = list_record_files(self)
        return repr([self.classes, self.records, [edition_of(f) for f in files if f.exists()]])

    def _load(self, record: Record) -> Sample:
        with _prefix_errors("camera"):
            camera, world_to_camera = _camera(record)
        image = self._read("image", record.image, io.load_image, camera)[0]
        objects = []
        for number, placement in enumerate(record.objects):
            with _prefix_errors(f"objects[{number}]"):
                objects.append(self._load_object(placement, camera, world_to_camera))

        no_masks = torch.zeros(0, *camera.image_size, dtype=torch.bool)
        masks = torch.cat([no_masks, *(item.mask for item in objects)])
        labels = [self.classes.index(placement.label) for placement in record.objects]
        shapes = [item.shape for item in objects]
        sample = Sample(
            image=image,
            camera=camera,
            boxes=torch.tensor([_box(mask) for mask in masks], dtype=torch.float32).view(-1, 4),
            labels=torch.tensor(labels, dtype=torch.int64),
            masks=masks,
            meshes=Meshes(
                [shape.verts.clone() for shape in shapes], [shape.faces.clone() for shape in shapes]
            ),
            pose=Pose.cat([item.pose for item in objects]),
            name=record.name or record.image,
        )
        if self.voxel_resolution:
            no_voxels = torch.zeros(0, *[self.voxel_resolution] * 3, dtype=torch.bool)
            sample.voxels = torch.cat([no_voxels, *(shape.voxels for shape in shapes)])
        visible = [item.visible_mask for item in objects if item.visible_mask is not None]
        if len(visible) == len(objects):
            sample.visible_masks = torch.cat([no_masks, *visible])
        if record.depth:
            sample.depth = self._read("depth", record.depth, _load_depth, camera)[0]
        if record.normal_map:
            normal_map = self._read("normal_map", record.normal_map, io.load_normal_map, camera)
            sample.normal_map = normal_map[0].float()
        return sample

    def _load_object(self, fields: Placement, camera: Camera, world_to_camera: Tensor) -> _Object:
        with _prefix_errors("mesh"):
            path = self._file(fields.mesh)
            shape = load_shape(path, fields.up, fields.front, self.voxel_resolution)
        pose = Pose.from_matrix(world_to_camera @ _matrix(fields) @ shape.to_file_frame)
        pose = pose.to(torch.float32)
        if fields.mask:
            mask = self._read("mask", fields.mask, io.load_mask, camera)
            if not mask.any():
                raise ValueError(f"mask: {fields.mask} is empty")
        else:
            posed = pose.transform_meshes(Meshes([shape.verts], [shape.faces]))
            mask = rasterize(posed, camera).mask
            if not mask.any():
                centre = ", ".join(f"{value:.3g}" for value in pose.translation[0].tolist())
                raise ValueError(
                    f"the posed mesh covers no pixel; its centre is at ({centre}), "
                    "for a camera that looks along +z with x right and y down"
                )
        visible = None
        if fields.visible_mask:
            visible = self._read("visible_mask", fields.visible_mask, io.load_mask, camera)
        return _Object(shape, pose, mask, visible)

    def _read(self, field: str, file: str, load: Callable[[Path], Tensor], view: Camera) -> Tensor:
        """A batch of one picture, of the camera's size."""
        with _prefix_errors(field):
            picture = load(self._file(file))
            if len(picture) != 1:
                raise ValueError(f"{file} must hold one picture, but holds {len(picture)}")
            if picture.shape[-2:] != view.image_size:
                raise ValueError(
                    f"{file} has (height, width) {tuple(picture.shape[-2:])}, "
                    f"but the camera's image_size is {view.image_size}"
                )
        return picture

    def _file(self, relative: str) -> Path:
        path = _resolve_unicode(self.root, relative)
        if not path.resolve().is_relative_to(self.root):
            raise ValueError(f"{relative} is a link that leads out of the dataset's folder")
        return path


def list_record_files(dataset: RecordDataset) -> list[Path]:
    """Each file that the records name, once, at the path from which it is loaded."""
    names = []
    for record in dataset.records:
        names += [record.image, record.depth, record.normal_map]
        names += [name for o in record.objects for name in (o.mesh, o.mask, o.visible_mask)]
    return [_resolve_unicode(dataset.root, name) for name in dict.fromkeys(names) if name]


def _resolve_unicode(root: Path, relative: str) -> Path:
    """`root / relative`, with each component in the normalization form that it has on disk."""
    if relative.isascii():
        return root / relative
    path = root
    for name in relative.split("/"):
        spellings = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
        path /= next((spelling for spelling in spellings if (path / spelling).exists()), name)
    return path


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from error
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        raise type(error)(f"{location}: {cause}") from error


def _camera(record: Record) -> tuple[Camera, Tensor]:
    """The camera in its own frame, and the float64 motion from the record's world into it."""
    camera = camera_from_fields(record.camera, torch.float64)
    if len(camera) != 1:
        raise ValueError(f"must be one camera, but is {len(camera)}")
    with _prefix_errors("the upper left 3×3 of world_to_camera"):
        check_rotation(camera.extrinsics()[0, :3, :3].tolist())
    own = Camera._from_valid(camera.K.float(), camera.image_size, orthographic=camera.orthographic)
    return own, camera.extrinsics()


def _matrix(placement: Placement) -> Tensor:
    rotation, translation, scale = (
        torch.tensor([values], dtype=torch.float64)
        for values in (placement.rotation, placement.translation, placement.scale)
    )
    if rotation.ndim == 2:
        rotation = quaternion_to_matrix(rotation)
    return affine.homogeneous(rotation * scale, translation)


def _box(mask: Tensor) -> list[int]:
    # NumPy reduces booleans many times faster than PyTorch does.
    columns, rows = (np.flatnonzero(mask.numpy().any(axis)) for axis in (0, 1))
    return [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]


def _load_depth(path: Path) -> Tensor:
    suffix_of(path, (".npy",))
    with reading(path):
        depth = as_float_tensor(read_npy(path)).float().nan_to_num(0, 0, 0)
        if depth.ndim == 3 and 1 in (depth.shape[0], depth.shape[2]):
            depth = depth.squeeze(2 if depth.shape[2] == 1 else 0)
        if depth.ndim != 2:
            raise ValueError(f"its shape must be (H, W), but is {tuple(depth.shape)}")
        if (depth < 0).any():
            raise ValueError("it holds negative depths; mark an unknown depth with 0")
    return depth[None]
