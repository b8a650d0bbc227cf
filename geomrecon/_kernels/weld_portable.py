"""Coincident vertices by one stable sort per grid, without a host synchronization."""

import math

import torch
from torch import Tensor

from geomrecon._kernels import weld
from geomrecon._kernels.ragged import owners


def find_coincident_vertices(
    verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    vertex_count = len(verts)
    indices = torch.arange(vertex_count, device=verts.device)
    if not vertex_count or not len(faces):
        return indices, faces.clone(memory_format=torch.contiguous_format)
    face_meshes, vertex_meshes = owners(face_offsets, len(faces)), owners(vert_offsets, len(verts))
    first_vertex = vert_offsets[face_meshes, None]
    is_valid = (faces >= 0) & (faces < vert_offsets.diff()[face_meshes, None])
    corners = (faces + first_vertex).clamp(0, vertex_count - 1)
    is_used = is_valid.new_zeros(vertex_count + 1)
    is_used = is_used.index_fill_(0, corners.where(is_valid, vertex_count).flatten(), True)[:-1]

    verts = verts.double()
    lower, steps = _compute_grids(verts, corners, is_used, vertex_meshes, face_offsets)
    invalid_counts = torch.nn.functional.pad((~is_valid).sum(1).cumsum(0), (1, 0))
    is_weldable = (steps > 0) & (steps < math.inf) & (invalid_counts[face_offsets].diff() == 0)
    is_used = is_used & is_weldable[vertex_meshes]
    quantized = (verts - lower[vertex_meshes]) / steps[vertex_meshes, None]
    quantized = quantized.where(is_used[:, None], 0).long()

    shifts = torch.arange(weld.GRID_COUNT, device=verts.device)[:, None, None]
    x, y, z = ((quantized + shifts) // weld.GRID_COUNT).unbind(2)
    keys = torch.where(is_used, (x << weld.AXIS_BITS | y) << weld.AXIS_BITS | z, ~indices)
    sorted_keys, order = keys.sort(stable=True)
    # The stable sort keeps each mesh's vertices together within a cell, and in order.
    sorted_meshes = vertex_meshes[order]
    is_start = (sorted_keys != sorted_keys.roll(1, 1)) | (sorted_meshes != sorted_meshes.roll(1, 1))
    cells = is_start.flatten().cumsum(0).view_as(order)
    first_in_cell = order.gather(1, torch.searchsorted(cells, cells))
    representatives = torch.empty_like(order).scatter_(1, order, first_in_cell).amin(0)
    welded = torch.where(is_valid, representatives[corners] - first_vertex, faces)
    return representatives, welded.contiguous()


def _compute_grids(
    verts: Tensor, corners: Tensor, is_used: Tensor, vertex_meshes: Tensor, face_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """Each mesh's (B, 3) lower corner and (B,) step, which is not finite if the mesh is not."""
    signed = torch.cat([verts, -verts], 1).nan_to_num(math.inf, math.inf, -math.inf)
    signed = signed.where(is_used[:, None], -math.inf)
    bounds = verts.new_full((len(face_offsets) - 1, 6), -math.inf)
    bounds.scatter_reduce_(0, vertex_meshes[:, None].expand(-1, 6), signed, "amax")
    upper, negated_lower = bounds.split(3, 1)
    extents = (upper + negated_lower).amax(1)

    samples = torch.arange(weld.SAMPLE_COUNT, device=verts.device) * face_offsets.diff()[:, None]
    samples = face_offsets[:-1, None] + samples // weld.SAMPLE_COUNT
    triangles = verts[corners[samples.clamp_max(len(corners) - 1)]]
    sizes = (triangles.amax(2) - triangles.amin(2)).amax(2)
    steps = sizes.sort(1).values[:, weld.SAMPLE_COUNT // 2] * weld.STEP_PER_FACE_SIZE
    return -negated_lower, steps.clamp(extents * weld.MIN_STEP, extents * weld.MAX_STEP)
