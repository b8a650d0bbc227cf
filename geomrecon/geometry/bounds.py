"""The extent of a surface, to which unreferenced vertices and degenerate faces add nothing."""

import torch
from torch import Tensor

from geomrecon._kernels.bounds import find_surface_bounds
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import PackedMeshes, from_parts, pack


def compute_surface_bounds(meshes: PackedMeshes) -> Tensor:
    """(B, 2, 3) minimum and maximum corners of each surface's bounding box, without a gradient.

    A mesh without area is bounded by the vertices of its faces, or without faces by all of its
    vertices. The box is zero without vertices, and not finite if the surface is not.
    """
    bounds: Tensor = find_surface_bounds(meshes.verts.detach(), *meshes[1:])
    if indices := (bounds[:, 0, 0] == torch.inf).nonzero()[:, 0].tolist():
        parts = meshes.split()
        for index in indices:
            verts, faces = parts[index]
            points = (verts[faces.flatten()] if len(faces) else verts).detach()
            bounds[index] = torch.stack(points.aminmax(dim=0)) if len(points) else 0
    return bounds


def trim_to_surface(meshes: Meshes) -> Meshes:
    """Remove the degenerate faces outside `compute_surface_bounds`, and unreferenced vertices.

    What remains keeps its order. Textures are not kept.
    """
    packed = pack(meshes)
    parts = []
    for (verts, faces), box in zip(packed.split(), compute_surface_bounds(packed), strict=True):
        is_outside = ((verts < box[0]) | (verts > box[1])).any(1)
        kept_faces = faces[~is_outside[faces].any(1)] if is_outside.any() else faces
        is_referenced = torch.bincount(kept_faces.flatten(), minlength=len(verts)) > 0
        if is_referenced.all():
            parts.append((verts, kept_faces))
        else:
            parts.append((verts[is_referenced], (is_referenced.cumsum(0) - 1)[kept_faces]))
    return from_parts(parts) if parts else meshes
