"""Carries attributes over to moved and subdivided vertices."""

from dataclasses import replace

import numpy as np
import torch

from geomrecon._kernels.cpu import Array
from geomrecon.geometry.subdivision import find_parent_faces, subdivide_faces
from geomrecon.io.polygons import weld
from geomrecon.io.surfaces import NORMAL, Attribute, Surface, split_vertices

# Shading normals at one position belong to one smoothing group if they round to the same multiple.
_NORMAL_QUANTUM = 1 / 512


def deform_surface(surface: Surface, verts: Array, faces: Array) -> Surface:
    """Return `surface` on new `verts`, with its own `faces` or a subdivision of them."""
    parents = find_parent_faces(torch.from_numpy(surface.faces), torch.from_numpy(faces))[0].numpy()
    level_count = count_subdivisions(len(surface.faces), len(faces))
    vertex_count = len(surface.verts)
    if len(verts) < vertex_count or (len(verts) > vertex_count and not level_count):
        raise ValueError(f"mesh has {len(verts)} vertices, expected {vertex_count}")

    def subdivide_vertex_values(values: Array) -> Array:
        if not level_count:
            return values
        result = np.zeros((len(verts), values.shape[1]), values.dtype)
        result[faces] = interpolate_midpoints(values, vertex_edges)[vertex_indices]
        result[:vertex_count] = values
        return result

    def subdivide_attribute(attribute: Attribute) -> Attribute:
        values, domain, indices = attribute
        if domain == "face":
            return Attribute(values[parents], domain)
        if indices is None:
            return Attribute(subdivide_vertex_values(values))
        indices, edges = subdivide_indices(indices, len(values), level_count)
        return Attribute(interpolate_midpoints(values, edges), domain, indices)

    vertex_indices, vertex_edges = subdivide_indices(surface.faces, vertex_count, level_count)
    attributes = {name: subdivide_attribute(item) for name, item in surface.attributes.items()}
    result = replace(
        surface,
        verts=verts,
        faces=faces,
        attributes=attributes,
        face_materials=None if surface.face_materials is None else surface.face_materials[parents],
        face_parts=None if surface.face_parts is None else surface.face_parts[parents],
    )
    if NORMAL in attributes and len(faces):
        old_verts = subdivide_vertex_values(surface.verts)
        flat_verts = subdivide_vertex_values(verts[:vertex_count])
        attributes[NORMAL] = _update_normal_attribute(result, old_verts, flat_verts)
    return result


def _update_normal_attribute(surface: Surface, old_verts: Array, flat_verts: Array) -> Attribute:
    values, domain, _ = surface.attributes[NORMAL]
    if domain == "face":
        old, new = (compute_area_vectors(x, surface.faces) for x in (old_verts, surface.verts))
        return Attribute(rotate_vectors(values, normalize(old), normalize(new)), domain)
    origins, faces, split = split_vertices(surface, [NORMAL])
    stages = (x[origins] for x in (old_verts, flat_verts, surface.verts))
    normals = _update_normals(split[NORMAL], faces, *stages)
    return Attribute(normals, domain, faces if domain == "corner" else None)


def count_subdivisions(coarse_face_count: int, fine_face_count: int) -> int:
    return (fine_face_count // max(coarse_face_count, 1)).bit_length() // 2


def subdivide_indices(
    indices: Array, row_count: int, level_count: int
) -> tuple[Array, list[Array]]:
    """Split (F, 3) `indices` into `row_count` rows. Also return each level's (E, 2) edges."""
    faces, edges_by_level = torch.from_numpy(np.ascontiguousarray(indices)), []
    for _ in range(level_count):
        faces, edges = subdivide_faces(faces, row_count)
        edges_by_level.append(edges.numpy())
        row_count += len(edges)
    return faces.numpy(), edges_by_level


def interpolate_midpoints(values: Array, edges_by_level: list[Array]) -> Array:
    """Append a row for each edge: the mean of floats, or the first end's integers."""
    for edges in edges_by_level:
        starts, ends = values[edges.T]
        values = np.concatenate(
            [values, (starts + ends) / 2 if values.dtype.kind == "f" else starts]
        )
    return values


def _update_normals(
    normals: Array, faces: Array, old_verts: Array, flat_verts: Array, new_verts: Array
) -> Array:
    """Return (V, 3) shading normals for `new_verts`, smooth and hard on the same edges as before.

    `flat_verts` is `new_verts` with the vertices from subdivision still on their parent faces.
    """
    if np.array_equal(old_verts, new_verts):
        return normals
    directions = normalize(normals.astype(np.float64))
    groups = weld(np.hstack([old_verts, np.round(directions / _NORMAL_QUANTUM)]))[1]
    # The shading normals define the outside, whatever a face's winding.
    old_areas = compute_area_vectors(old_verts, faces)
    signs = np.where(_dot(old_areas, directions[faces].sum(1)) < 0, -1, 1)
    old, flat, new = (
        normalize(_sum_faces(signs * compute_area_vectors(verts, faces), faces, groups))
        for verts in (old_verts, flat_verts, new_verts)
    )

    # An authored normal keeps its direction relative to the surface around it.
    heights = _dot(directions, old)
    tangents = directions - heights * old
    lengths = np.sqrt(_dot(tangents, tangents))
    tangents = transport_tangents(tangents, flat, old_verts, flat_verts, faces, groups)
    deviations = (heights - 1) * flat + lengths * tangents
    # That deviation imitates curvature. Remove the fraction of it that the new vertices now supply.
    fractions = _dot(new - flat, deviations) / np.maximum(_dot(deviations, deviations), 1e-30)
    moved = normalize(new + (1 - fractions.clip(0, 1)) * deviations)
    is_valid = np.all([x.any(1, keepdims=True) for x in (directions, old, moved, new)], 0)
    return np.where(is_valid, moved, directions).astype(normals.dtype)


def transport_tangents(
    tangents: Array,
    new_normals: Array,
    old_verts: Array,
    new_verts: Array,
    faces: Array,
    groups: Array | None = None,
) -> Array:
    """Map (V, 3) `tangents` by the mean deformation gradient of the faces around each vertex.

    The results are unit vectors orthogonal to `new_normals`, or zero. Vertices with the same value
    in (V,) `groups` share their faces.
    """

    def compute_frames(verts: Array) -> tuple[Array, Array]:
        first, second, third = verts.astype(np.float64)[faces.T]
        areas = np.cross(second - first, third - first)
        sizes = np.linalg.norm(areas, axis=1, keepdims=True)
        return np.stack(
            [second - first, third - first, normalize(areas) * np.sqrt(sizes)], 1
        ), sizes

    (old_frames, old_sizes), (new_frames, _) = compute_frames(old_verts), compute_frames(new_verts)
    # The dual basis, times the determinant `old_sizes ** 1.5`, so that no face divides by zero.
    duals = np.cross(old_frames[:, [1, 2, 0]], old_frames[:, [2, 0, 1]])
    gradients = (new_frames.swapaxes(1, 2) @ duals).reshape(-1, 9)
    gradients /= np.sqrt(np.where(old_sizes > 0, old_sizes, 1))
    groups = np.arange(len(tangents)) if groups is None else groups
    moved = np.einsum(
        "vij,vj->vi", _sum_faces(gradients, faces, groups).reshape(-1, 3, 3), tangents
    )
    return normalize(moved - new_normals * _dot(moved, new_normals))


def _sum_faces(values: Array, faces: Array, groups: Array) -> Array:
    """Return for each vertex the sum of (F, C) `values` over the corners in its group."""
    corner_groups = groups[faces].ravel()
    sums = [np.bincount(corner_groups, column.repeat(3), len(groups)) for column in values.T]
    return np.stack(sums, 1)[groups]


def rotate_vectors(vectors: Array, starts: Array, ends: Array) -> Array:
    """Apply to each of (N, 3) `vectors` the shortest rotation between two unit vectors.

    A row in which either is zero stays as it is.
    """
    is_valid = starts.any(1, keepdims=True) & ends.any(1, keepdims=True)

    def reflect(values: Array, axes: Array) -> Array:
        return values - 2 * axes * _dot(values, axes)

    # Two reflections. For opposite vectors the second axis is zero, and the first one suffices.
    rotated = reflect(reflect(vectors, starts), normalize(starts + ends))
    return np.where(is_valid & (starts != ends).any(1, keepdims=True), rotated, vectors).astype(
        vectors.dtype
    )


def compute_area_vectors(verts: Array, faces: Array) -> Array:
    """Return (F, 3) float64 face normals, each twice as long as its face's area."""
    first, second, third = verts.astype(np.float64)[faces.T]
    return np.cross(second - first, third - first)


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)[:, None]


def normalize(vectors: Array) -> Array:
    """Scale each row to unit length. Zero and non-finite rows become zero."""
    lengths = np.sqrt(_dot(vectors, vectors))
    is_valid = np.isfinite(lengths) & (lengths > 0)
    return np.divide(vectors, lengths, out=np.zeros_like(vectors), where=is_valid)
