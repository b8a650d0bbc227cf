"""What a motion, a scaling or a new order of the vertices does to each kind of value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, cast

import numpy as np
import torch
from pytorch3d.transforms import quaternion_raw_multiply
from torch import Tensor

from geomrecon._checks import check_choice
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera, Pose
from geomrecon.geometry.meshes import from_parts, pack, pack_verts, with_verts
from geomrecon.testing.values import RaggedPoints

_POWERS = {"length": 1, "area": 2, "volume": 3}
_FOLLOW_VERTICES = ("points", "vectors", "normals", "per vertex")
KINDS = (*_FOLLOW_VERTICES, "face points", "face normals", "rotations", "faces", *_POWERS, "fixed")


def kind_of(value: Any) -> str:
    """The kind that a value has unless it is given one."""
    if isinstance(value, Tensor):
        triples = value.is_floating_point() and value.shape[-1:] == (3,) and value.ndim <= 3
        return "points" if triples else "fixed"
    return "points" if isinstance(value, Meshes | Pose | Camera | RaggedPoints) else "fixed"


def applied(transform: Callable[[Any, str], Any], value: Any, kind: Any) -> Any:
    """Looks inside containers. `kind` is one for everything, or a like container of kinds."""
    if kind == "fixed" or value is None:
        return value
    if isinstance(value, Tensor | Meshes | Pose | Camera | RaggedPoints):
        check_choice("each kind", kind, KINDS)
        return transform(value, kind)
    if is_dataclass(value) or isinstance(value, Mapping):
        items = value if isinstance(value, Mapping) else vars(value)
        kinds = dict.fromkeys(items, kind) if isinstance(kind, str) else kind
        changed = {key: applied(transform, item, kinds[key]) for key, item in items.items()}
        return changed if items is value else cast(Any, type(value))(**changed)
    if isinstance(value, list | tuple):
        kinds = [kind] * len(value) if isinstance(kind, str) else kind
        parts = [applied(transform, *pair) for pair in zip(value, kinds, strict=True)]
        return getattr(value, "_make", type(value))(parts)
    return applied(transform, torch.tensor(np.array(value)), kind)


@dataclass(frozen=True)
class Motion:
    """Moves the world by one float64 `pose`."""

    pose: Pose

    def __call__(self, value: Any, kind: str) -> Any:
        if kind in ("fixed", "faces", "per vertex"):
            return value
        if isinstance(value, RaggedPoints):
            return value._replace(points=self(value.points, kind))
        pose = self.pose.to(value.device)
        if isinstance(value, Meshes):
            return with_verts(value, self(pack_verts(value)[0], "points"))
        if isinstance(value, Pose):
            turned = self(value.rotation, "rotations")
            parts = turned, self(value.translation, "points"), value.scale * self._factor()
            return Pose(*parts).to(value.dtype)
        if isinstance(value, Camera):
            return self._camera(value.to(torch.float64), pose).to(value.dtype)
        if kind in _POWERS:
            return value * self._factor() ** _POWERS[kind]
        if value.shape[-1:] != (width := 4 if kind == "rotations" else 3,):
            raise ValueError(
                f"{kind} must be (..., {width}), got {tuple(value.shape)}; name another kind "
                "in kinds or output"
            )
        if kind == "rotations":
            self._factor()
            return quaternion_raw_multiply(pose.rotation[0], value.double()).to(value.dtype)
        rows = value.double().reshape(1, -1, 3)
        if kind in ("points", "face points"):
            moved = pose.transform_points(rows)
        elif kind == "vectors":
            moved = rows @ pose.matrix()[:, :3, :3].mT
        else:  # A normal's length may be a weight, so it is kept.
            moved = pose.transform_normals(rows) * rows.norm(dim=2, keepdim=True)
        return moved.view(value.shape).to(value.dtype)

    def __str__(self) -> str:
        return ", ".join(f"{name} {part[0].tolist()}" for name, part in vars(self.pose).items())

    def _camera(self, camera: Camera, pose: Pose) -> Camera:
        """It moves with the world, so that it sees the same image."""
        factor = self._factor()
        extrinsics = camera.extrinsics() @ pose.inverse_matrix()
        extrinsics = extrinsics * extrinsics.new_tensor([factor] * 3 + [1])[:, None]
        zoom = 1 / factor if camera.orthographic else 1
        K = camera.K * camera.K.new_tensor([zoom, zoom, 1])
        return Camera._from_valid(K, camera.image_size, extrinsics, camera.orthographic)

    def _factor(self) -> float:
        if len(factors := set(self.pose.scale[0].tolist())) > 1:
            raise ValueError("unequal scale is not defined for rotations, poses, cameras or sizes")
        return float(factors.pop())


class Reordering:
    """Shuffles the vertices of each mesh, and the points of each set.

    Args:
        inputs: The first meshes among them, or else the first points, say what packed rows and
            `faces` refer to.
        kinds: One for each input.
    """

    def __init__(self, inputs: Sequence[Any], kinds: Sequence[str]) -> None:
        moved = [value for value, kind in zip(inputs, kinds, strict=True) if kind == "points"]
        meshes = [value for value in moved if isinstance(value, Meshes)]
        self.ragged = next((value for value in moved if isinstance(value, RaggedPoints)), None)
        moved = [value.points if isinstance(value, RaggedPoints) else value for value in moved]
        points = [value for value in moved if isinstance(value, Tensor) and value.ndim > 1]
        if not meshes and not points:
            raise ValueError("vertex order needs Meshes or points among the inputs")
        self.axis = 0 if meshes else points[0].ndim - 2
        counts = pack_verts(meshes[0])[1].diff().tolist() if meshes else [points[0].shape[-2]]
        self.order = _packed_order(counts)

    def __call__(self, value: Any, kind: str) -> Any:
        if kind == "faces":
            return self.order.argsort().to(value)[value]
        if kind not in _FOLLOW_VERTICES or isinstance(value, Pose | Camera):
            return value
        if isinstance(value, Meshes):
            parts = [(v, f, _order(len(v)).to(v.device)) for v, f in pack(value).split()]
            return from_parts([(v[order], order.argsort()[f]) for v, f, order in parts])
        if isinstance(value, RaggedPoints):
            return value._replace(points=_within_lengths(*value))
        if self.ragged is not None and value.shape[:2] == self.ragged.points.shape[:2]:
            return _within_lengths(value, self.ragged.lengths)
        axis = self.axis if kind == "per vertex" else max(value.ndim - 2, 0)
        packed = axis == self.axis and value.shape[axis] == len(self.order)
        order = self.order if packed else _order(value.shape[axis])
        return value.index_select(axis, order.to(value.device))

    def __str__(self) -> str:
        return f"the order {self.order.tolist()}"


def _within_lengths(values: Tensor, lengths: Tensor) -> Tensor:
    shuffled = values.clone()
    for own, length in zip(shuffled, lengths.tolist(), strict=True):
        own[:length] = own[_order(length)]
    return shuffled


def _order(count: int) -> Tensor:
    """One cycle through all of them in a random order, so that none stays in its place."""
    cycle = torch.randperm(count, generator=torch.Generator().manual_seed(count), device="cpu")
    return cycle.roll(1)[cycle.argsort()]


def _packed_order(counts: list[int]) -> Tensor:
    return torch.cat([_order(0), *(_order(n) + sum(counts[:i]) for i, n in enumerate(counts))])
