"""Where a mask's outline passes between pixel centres, and which edges of a mesh put it there."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon._kernels.outline import find_outline
from geomrecon._kernels.outline_portable import meet_row
from geomrecon._kernels.raster import find_faces
from geomrecon.geometry import Camera, affine
from geomrecon.geometry.meshes import PackedMeshes, columns_per_row
from geomrecon.ops.rasterization import view_matrices


class Outline(NamedTuple):
    """N places where an edge passes between a covered pixel and an empty one beside it."""

    inner: Tensor  # (N,) the covered pixel, as a flat index into (B, H, W)
    outer: Tensor  # (N,) the empty one
    ends: Tensor  # (N, 2) the edge's packed vertices
    along: Tensor  # (N,) the share of the way from its first end to its second
    reach: Tensor  # (N,) the share of the way from the covered centre to the empty one
    normals: Tensor  # (N, 2) the edge's outward unit normal in the image
    facing: Tensor  # (N,) the cosine between that normal and the way out


def trace_outline(meshes: PackedMeshes, camera: Camera) -> tuple[Tensor, Outline]:
    """The (B, H, W) face index, and its outline in float64. The outline's places have gradients."""
    views, extrinsics = view_matrices(camera, len(meshes.vert_offsets) - 1)
    with torch.no_grad():
        size = camera.image_size
        index, *_ = find_faces(*meshes, views, extrinsics, *size, camera.orthographic, False)
    verts, covered = meshes.verts.double(), index >= 0
    columns = columns_per_row(views[:, :3], meshes.vert_offsets, verts)
    x, y, z = affine.apply_columns(columns, verts)
    points = torch.stack([x, y, torch.ones_like(z) if camera.orthographic else z, z])
    faces = meshes.global_faces(), meshes.face_offsets
    by_rows, by_columns = (_cross(points, *faces, covered, axis) for axis in (0, 1))
    return index, Outline(*map(torch.cat, zip(by_rows, by_columns, strict=True)))


def _cross(points: Tensor, faces: Tensor, offsets: Tensor, covered: Tensor, axis: int) -> Outline:
    """The part of the outline that lines of pixel centres along `axis`, 0 for x, run into."""
    _, height, width = covered.shape
    points = points[[axis, 1 - axis, 2, 3]]
    oriented = covered.mT.contiguous() if axis else covered
    edges = find_outline(points.detach(), faces, offsets, oriented)
    image, line, place = (edges >= 0).nonzero().T
    edge, outward = edges[image, line, place], torch.where(oriented[image, line, place], 1, -1)
    ends = faces.take(torch.stack([edge, edge - edge % 3 + (edge + 2) % 3]))
    first, second = points[:, ends[0]], points[:, ends[1]]
    along, position, _ = meet_row(first, second, line)
    normals = torch.linalg.cross(first[:3], second[:3], dim=0)[:2].T
    normals = affine.unit(normals * (normals[:, :1].sign() * outward[:, None]))
    inner = place + (outward < 0)
    stride, line_stride = (width, 1) if axis else (1, width)
    pixel = image * (height * width) + line * line_stride + inner * stride
    return Outline(
        pixel,
        pixel + outward * stride,
        ends.T,
        along,
        (position - 0.5 - inner) * outward,
        normals.flip(1) if axis else normals,
        normals[:, 0] * outward,
    )
