"""Nearest neighbours between two batches of point sets, in both directions."""

from typing import NamedTuple

from torch import Tensor

from geomrecon._kernels.nearest import find_nearest
from geomrecon.geometry.affine import to_planes
from geomrecon.ops.point_sets import Points, PointSets, map_point_set_pairs


class Neighbours(NamedTuple):
    """For each point of one set, the nearest point of the other.

    Example:
        >>> import torch
        >>> forth, back = nearest_points(torch.zeros(1, 1, 3), torch.ones(1, 2, 3))
        >>> forth.squared_distance
        tensor([[3.]])
    """

    index: Tensor  # type: ignore[assignment]
    """(B, P). It is -1 on padding, where the other set is empty, and where either is not finite."""
    squared_distance: Tensor
    """(B, P). It is NaN where either set is not finite, and otherwise 0 where the index is -1."""


def nearest_points(
    first: Points,
    second: Points,
    *,
    first_lengths: Tensor | None = None,
    second_lengths: Tensor | None = None,
) -> tuple[Neighbours, Neighbours]:
    """The exact nearest point of `second` for each point of `first`, and the reverse.

    The distances are differentiable in both sets. Of equally near points, any may be chosen.
    The results are padded to the largest set. Nothing else grows with that padding.

    Args:
        first: (B, P, 3), a list of B tensors of shape (Pᵢ, 3), or `Pointclouds`.
        second: (B, Q, 3), a list or `Pointclouds`, in the same frame.
        first_lengths: (B,), how many leading points of each padded set are real.
        second_lengths: The same for `second`.

    Example:
        >>> import torch
        >>> first = torch.tensor([[[0.0, 0.0, 0.0], [5.0, 0.0, 0.0]]])
        >>> second = torch.tensor([[[4.0, 0.0, 0.0], [9.0, 9.0, 9.0], [0.0, 2.0, 0.0]]])
        >>> forth, back = nearest_points(first, second)
        >>> forth.index, forth.squared_distance
        (tensor([[2, 0]]), tensor([[4., 1.]]))
    """
    results = map_point_set_pairs(
        lambda *sets: [
            field for neighbours in differentiable_search(*sets) for field in neighbours
        ],
        ("first", "second"),
        (first, second),
        (None, None),
        (first_lengths, second_lengths),
    )
    return Neighbours(*results[:2]), Neighbours(*results[2:])


def search(first: PointSets, second: PointSets) -> tuple[Neighbours, Neighbours]:
    """Both directions, without a gradient, in the type of `first`."""
    points = first.points.detach(), second.points.detach().to(first.points.dtype)
    found = find_nearest(*points, first.lengths, second.lengths)
    return Neighbours(*found[:2]), Neighbours(*found[2:])


def differentiable_search(first: PointSets, second: PointSets) -> tuple[Neighbours, Neighbours]:
    """`search`, with each winner's distance worked out again in PyTorch."""
    forth, back = search(first, second)
    planes = to_planes(first.points), to_planes(second.points.to(first.points.dtype))
    return _measure(planes[0], planes[1], forth), _measure(planes[1], planes[0], back)


def neighbour_cosines(normals: Tensor, other_normals: Tensor, found: Neighbours) -> Tensor:
    """(B, P) cosines between each unit normal and its neighbour's, with 0 and NaN as in `found`."""
    products = normals * _gather(other_normals, found.index)
    return products.sum(0).to(found.squared_distance.dtype) * _validity(found)


def _measure(points: Tensor, others: Tensor, found: Neighbours) -> Neighbours:
    offsets = points - _gather(others, found.index)
    return Neighbours(found.index, (offsets * offsets).sum(0) * _validity(found))


def _validity(found: Neighbours) -> Tensor:
    """1 where there is a neighbour. Elsewhere 0 or NaN, which as a factor reaches the gradient."""
    return found.squared_distance.detach().masked_fill(found.index >= 0, 1)


def _gather(planes: Tensor, index: Tensor) -> Tensor:
    """From (3, B or 1, Q), the (3, B, P) neighbours. Index -1 takes any finite value."""
    if planes.shape[2] == 0:
        return planes.sum(2, keepdim=True).expand(3, *index.shape)
    return planes.expand(3, len(index), -1).gather(2, index.clamp_min(0).expand(3, -1, -1))
