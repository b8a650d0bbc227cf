"""One mesh while it is being refined: it moves without folding, and can be subdivided."""

import itertools

import torch
from torch import Tensor

from geomrecon.fitting.junctions import TJunctions, find_t_junctions
from geomrecon.fitting.topology import label_components
from geomrecon.geometry import affine
from geomrecon.geometry.meshes import PackedMeshes, from_lists
from geomrecon.geometry.subdivision import append_midpoints, subdivide_faces
from geomrecon.ops import VertexGraph

# A face has folded once the cosine to its first normal is below this.
_FOLDED = 0.05
_SMOOTHING_STEP_COUNT = 4


class Surface:
    """Float64 vertices in the camera frame, and faces.

    Attributes:
        areas: (F, 3) each face's normal, as long as twice its area.
    """

    def __init__(
        self,
        verts: Tensor,
        faces: Tensor,
        rest_verts: Tensor | None = None,
        junctions: TJunctions | None = None,
    ) -> None:
        self.verts, self.faces = verts, faces
        self.areas = _areas(verts, faces)
        self._rest_verts = verts if rest_verts is None else rest_verts
        self._rest_normals = affine.unit(_areas(self._rest_verts, faces))
        self._junctions = junctions or find_t_junctions(self._rest_verts, faces)
        self._graph = VertexGraph(from_lists([verts], [faces]))
        self._degrees = self._graph.sum_neighbours(torch.ones_like(verts[:, :1])).clamp_min(1)

    def packed(self) -> PackedMeshes:
        return PackedMeshes.from_single(self.verts, self.faces)

    def subdivided(self) -> "Surface":
        """Each face split in four. The old vertices come first."""
        faces, edges = subdivide_faces(self.faces, len(self.verts))
        verts, rest_verts = (append_midpoints(v, edges) for v in (self.verts, self._rest_verts))
        # Subdivision adds junctions only along the seams that already have some.
        junctions = None if len(self._junctions.vertices) else self._junctions
        return Surface(verts, faces, rest_verts, junctions)

    def vertex_normals(self) -> Tensor:
        """Smoothed, and so short where the surface turns sharply."""
        sums = self.sum_at_corners(self.areas[:, None].expand(-1, 3, -1))
        return (affine.unit(sums) + self._neighbour_mean(affine.unit(sums))) / 2

    def sum_at_corners(self, values: Tensor) -> Tensor:
        """From (F, 3, 3), a vector for each corner, to (V, 3)."""
        return torch.zeros_like(self.verts).index_add_(
            0, self.faces.flatten(), values.flatten(0, 1)
        )

    def move(self, shifts: Tensor) -> None:
        """Displace the vertices by (V, 3) `shifts`, adjusted against folds and open T-junctions.

        The shifts of a folding face are first smoothed. If it still folds, its vertices join a
        cluster that translates by their mean shift, which keeps the face's normal. Stopping those
        vertices instead would fold their neighbors, and so spread over a dense mesh.
        """
        displacement, junction_vertices = self.verts - self._rest_verts, self._junctions.vertices
        shifts = self._junctions.constrain_shifts(displacement + shifts) - displacement
        areas = _areas(self.verts + shifts, self.faces)
        candidate_faces = torch.arange(len(self.faces), device=shifts.device)
        clusters = vertex_indices = torch.arange(len(shifts), device=shifts.device)
        for attempt in itertools.count():
            rest, current = self._rest_normals[candidate_faces], areas[candidate_faces]
            is_folded = ~(affine.total(current * rest) > _FOLDED * current.norm(dim=1)) & rest.any(
                1
            )
            folded_faces = self.faces[candidate_faces[is_folded]]
            corners = clusters[folded_faces]
            corners = corners[(corners != corners[:, :1]).any(1)]  # Else only rounding folds it.
            if not len(corners):
                break
            is_changed = torch.zeros_like(clusters, dtype=torch.bool)
            if attempt < _SMOOTHING_STEP_COUNT:
                is_changed[corners] = True
                shifts[is_changed] = self._neighbour_mean(shifts)[is_changed].double()
                if is_changed[junction_vertices].any():
                    shifts = self._junctions.constrain_shifts(displacement + shifts) - displacement
                    is_changed[junction_vertices] = True
            else:
                # A seam of junctions joins a cluster whole, or the cluster would pull it open.
                groups = torch.cat([corners, clusters[junction_vertices]])
                roots = label_components(torch.cat([groups[:, :2], groups[:, 1:]]).T, len(shifts))
                is_changed[roots[corners]] = True
                roots = torch.where(is_changed[roots], roots, vertex_indices)
                clusters = roots[clusters]
                is_changed = is_changed[clusters]
                members = clusters[is_changed]
                sums = torch.zeros_like(shifts).index_add_(0, members, shifts[is_changed])
                shifts[is_changed] = sums[members] / members.bincount()[members, None]
            candidate_faces = is_changed.take(self.faces).any(1).nonzero()[:, 0]
            areas[candidate_faces] = _areas(self.verts + shifts, self.faces[candidate_faces])
        self.verts, self.areas = self.verts + shifts, areas

    def _neighbour_mean(self, values: Tensor) -> Tensor:
        return self._graph.sum_neighbours(values.float()) / self._degrees  # Float64 is slow here.


def _areas(verts: Tensor, faces: Tensor) -> Tensor:
    first, second, third = verts.index_select(0, faces.flatten()).view(-1, 3, 3).unbind(1)
    return torch.linalg.cross(second - first, third - first)
