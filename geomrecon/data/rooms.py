"""Generated rooms, with exact ground truth."""

import math
import operator
import sys
from collections.abc import Sequence
from os import PathLike as OsPathLike
from random import Random
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from geomrecon._checks import MAX_GRID_SIDE, as_count, as_image_size, check_choice
from geomrecon._files import PathLike, edition_of
from geomrecon._pytorch3d import Meshes
from geomrecon.data.furniture import CLASSES, SPLITS, FurnitureModel, list_furniture
from geomrecon.data.furniture_shape import FurnitureShape
from geomrecon.data.resizing import resize_sample
from geomrecon.data.room_layout import Room
from geomrecon.data.room_photos import photograph
from geomrecon.data.room_shading import shade
from geomrecon.data.sample import Sample
from geomrecon.geometry import Camera, Pose

_CLASS_WEIGHTS = dict(zip(CLASSES, (1, 2, 1, 1.1, 1.3, 1), strict=True))
# Under `augment`: the share of rooms that are close-ups, and their widths as shares of the image's.
_CLOSE_UPS, _WIDTHS = 0.35, (0.5625, 0.75, 0.75, 1, 1)


class Rooms(Dataset[Sample]):
    """Cluttered rooms of beds, chairs, desks, sofas, tables and televisions, drawn on demand.

    A room depends on its index and on the arguments after `size`, and on nothing else. No
    furniture model is in two splits, whatever the seed. Every field of `Sample` is filled, in
    metres and in the camera frame.

    Args:
        size: How many rooms.
        split: "train", "val" or "test".
        furniture: One source or several, which are drawn from equally often. Each is "procedural",
            a folder with a subfolder of meshes for each class, a Sweet Home 3D library (`.sh3f`)
            or a folder of libraries.
        seed: Chooses the rooms.
        image_size: (H, W).
        voxel_resolution: Cells a side, or None for no voxels.
        augment: Whether to draw other rooms, which are more like photos, for training.

    Attributes:
        classes: The names of the labels.
        models: The split's furniture by id, each with its `creator` and `licence`.

    Example:
        >>> rooms = Rooms(100, "val")
        >>> sample = rooms[0]
        >>> sample.image.shape, sample.voxels.shape[1:]
        (torch.Size([3, 192, 256]), torch.Size([32, 32, 32]))
        >>> len(rooms.furniture_ids(0)) == len(sample.labels)
        True
    """

    classes = CLASSES

    def __init__(
        self,
        size: int,
        split: str = "train",
        *,
        furniture: PathLike | Sequence[PathLike] = ("procedural",),
        seed: int = 0,
        image_size: Sequence[int] = (192, 256),
        voxel_resolution: int | None = 32,
        augment: bool = False,
    ) -> None:
        check_choice("split", split, SPLITS)
        self.size = as_count("size", size, sys.maxsize, least=0)
        self.split, self.augment = split, augment
        self.seed = as_count("seed", seed, 2**64 - 1, least=0)
        self.image_size = as_image_size("image_size", image_size)
        if voxel_resolution is not None:
            voxel_resolution = as_count("voxel_resolution", voxel_resolution, MAX_GRID_SIDE)
        self.voxel_resolution = voxel_resolution
        sources = [furniture] if isinstance(furniture, str | OsPathLike) else list(furniture)
        if not sources:
            raise ValueError("furniture must name at least one source")

        self.models: dict[str, FurnitureModel] = {}
        self._sources: list[dict[str, list[FurnitureModel]]] = []
        for source in sources:
            self._sources.append({})
            for model in list_furniture(source, split):
                if model.id in self.models:
                    raise ValueError(f"furniture has two sources that both offer {model.id}")
                self.models[model.id] = model
                self._sources[-1].setdefault(CLASSES[model.label], []).append(model)
        self._shapes: dict[str, FurnitureShape] = {}
        self._latest: tuple[int, list[str]] = (-1, [])

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Sample:
        index = self._checked(index)
        room, close_up = self._furnished(index)
        image, depth, normal_map = shade(room, room.rng)
        if self.augment:
            image = photograph(image, room.owner >= 0, close_up, room.rng)
        owners, pieces = list(room.objects), list(room.objects.values())
        shapes = [piece.shape for piece in pieces]
        models = [shape.model for shape in shapes if shape.model]
        self._latest = index, [model.id for model in models]

        masks = np.zeros((len(pieces), *room.image_size), bool)
        placements = np.empty((len(pieces), 10), np.float32)
        for mask, placement, piece in zip(masks, placements, pieces, strict=True):
            mask[piece.window] = piece.face >= 0
            centre = room.to_camera[:3] @ piece.place.matrix()[:, 3]
            placement[:] = *room.quaternion(piece.place), *centre, *piece.place[4:]
        voxels = None
        if side := self.voxel_resolution:
            voxels = torch.empty(len(shapes), side, side, side, dtype=torch.bool)
            for grid, shape in zip(voxels.numpy(), shapes, strict=True):
                grid[:] = shape.voxels(side).numpy()
        sample = Sample(
            image=torch.from_numpy(image),
            camera=Camera(torch.from_numpy(room.intrinsics[None, :3, :3]).float(), room.image_size),
            boxes=torch.tensor([piece.box for piece in pieces], dtype=torch.float32).view(-1, 4),
            labels=torch.tensor([model.label for model in models], dtype=torch.int64),
            masks=torch.from_numpy(masks),
            meshes=Meshes([shape.verts.clone() for shape in shapes], [s.faces for s in shapes]),
            pose=Pose(*(torch.from_numpy(part.copy()) for part in np.split(placements, [4, 7], 1))),
            voxels=voxels,
            visible_masks=torch.from_numpy(room.owner == np.array(owners, np.int8)[:, None, None]),
            depth=torch.from_numpy(depth),
            normal_map=torch.from_numpy(normal_map),
            name=f"{self.split}-{self.seed}-{index:06d}",
        )
        return resize_sample(sample, self.image_size)

    def furniture_ids(self, index: int) -> list[str]:
        """Which of `models` each object of a room is. It costs nothing just after `self[index]`."""
        index, (latest, ids) = self._checked(index), self._latest
        if index == latest:
            return list(ids)
        pieces = self._furnished(index)[0].pieces
        return [piece.shape.model.id for piece in pieces if piece.shape.model]

    def edition(self) -> str:
        """Differs once the furniture has changed."""
        return repr([(m.id, m.file and edition_of(m.file)) for m in self.models.values()])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_shapes": {}}

    def _checked(self, index: int) -> int:
        index = operator.index(index)
        if not -self.size <= index < self.size:
            raise IndexError(f"index {index} is out of range for {self.size} rooms")
        return index % self.size

    def _furnished(self, index: int) -> tuple[Room, bool]:
        """The room, and whether it is a close-up."""
        rng = Random(f"{self.seed}/{self.split}/{index}")

        def choose() -> FurnitureShape:
            source = rng.choice(self._sources)
            (kind,) = rng.choices(list(source), [_CLASS_WEIGHTS[kind] for kind in source])
            model = rng.choice(source[kind])
            if model.id not in self._shapes:
                self._shapes[model.id] = FurnitureShape(model.load(), model)
            return self._shapes[model.id]

        if self.augment and rng.random() < _CLOSE_UPS:
            height, width = self.image_size
            room = Room(rng, (height, math.ceil(width * rng.choice(_WIDTHS))))
            room.close_in(choose())
            room.furnish(choose, 0, 2)
            return room, True
        room = Room(rng, self.image_size)
        if self.augment:
            room.vary_camera()
        room.furnish(choose)
        return room, False
