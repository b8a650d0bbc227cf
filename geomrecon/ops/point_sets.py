"""Ragged batches of points, padded in buckets of similar size."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from geomrecon._checks import check_same_device, check_tensor, common_batch, widen_half
from geomrecon._kernels.guard import guard_range
from geomrecon._kernels.nearest import MAX_POINTS
from geomrecon._pytorch3d import Pointclouds
from geomrecon.geometry.affine import constant, to_planes, unit

type Points = Tensor | Sequence[Tensor] | Pointclouds
_Vectors = Tensor | list[Tensor]  # (B, P, 3), or B tensors of shape (Pᵢ, 3)

# Up to this many padding points cost less than the fixed overhead of several buckets.
_NEGLIGIBLE_PADDING = 1 << 15


class PointSets(NamedTuple):
    """A checked batch. Its padding is zero."""

    points: Tensor  # (B, P, 3)
    normals: Tensor | None  # (3, B, P), of length one or zero
    lengths: Tensor  # (B,), int64

    def mean(self, values: Tensor) -> Tensor:
        """The mean of (..., B, P) values that are zero on padding. An empty set gives zero."""
        return values.sum(-1) / self.lengths.clamp_min(1)


def take(planes: Tensor, index: Tensor) -> Tensor:
    """The columns of (3, N) that `index` names, as (3, *index.shape)."""
    return planes.gather(1, index.reshape(1, -1).expand(3, -1)).view(3, *index.shape)


def map_point_set_pairs(
    function: Callable[[PointSets, PointSets], Sequence[Tensor | None]],
    names: tuple[str, str],
    points: tuple[Points, Points],
    normals: tuple[Points | None, Points | None],
    lengths: tuple[Tensor | None, Tensor | None],
) -> Sequence[Any]:
    """Check the two sides of a comparison, and return `function`'s (B, ...) results for them.

    `function` is called once for each bucket of pairs of similar size, so that padding at most
    doubles the work. Where the buckets' results differ in width, indices are padded with -1 and
    other values with 0.
    """
    if (normals[0] is None) != (normals[1] is None):
        raise ValueError(f"give both {names[0]}_normals and {names[1]}_normals, or neither")
    first, second = (_PointBatch(names[i], points[i], normals[i], lengths[i]) for i in (0, 1))
    batch_size = common_batch(**{names[0]: first, names[1]: second})
    if not (first.has_excess_padding() or second.has_excess_padding()):
        return function(first.pad(), second.pad())
    buckets: dict[tuple[int, int], list[int]] = {}
    for item in range(batch_size):
        buckets.setdefault((first.get_bucket(item), second.get_bucket(item)), []).append(item)
    results = [function(first.pad(items), second.pad(items)) for items in buckets.values()]
    indices = [constant(items, first.device) for items in buckets.values()]
    return [
        None if parts[0] is None else _merge_buckets(parts, indices, batch_size)
        for parts in zip(*results, strict=True)
    ]


def as_point_sets(
    name: str, points: Points, normals: Points | None, lengths: Tensor | None
) -> PointSets:
    """Check one batch, and pad all of it to one size."""
    return _PointBatch(name, points, normals, lengths).pad()


class _PointBatch:
    """One side of a comparison, checked but not yet converted or padded."""

    def __init__(
        self, name: str, points: Points, normals: Points | None, lengths: Tensor | None
    ) -> None:
        self._name, self._lengths = name, lengths
        self._points = _check_vectors(name, points)
        self._sizes = _get_sizes(self._points)
        self._shape = _get_padded_shape(self._points)
        self.device = _get_device(self._points)
        if self._shape[1] > MAX_POINTS:
            raise ValueError(
                f"{name} may hold at most {MAX_POINTS} points a set, got {self._shape[1]}"
            )
        self._normals = None if normals is None else self._check_normals(normals)
        if lengths is not None:
            if not isinstance(self._points, Tensor):
                raise ValueError(f"{name}_lengths goes with a padded tensor, but {name} is a list")
            check_tensor(f"{name}_lengths", lengths, self._shape[:1], "integer")
            check_same_device(**{name: self, f"{name}_lengths": lengths})

    def __len__(self) -> int:
        return self._shape[0]

    def has_excess_padding(self) -> bool:
        if self._sizes is None:
            return False
        return self._shape[0] * self._shape[1] > 2 * sum(self._sizes) + _NEGLIGIBLE_PADDING

    def get_bucket(self, item: int) -> int:
        """Sets share a bucket if their sizes round up to the same power of two."""
        if self._sizes is None or len(self) == 1:
            return 0
        return next(power for power in range(64) if self._sizes[item] <= 1 << power)

    def pad(self, items: list[int] | None = None) -> PointSets:
        """The sets at the indices `items`, or all of them. A batch of one is left to broadcast."""
        items = None if len(self) == 1 else items
        points = _pad_vectors(self._points, items)
        normals = None if self._normals is None else _pad_vectors(self._normals, items)
        batch_size, size = points.shape[:2]
        if self._sizes is not None:
            sizes = self._sizes if items is None else [self._sizes[item] for item in items]
            lengths = constant(sizes, self.device)
        elif self._lengths is None:
            lengths = torch.full((batch_size,), size, device=self.device)
        else:
            lengths = (self._lengths if items is None else self._lengths[items]).long()
            message = f"{self._name}_lengths must be from 0 to {size}"
            lengths = lengths * guard_range(lengths[:, None], 0, size, message)
            mask = (torch.arange(size, device=self.device) < lengths[:, None])[..., None]
            points = points.where(mask, 0)
            normals = None if normals is None else normals.where(mask, 0)
        return PointSets(points, None if normals is None else unit(to_planes(normals), 0), lengths)

    def _check_normals(self, normals: Points) -> _Vectors:
        name = f"{self._name}_normals"
        vectors = _check_vectors(name, normals)
        if (shape := _get_padded_shape(vectors)) != self._shape:
            raise ValueError(f"{name} must have shape {self._shape}, got {shape}")
        if isinstance(vectors, Tensor):
            check_same_device(**{self._name: self, name: vectors})
            if self._sizes is None or not len(self):
                return vectors
            return [row[:size] for row, size in zip(vectors.unbind(), self._sizes, strict=True)]
        check_same_device(**{self._name: self, name: vectors[0] if vectors else None})
        expected = [len(item) for item in self._points]
        if (actual := _get_sizes(vectors)) != expected:
            raise ValueError(
                f"{name} must have the sizes of {self._name}, {expected}, got {actual}"
            )
        return vectors


def _check_vectors(name: str, vectors: Points) -> _Vectors:
    if isinstance(vectors, Tensor):
        check_tensor(name, vectors, ("B", "P", 3), "float")
        return vectors
    if isinstance(vectors, Pointclouds):  # It lets `torch.tensor([])` stand for an empty set.
        vectors = [item if len(item) else item.reshape(0, 3) for item in vectors.points_list()]
    if not isinstance(vectors, list | tuple):
        raise TypeError(
            f"{name} must be a Tensor, a list of them or Pointclouds, got {type(vectors).__name__}"
        )
    for item in vectors:
        check_tensor(f"each of {name}", item, ("P", 3), "float")
    check_same_device(**{f"{name}[{index}]": item for index, item in enumerate(vectors)})
    return list(vectors)


def _get_sizes(vectors: _Vectors) -> list[int] | None:
    return None if isinstance(vectors, Tensor) else [item.shape[0] for item in vectors]


def _get_padded_shape(vectors: _Vectors) -> tuple[int, ...]:
    if isinstance(vectors, Tensor):
        return tuple(vectors.shape)
    return len(vectors), max([0, *(item.shape[0] for item in vectors)]), 3


def _get_device(vectors: _Vectors) -> torch.device:
    if isinstance(vectors, Tensor):
        return vectors.device
    return (vectors[0] if vectors else torch.zeros(0)).device


def _pad_vectors(vectors: _Vectors, items: list[int] | None) -> Tensor:
    if isinstance(vectors, Tensor):
        return widen_half(vectors if items is None else vectors[items])
    if not vectors:
        return torch.zeros(0, 0, 3)
    dtype = torch.promote_types(vectors[0].dtype, torch.float32)
    selected = vectors if items is None else [vectors[item] for item in items]
    if len(selected) == 1:
        return selected[0].to(dtype)[None]
    # `pad_sequence` would copy the whole padded gradient once for each set in its backward pass.
    size = _get_padded_shape(selected)[1]
    padding = selected[0].new_zeros(size, 3, dtype=dtype)
    parts = [part for item in selected for part in (item.to(dtype), padding[item.shape[0] :])]
    return torch.cat(parts).view(len(selected), size, 3)


def _merge_buckets(parts: Sequence[Any], indices: list[Tensor], batch_size: int) -> Tensor:
    """Scatter each bucket's (b,) or (b, width) results to its rows, in one differentiable step."""
    rows = [part if part.ndim == 2 else part[:, None] for part in parts]
    width = max(part.shape[1] for part in rows)
    positions = [
        (index[:, None] * width + torch.arange(part.shape[1], device=index.device)).flatten()
        for index, part in zip(indices, rows, strict=True)
    ]
    values = torch.cat([part.flatten() for part in rows])
    merged = values.new_full((batch_size * width,), 0 if values.is_floating_point() else -1)
    merged.index_put_((torch.cat(positions),), values)
    return merged.view(batch_size, width) if parts[0].ndim == 2 else merged
