"""Merges the coincident vertices of meshes."""

from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_faces
from geomrecon._kernels.weld import find_coincident_vertices
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import PackedMeshes, from_parts, pack, per_row


def weld_vertices(meshes: Meshes) -> Meshes:
    """Merge the vertices of each mesh that differ only by rounding, so that its faces share them.

    The tolerance per axis is a thousandth of the median face's size, kept between 1.25e-7 and 5e-6
    of the mesh's extent. Vertices up to four times as far apart may merge too. The first vertex of
    each group remains, in order, with its gradient. Unreferenced vertices and all faces stay.

    Args:
        meshes: A ragged batch. UV and atlas textures are kept, and vertex textures are averaged
            over each group.

    Example:
        >>> corners = [[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
        >>> soup = Meshes([torch.tensor(corners)], [torch.arange(6).view(2, 3)])
        >>> weld_vertices(soup).faces_packed().tolist()
        [[0, 1, 2], [1, 3, 2]]
    """
    packed = pack(meshes)
    if not len(meshes):
        return meshes
    welded, vertex_index = weld_packed(packed)
    result = from_parts(welded.split())
    result.textures = _weld_textures(meshes.textures, vertex_index, welded.vert_offsets)
    return result


def weld_packed(meshes: PackedMeshes) -> tuple[PackedMeshes, Tensor]:
    """The welded meshes, and the (V,) packed index in them of each original vertex."""
    verts, faces, vert_offsets, face_offsets = meshes
    check_faces(faces, vert_offsets, face_offsets)
    roots = find_roots(find_coincident_vertices(verts.detach(), *meshes[1:])[0])
    is_root = roots == torch.arange(len(roots), device=roots.device)
    root_counts = torch.nn.functional.pad(is_root.cumsum(0), (1, 0))
    vertex_index, vert_offsets = root_counts[roots], root_counts[vert_offsets]
    first_vertex = per_row(vert_offsets[:-1, None], face_offsets, faces)
    faces = vertex_index[meshes.global_faces()] - first_vertex
    return PackedMeshes(verts[is_root], faces, vert_offsets, face_offsets), vertex_index


def find_roots(parents: Tensor) -> Tensor:
    """The root of each node of a forest, by pointer jumping. A root is its own parent."""
    while not torch.equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents


def _weld_textures(textures: Any, vertex_index: Tensor, vert_offsets: Tensor) -> Any:
    if not hasattr(textures, "verts_features_list"):
        return textures
    features = torch.cat(textures.verts_features_list())
    # A sum of 8-bit colors would overflow in their own dtype.
    values = features if features.is_floating_point() else features.double()
    means = values.new_zeros(int(vert_offsets[-1]), values.shape[1]).scatter_reduce(
        0, vertex_index[:, None].expand_as(values), values, "mean", include_self=False
    )
    means = means if features.is_floating_point() else means.round().to(features.dtype)
    return type(textures)(list(means.split(vert_offsets.diff().tolist())))
