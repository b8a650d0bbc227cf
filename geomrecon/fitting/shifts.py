"""The least-squares problems whose solutions move a surface toward its cues."""

import torch
from torch import Tensor

from geomrecon.fitting.outline_matching import Pulls
from geomrecon.fitting.surface import Surface
from geomrecon.geometry.affine import total
from geomrecon.ops import snap_vertices

_RIDGE = 3e-3
_TOLERANCE = 1e-2  # Each round corrects the last one's error.
_HOLD_EVERY = 8


def overall_shifts(surface: Surface, pulls: Pulls, view: Tensor) -> Tensor:
    """The best sum of an affine map across the unit direction `view`, and an even swelling.

    The swelling is what lets an outline correct the sides that it does not show.
    """
    verts, across = surface.verts, torch.linalg.svd(view[None]).Vh[1:]
    size = (verts.amax(0) - verts.amin(0)).max().clamp_min(1e-300)
    places = torch.column_stack(
        [(verts - verts.mean(0)) @ across.T / size, verts.new_ones(len(verts))]
    )
    normals = surface.vertex_normals()
    affine_part = places[pulls.verts, :, None] * (pulls.directions @ across.T)[:, None]
    swelling_part = (normals[pulls.verts] * pulls.directions).sum(1)
    design = torch.column_stack([affine_part.flatten(1), swelling_part])
    weighted = design.T * pulls.weights
    system = weighted @ design + _RIDGE * torch.eye(7, dtype=verts.dtype, device=verts.device)
    amounts = torch.linalg.solve(system, weighted @ pulls.distances)
    return places @ amounts[:6].view(3, 2) @ across + amounts[6] * normals


def local_shifts(
    surface: Surface,
    targets: Tensor,
    pulls: Pulls,
    view: Tensor,
    smoothness: float,
    sideways: float,
) -> Tensor:
    """The d that minimises the sum of four terms, in one solve of the snapping system.

    They are |d|², counted `sideways` times across `view`; `smoothness`·|dᵢ − dⱼ|² on each face's
    edges; snapping's cost for the (F, 3) `targets`; and each pull's weighted squared miss.
    """
    verts, faces, count = surface.verts, surface.faces, len(surface.verts)
    heights = total(verts.index_select(0, faces.flatten()).view(-1, 3, 3) * targets[:, None])
    excess = total(heights)[:, None] - 3 * heights
    loads = surface.sum_at_corners(excess[..., None] * targets[:, None])
    forces = (pulls.weights * pulls.distances)[:, None] * pulls.directions
    loads.index_add_(0, pulls.verts, forces)

    # The solver knows only differences, so a pull is a flat face to one more vertex, the anchor.
    # An outline says nothing of depth, so some weak pulls keep the surface at its distance.
    held = torch.arange(0, count, _HOLD_EVERY, device=verts.device)
    tied = torch.cat([pulls.verts, held])
    all_faces = [faces, torch.stack([tied, tied, torch.full_like(tied, count)], 1)]
    pulling = pulls.directions * (pulls.weights[:, None] / 2).sqrt()
    all_normals = [targets, pulling, view.expand(len(held), 3) / 2]
    axes = torch.eye(3, dtype=verts.dtype, device=verts.device)
    if smoothness:
        all_faces += [faces] * 3
        all_normals += [(smoothness**0.5 * axis).expand(len(faces), 3) for axis in axes]

    along = view[:, None] * view
    squeeze = along + (axes - along) / sideways**0.5
    loads = torch.cat([loads, -forces.sum(0, True)]) @ squeeze
    system = torch.cat(all_faces), torch.cat(all_normals) @ squeeze
    solved = snap_vertices(loads, *system, tolerance=_TOLERANCE) @ squeeze
    return solved[:count] - solved[count]
