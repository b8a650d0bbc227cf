"""Derives a clean surface from a mesh as files store it, and maps results back to that mesh."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon.fitting.junctions import find_t_junctions
from geomrecon.geometry import affine
from geomrecon.geometry.meshes import PackedMeshes
from geomrecon.geometry.subdivision import append_midpoints, subdivide_faces
from geomrecon.ops.welding import find_roots, weld_packed

# Weight of the mesh's centroid in a patch's reference point, which decides for a flat patch.
_CENTROID_WEIGHT = 0.01


class CleanMesh(NamedTuple):
    """A mesh without coincident or unreferenced vertices and without doubled or collapsed faces.

    Attributes:
        verts: (V', 3).
        faces: (F', 3), wound outward.
        vertex_index: (V,) the index in `verts` of each original vertex, or -1 if it has none.
    """

    verts: Tensor
    faces: Tensor
    vertex_index: Tensor


def clean_mesh(verts: Tensor, faces: Tensor) -> CleanMesh:
    """Weld one mesh, drop redundant faces and vertices, and orient the remaining faces."""
    welded, vertex_index = weld_packed(PackedMeshes.from_single(verts, faces))
    faces = welded.faces.sort(1).values
    faces = faces[(faces[:, 0] != faces[:, 1]) & (faces[:, 1] != faces[:, 2])]
    faces = faces[_find_first_copies(faces, len(verts))]
    is_used = faces.flatten().bincount(minlength=len(welded.verts)) > 0
    used_index = torch.where(is_used, is_used.cumsum(0) - 1, -1)
    verts, faces = welded.verts[is_used], used_index[faces]
    return CleanMesh(verts, _orient_outward(verts, faces), used_index[vertex_index])


def apply_displacement(
    verts: Tensor, faces: Tensor, clean: CleanMesh, moved_verts: Tensor, level_count: int
) -> tuple[Tensor, Tensor]:
    """Subdivide the original mesh as `clean` was, and displace its vertices alike.

    Args:
        verts: (V, 3) the original vertices.
        faces: (F, 3) the original faces.
        clean: The result of `clean_mesh(verts, faces)`.
        moved_verts: The final vertices of `clean`, after `level_count` subdivisions.
        level_count: How many times each face was split in four.
    """
    clean_verts, clean_faces, vertex_index = clean
    edge_levels = []
    for _ in range(level_count):
        faces, edges = subdivide_faces(faces, len(verts))
        clean_faces, clean_edges = subdivide_faces(clean_faces, len(clean_verts))
        midpoint_index = _find_midpoints(vertex_index[edges], clean_edges, len(clean_verts))
        vertex_index = torch.cat([vertex_index, midpoint_index])
        verts = append_midpoints(verts, edges)
        clean_verts = append_midpoints(clean_verts, clean_edges)
        edge_levels.append(edges)
    # Only collapsed faces have midpoints outside the clean mesh. Those follow their edges.
    displacement = torch.nn.functional.pad(moved_verts - clean_verts, (0, 0, 0, 1))[vertex_index]
    start = len(clean.vertex_index)
    for edges in edge_levels:
        missing = (vertex_index[start : start + len(edges)] < 0).nonzero()[:, 0]
        displacement[start + missing] = displacement[edges[missing]].mean(1)
        start += len(edges)
    return verts + displacement, faces


def close_t_junctions(verts: Tensor, faces: Tensor, moved_verts: Tensor) -> Tensor:
    """Return `moved_verts` with the T-junctions of one mesh back on their edges."""
    clean = clean_mesh(verts, faces)
    is_used = clean.vertex_index >= 0
    index = clean.vertex_index[is_used]
    shifts = torch.zeros_like(clean.verts).index_put_((index,), (moved_verts - verts)[is_used])
    corrections = find_t_junctions(clean.verts, clean.faces).constrain_shifts(shifts) - shifts
    return moved_verts.index_put((is_used,), corrections[index], accumulate=True)


def _find_midpoints(edges: Tensor, clean_edges: Tensor, vertex_count: int) -> Tensor:
    """The clean vertex in the middle of each of (E, 2) edges between clean vertices, or -1."""
    first, second = edges.aminmax(dim=1)
    keys = first * vertex_count + second
    clean_keys = clean_edges[:, 0] * vertex_count + clean_edges[:, 1]
    index = torch.searchsorted(clean_keys, keys).clamp_max(len(clean_keys) - 1)
    midpoints = torch.where(clean_keys[index] == keys, vertex_count + index, -1)
    return torch.where(first == second, first, midpoints)


def _find_first_copies(faces: Tensor, vertex_count: int) -> Tensor:
    """The indices, in order, of the first occurrence of each distinct row of `faces`."""
    edge_ids = (faces[:, 0] * vertex_count + faces[:, 1]).unique(return_inverse=True)[1]
    keys, order = (edge_ids * vertex_count + faces[:, 2]).sort(stable=True)
    return order[keys.diff(prepend=keys[:1] - 1) != 0].sort().values


def _orient_outward(verts: Tensor, faces: Tensor) -> Tensor:
    """Wind each patch that manifold edges connect consistently, with a positive signed volume."""
    face_count, starts, ends = len(faces), faces.flatten(), faces.roll(-1, 1).flatten()
    keys, order = (starts.minimum(ends) * len(verts) + starts.maximum(ends)).sort()
    counts = keys.unique_consecutive(return_counts=True)[1]
    pair_starts = (counts.cumsum(0) - 2)[counts == 2]
    first, second = order[pair_starts], order[pair_starts + 1]
    # Node 2f is face f as it is, and node 2f + 1 is face f flipped. Links join nodes that agree.
    links = torch.stack([first // 3 * 2, second // 3 * 2 + (starts[first] == starts[second])])
    roots = label_components(torch.cat([links, links ^ 1], 1), 2 * face_count)[::2]
    patches, faces = roots // 2, torch.where(roots[:, None] % 2 == 1, faces.flip(1), faces)

    def sum_over_patch(values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add_(0, patches, values)[patches]

    a, b, c = verts[faces].unbind(1)
    normals, centers = torch.linalg.cross(b - a, c - a), (a + b + c) / 3
    areas = normals.norm(dim=1, keepdim=True)
    references = (sum_over_patch(centers * areas) / sum_over_patch(areas)).lerp(
        (centers * areas).sum(0) / areas.sum(), _CENTROID_WEIGHT
    )
    volumes = sum_over_patch(affine.total(normals * (centers - references)))
    return torch.where(volumes[:, None] < 0, faces.flip(1), faces)


def label_components(links: Tensor, node_count: int) -> Tensor:
    """The smallest node in each node's connected component, given (2, L) links."""
    roots = torch.arange(node_count, device=links.device)
    while links.shape[1]:
        lower, upper = links[0].minimum(links[1]), links[0].maximum(links[1])
        roots = find_roots(roots.scatter_reduce(0, upper, lower, "amin"))
        links = roots[links]
        links = links[:, links[0] != links[1]]
    return roots
