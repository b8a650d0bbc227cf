"""Mesh R-CNN's losses on surfaces: chamfer, normal and edge."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon._checks import common_batch
from geomrecon._kernels.edges import find_edges
from geomrecon._kernels.ragged import owners, sum_by_owner
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.affine import to_planes
from geomrecon.geometry.meshes import PackedMeshes, pack
from geomrecon.losses._reduction import Reduction, reduce_items
from geomrecon.ops.nearest import Neighbours, differentiable_search, neighbour_cosines, search
from geomrecon.ops.point_sets import (
    Points,
    PointSets,
    as_point_sets,
    map_point_set_pairs,
    take,
)
from geomrecon.ops.sampling import SurfaceSamples, draw, place_samples

_NAMES = "pred", "target"


class MeshLosses(NamedTuple):
    """What `mesh_losses` returns, unweighted.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> chamfer, normal, edge = mesh_losses(ico_sphere(0), ico_sphere(1))
    """

    chamfer: Tensor
    """As `chamfer_loss`, between the samples."""
    normal: Tensor
    """As `normal_loss`, between the same samples."""
    edge: Tensor
    """As `edge_loss`, on the prediction."""


def chamfer_loss(
    pred: Points,
    target: Points,
    pred_normals: Points | None = None,
    target_normals: Points | None = None,
    *,
    normal_weight: float = 1.0,
    pred_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The mean squared distance to the other set, summed over the two directions.

    A pair with an empty set has nothing to learn from: it costs 0 and the mean leaves it out.

    Args:
        pred: (B, P, 3), a list of B tensors of shape (Pᵢ, 3), or `Pointclouds`.
        target: (B, Q, 3), a list or `Pointclouds`, in the same frame.
        pred_normals: Shaped as `pred`, of any length.
        target_normals: Shaped as `target`. Give both or neither.
        normal_weight: With normals, this times `normal_loss` is added, from the same search.
        pred_lengths: (B,), how many leading points of each padded set are real.
        target_lengths: The same for `target`.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> pred = [torch.zeros(5, 3), torch.zeros(2, 3)]
        >>> chamfer_loss(pred, torch.tensor([[[0.0, 0.0, 3.0]]]), reduction="none")
        tensor([18., 18.])
    """

    def compute_losses(first: PointSets, second: PointSets) -> tuple[Tensor, Tensor]:
        neighbours = differentiable_search(first, second)
        losses = _chamfer(first, second, *neighbours)
        if pred_normals is not None:
            losses = losses + normal_weight * _normal(first, second, *neighbours)
        return losses, _both_have_points(first, second)

    losses, counted = map_point_set_pairs(
        compute_losses,
        _NAMES,
        (pred, target),
        (pred_normals, target_normals),
        (pred_lengths, target_lengths),
    )
    return reduce_items(losses, reduction, counted)


def normal_loss(
    pred: Points,
    target: Points,
    pred_normals: Points,
    target_normals: Points,
    *,
    pred_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The mean of 1 − |cos| between the normals of nearest points, summed over both directions.

    Only the normals get a gradient. The arguments are those of `chamfer_loss`.

    Example:
        >>> points, normals = torch.zeros(1, 1, 3), torch.eye(3)[:, None]
        >>> normal_loss(points, points, normals[:1], normals[1:2])
        tensor(2.)
    """
    losses, counted = map_point_set_pairs(
        lambda first, second: (
            _normal(first, second, *search(first, second)),
            _both_have_points(first, second),
        ),
        _NAMES,
        (pred, target),
        (pred_normals, target_normals),
        (pred_lengths, target_lengths),
    )
    return reduce_items(losses, reduction, counted)


def edge_loss(meshes: Meshes, *, reduction: Reduction = "mean") -> Tensor:
    """The mean squared length of each mesh's edges, each counted once. An empty mesh costs 0.

    Args:
        meshes: B meshes.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> edge_loss(Meshes([torch.eye(3)], [torch.tensor([[0, 1, 2]])]))
        tensor(2.)
    """
    return reduce_items(_edge(pack(meshes)), reduction)


def mesh_losses(
    pred: Meshes,
    target: Meshes | SurfaceSamples,
    *,
    num_samples: int = 5000,
    generator: torch.Generator | None = None,
    reduction: Reduction = "mean",
) -> MeshLosses:
    """Sample the surfaces, and return Mesh R-CNN's three losses from one search.

    Args:
        pred: B meshes.
        target: B meshes, in the same frame. They are not rescaled. To compare several
            predictions with one target, give its `sample_surface`.
        num_samples: The number of points on each mesh.
        generator: The source of the samples. By default, PyTorch's global one.
        reduction: "mean" or "sum" over the batch, or "none" for (B,).

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> sphere = ico_sphere(3)
        >>> losses = mesh_losses(sphere.scale_verts(2.0), sphere)
        >>> round(losses.chamfer.item(), 1), round(losses.normal.item(), 1)
        (2.0, 0.0)
    """
    packed = pack(pred, "pred")
    first = _sampled(packed, num_samples, generator)
    if isinstance(target, SurfaceSamples):
        second = as_point_sets("target", target.points, target.normals, target.lengths)
    else:
        second = _sampled(pack(target, "target"), num_samples, generator)
    batch = common_batch(pred=first.points, target=second.points)
    found = differentiable_search(first, second)
    counted = _both_have_points(first, second)
    return MeshLosses(
        reduce_items(_chamfer(first, second, *found), reduction, counted),
        reduce_items(_normal(first, second, *found), reduction, counted),
        reduce_items(_edge(packed).expand(batch), reduction),
    )


def _sampled(meshes: PackedMeshes, count: int, generator: torch.Generator | None) -> PointSets:
    draws = draw(len(meshes.vert_offsets) - 1, count, generator, meshes.verts.device)
    return place_samples(meshes, draws)[0]


def _both_have_points(pred: PointSets, target: PointSets) -> Tensor:
    return pred.lengths * target.lengths > 0


def _chamfer(pred: PointSets, target: PointSets, forth: Neighbours, back: Neighbours) -> Tensor:
    return pred.mean(forth.squared_distance) + target.mean(back.squared_distance)


def _normal(pred: PointSets, target: PointSets, forth: Neighbours, back: Neighbours) -> Tensor:
    if pred.normals is None or target.normals is None:
        raise TypeError("pred_normals and target_normals must be Tensors or lists, got None")
    there = neighbour_cosines(pred.normals, target.normals, forth).abs()
    here = neighbour_cosines(target.normals, pred.normals, back).abs()
    return 2 * _both_have_points(pred, target) - pred.mean(there) - target.mean(here)


def _edge(meshes: PackedMeshes) -> Tensor:
    edges, offsets = find_edges(*meshes[1:])
    planes = to_planes(meshes.verts)
    sides = take(planes, edges[0]) - take(planes, edges[1])
    counts = offsets.diff()
    # A running sum in float32 drifts over a large mesh.
    squared = (sides * sides).sum(0).double()
    totals = sum_by_owner(squared, owners(offsets, edges.shape[1]), counts.shape[0])
    return (totals / counts.clamp_min(1)).to(meshes.verts.dtype)
