"""Midpoint subdivision, in the vertex and face order of PyTorch3D's `SubdivideMeshes`."""

import torch
from torch import Tensor

# The corners of a face's four children. Indices 0 to 2 are the parent's corners, and 3 to 5 are
# the midpoints of the edges opposite those corners.
_CHILD_CORNERS = ((0, 5, 4), (1, 3, 5), (2, 4, 3), (3, 4, 5))


def subdivide_faces(faces: Tensor, vertex_count: int) -> tuple[Tensor, Tensor]:
    """Split each of (F, 3) faces in four.

    Returns:
        The (4F, 3) faces, where face i has the parent `i % F`, and the (E, 2) edges whose midpoints
        are the vertices from index `vertex_count` on.
    """
    starts, ends = faces.roll(-1, 1), faces.roll(1, 1)
    keys = starts.minimum(ends) * vertex_count + starts.maximum(ends)
    keys, edge_index = keys.unique(return_inverse=True)
    edges = torch.stack([keys // vertex_count, keys % vertex_count], 1)
    return _build_children(faces, edge_index + vertex_count), edges


def append_midpoints(values: Tensor, edges: Tensor) -> Tensor:
    """Extend (V, C) vertex values with their mean over each of (E, 2) edges."""
    return torch.cat([values, (values[edges[:, 0]] + values[edges[:, 1]]) / 2])


def find_parent_faces(coarse_faces: Tensor, fine_faces: Tensor) -> tuple[Tensor, Tensor]:
    """Locate each fine face in the coarse face that it was split from, zero or more times.

    Returns:
        The (F',) parent indices, and (F', 3, 3) float64 barycentric weights, indexed by fine face,
        fine corner and parent corner.

    Raises:
        ValueError: If `fine_faces` is not a repeated `subdivide_faces` of `coarse_faces`.
    """
    faces, level_count = fine_faces, 0
    while len(faces) > len(coarse_faces) and len(faces) % 4 == 0:
        children = faces.reshape(4, -1, 3)
        parents = children[:3, :, 0].T
        if not torch.equal(_build_children(parents, children[3]), faces):
            break
        faces, level_count = parents, level_count + 1
    if not torch.equal(faces, coarse_faces):
        raise ValueError(
            f"the {len(fine_faces)} faces are neither the original {len(coarse_faces)} faces nor "
            "a subdivision of them"
        )
    weights = torch.eye(3, dtype=torch.float64, device=faces.device).expand(len(faces), 3, 3)
    for _ in range(level_count):
        weights = _build_children(weights, (weights.roll(-1, 1) + weights.roll(1, 1)) / 2)
    return torch.arange(len(faces), device=faces.device).repeat(4**level_count), weights


def _build_children(corners: Tensor, midpoints: Tensor) -> Tensor:
    """From (F, 3, ...) values at the corners and the opposite midpoints to (4F, 3, ...)."""
    values = torch.cat([corners, midpoints], 1)
    return torch.cat([values[:, list(child)] for child in _CHILD_CORNERS])
