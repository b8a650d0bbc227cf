"""Mesh R-CNN's comparison of two surfaces through points on them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon._checks import common_batch
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.bounds import compute_surface_bounds
from geomrecon.geometry.meshes import expand_meshes, pack, per_row
from geomrecon.metrics.summary import as_thresholds
from geomrecon.ops.nearest import neighbour_cosines, search
from geomrecon.ops.point_sets import Points, PointSets, map_point_set_pairs
from geomrecon.ops.sampling import draw, place_samples

THRESHOLDS = (0.1, 0.3, 0.5)


class SurfaceScores(NamedTuple):
    """Scores for B pairs of surfaces at T thresholds.

    Where either surface is empty, or both are, the chamfer distance is infinite and every other
    score is 0. Where either has a point that is not finite, every score is NaN.

    Example:
        >>> compare_points(torch.zeros(1, 1, 3), torch.ones(1, 1, 3)).chamfer
        tensor([6.])
    """

    chamfer: Tensor
    """(B,), the mean squared distance to the other surface, summed over the two directions."""
    normal_consistency: Tensor | None
    """(B,), the mean cosine between the normals of nearest points. None without normals."""
    abs_normal_consistency: Tensor | None
    """(B,), the same with absolute cosines, so that winding does not matter."""
    precision: Tensor
    """(B, T), the share of predicted points that are nearer to the target than the threshold."""
    recall: Tensor
    """(B, T), the share of target points that are nearer to the prediction than the threshold."""
    f1: Tensor
    """(B, T), the harmonic mean of precision and recall."""


@torch.no_grad()
def compare_points(
    pred: Points,
    target: Points,
    pred_normals: Points | None = None,
    target_normals: Points | None = None,
    thresholds: Sequence[float] = THRESHOLDS,
    *,
    pred_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
) -> SurfaceScores:
    """Score point sets as they are, with no rescaling.

    Args:
        pred: (B, P, 3), a list of B tensors of shape (Pᵢ, 3), or `Pointclouds`.
        target: (B, Q, 3), a list or `Pointclouds`, in the same frame.
        pred_normals: Shaped as `pred`, of any length.
        target_normals: Shaped as `target`. Give both or neither.
        thresholds: T distances for precision, recall and F1.
        pred_lengths: (B,), how many leading points of each padded set are real.
        target_lengths: The same for `target`.

    Example:
        >>> pred = torch.tensor([[[0.0, 0.0, 0.0], [0.0, 0.0, 0.4]]])
        >>> scores = compare_points(pred, torch.zeros(1, 1, 3))
        >>> scores.chamfer, scores.precision
        (tensor([0.0800]), tensor([[0.5000, 0.5000, 1.0000]]))
    """
    scores = map_point_set_pairs(
        lambda first, second: _score(first, second, thresholds),
        ("pred", "target"),
        (pred, target),
        (pred_normals, target_normals),
        (pred_lengths, target_lengths),
    )
    return SurfaceScores(*scores)


@torch.no_grad()
def compare_meshes(
    pred: Meshes,
    target: Meshes,
    *,
    thresholds: Sequence[float] = THRESHOLDS,
    num_samples: int = 10_000,
    rescale_to: float | None = 10.0,
    generator: torch.Generator | None = None,
) -> SurfaceScores:
    """Score meshes by Mesh R-CNN's protocol.

    The two sides get independent samples, so a mesh does not score perfectly against itself.
    A pair's scores do not depend on the rest of the batch, on unreferenced vertices or on
    degenerate faces.

    Args:
        pred: B meshes. One with no area counts as empty.
        target: B meshes, in the same frame.
        thresholds: T distances for precision, recall and F1, after rescaling.
        num_samples: The number of points on each mesh.
        rescale_to: Both meshes are scaled so that the longest edge of the bounding box of the
            target's surface has this length. None keeps their own units.
        generator: The source of the samples. By default they are the same in every call, and
            PyTorch's global generator is left alone.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> sphere = ico_sphere(3)
        >>> scores = compare_meshes(sphere.scale_verts(1.08), sphere)  # a gap of 0.4 in 10
        >>> scores.f1.round(decimals=1)
        tensor([[0., 0., 1.]])
    """
    packed = pack(pred, "pred"), pack(target, "target")
    batch_size = common_batch(pred=pred, target=target)
    if rescale_to is not None and not 0 < rescale_to < torch.inf:
        raise ValueError(f"rescale_to must be a positive number or None, got {rescale_to!r}")
    if generator is None:
        generator = torch.Generator("cpu").manual_seed(0)

    low, high = compute_surface_bounds(packed[1]).unbind(1)
    longest = (high - low).amax(1)
    longest = longest.where(longest != 0, 1)
    scale = None if rescale_to is None else rescale_to / longest
    # Far from the origin, samples would be rounded onto a lattice where the two sides coincide.
    # Subtracting a multiple of a power of two is exact, and leaves a pair near the origin as it is.
    step = 16 * longest.log2().ceil().exp2()
    origins = (low - low.fmod(step[:, None])).to(packed[0].verts.dtype)
    if len(pred) != batch_size:
        packed = pack(expand_meshes(pred, batch_size)), packed[1]
    sets = []
    for meshes in packed:
        offsets = per_row(origins.to(meshes.verts.dtype), meshes.vert_offsets, meshes.verts)
        draws = draw(1, num_samples, generator, pred.device)
        samples, _ = place_samples(meshes._replace(verts=meshes.verts - offsets), draws)
        points = samples.points
        if scale is not None:
            points = points * scale[:, None, None].to(points.dtype)
        sets.append(PointSets(points, samples.normals, samples.lengths))
    return _score(sets[0], sets[1], thresholds)


def _score(pred: PointSets, target: PointSets, thresholds: Sequence[float]) -> SurfaceScores:
    if (pred.points.dtype, target.points.dtype) == (torch.float32, torch.float64):
        # Rounding a distant target onto the prediction's coarse lattice would flatter it.
        scores = _score(pred._replace(points=pred.points.double()), target, thresholds)
        return SurfaceScores._make(None if score is None else score.float() for score in scores)
    forth, back = search(pred, target)
    chamfer = pred.mean(forth.squared_distance) + target.mean(back.squared_distance)
    broken = chamfer.isnan()

    limits = chamfer.new_tensor(as_thresholds(thresholds))[:, None, None]
    shares = []
    for own, found in ((pred, forth), (target, back)):
        distance = found.squared_distance.sqrt().masked_fill_(found.index < 0, torch.inf)
        near = (distance < limits).to(chamfer.dtype)
        shares.append(own.mean(near).masked_fill_(broken, torch.nan).T.contiguous())
    precision, recall = shares
    f1 = 2 * precision * recall / (precision + recall).clamp_min(1e-30)

    signed = absolute = None
    if pred.normals is not None and target.normals is not None:
        there = neighbour_cosines(pred.normals, target.normals, forth)
        here = neighbour_cosines(target.normals, pred.normals, back)
        signed = ((pred.mean(there) + target.mean(here)) / 2).clamp(-1, 1)
        absolute = ((pred.mean(there.abs()) + target.mean(here.abs())) / 2).clamp(0, 1)

    empty = ((pred.lengths == 0) | (target.lengths == 0)) & ~broken
    return SurfaceScores(
        chamfer.masked_fill(empty, torch.inf), signed, absolute, precision, recall, f1
    )
