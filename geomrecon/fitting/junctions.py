"""T-junctions: boundary vertices that lie inside a boundary edge, and crack if they leave it."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon.geometry import affine
from geomrecon.ops import nearest_points

_MAX_DISTANCE = 1e-5  # from the edge, as a fraction of the extent of the boundary
_MIN_SPACING = 1e-3  # along the edge, as a fraction of its length
# Enough to close the gaps, but too few to straighten a seam with junctions on both of its sides.
_ITERATION_COUNT = 20


class TJunctions(NamedTuple):
    """K junctions. The gap of each is the weighted sum of its vertex and its edge's two ends."""

    vertices: Tensor  # (K, 3)
    weights: Tensor  # (K, 3, 1)

    def constrain_shifts(self, shifts: Tensor) -> Tensor:
        """The nearest (V, 3) shifts that open no gap, by conjugate gradients (CGLS)."""
        if not len(self.vertices):
            return shifts
        involved, indices = self.vertices.unique(return_inverse=True)

        def compute_gaps(values: Tensor) -> Tensor:
            return (values[indices] * self.weights).sum(1)

        solution = shifts[involved]
        direction, previous_norm = torch.zeros_like(solution), solution.new_ones(())
        for _ in range(_ITERATION_COUNT):
            forces = (compute_gaps(solution)[:, None] * self.weights).flatten(0, 1)
            gradient = torch.zeros_like(solution).index_add_(0, indices.flatten(), forces)
            if (norm := gradient.square().sum()) <= 1e-24 * solution.square().sum():
                break
            direction, previous_norm = direction * (norm / previous_norm) - gradient, norm
            solution = solution + norm / compute_gaps(direction).square().sum() * direction
        return shifts.index_put((involved,), solution)


def find_t_junctions(verts: Tensor, faces: Tensor) -> TJunctions:
    """Search a mesh that is welded and has no doubled faces."""
    following = faces.roll(1, 1)
    keys = faces.minimum(following) * len(verts) + faces.maximum(following)
    keys, counts = keys.unique(return_counts=True)
    edges = torch.stack([keys // len(verts), keys % len(verts)], 1)[counts == 1]
    if not len(edges):
        return TJunctions(faces[:0], verts[:0, :, None])
    vertices, indices = _search_edges(verts, edges).unique(dim=1)
    fractions = _project(verts[vertices], *verts[edges[indices]].unbind(1))
    weights = torch.stack([torch.ones_like(fractions), fractions - 1, -fractions], 1)
    return TJunctions(torch.column_stack([vertices, edges[indices]]), weights[..., None])


def _search_edges(verts: Tensor, edges: Tensor) -> Tensor:
    """(2, N) pairs of a boundary vertex and the index of an edge that it lies inside.

    Each interval of an edge tests the vertex nearest to its midpoint. No other vertex is nearer, so
    only the interval's parts beyond that distance remain to be searched.
    """
    candidates = edges.unique()
    points = verts[candidates]
    tolerance = _MAX_DISTANCE * (points.amax(0) - points.amin(0)).max()
    indices = torch.arange(len(edges), device=edges.device)
    lower = verts.new_full((len(edges),), _MIN_SPACING)
    upper, pairs = 1 - lower, []
    while len(indices):
        (start, end), middle = verts[edges[indices]].unbind(1), (lower + upper) / 2
        queries = start.lerp(end, middle[:, None])
        nearest = candidates[nearest_points(queries[None], points[None])[0].index[0]]
        fractions = _project(verts[nearest], start, end)
        distances = (start.lerp(end, fractions[:, None]) - verts[nearest]).norm(dim=1)
        is_inside = (distances < tolerance) & ((fractions - 0.5).abs() < 0.5 - _MIN_SPACING)
        pairs.append(torch.stack([nearest, indices])[:, is_inside])
        radii = (verts[nearest] - queries).norm(dim=1) / (end - start).norm(dim=1) + _MIN_SPACING
        lower, upper = torch.cat([lower, middle + radii]), torch.cat([middle - radii, upper])
        remains = lower < upper
        indices, lower, upper = indices.repeat(2)[remains], lower[remains], upper[remains]
    return torch.cat(pairs, 1)


def _project(points: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The fraction of the way from `start` to `end` that is nearest to each point."""
    return affine.total((points - start) * (end - start)) / affine.total((end - start).square())
