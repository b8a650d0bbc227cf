"""`find_faces` in PyTorch: every pixel of every face's box, a bounded number at a time."""

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_faces, count_off, owners, sum_by_owner
from geomrecon._kernels.raster import BOX_MARGIN

_CANDIDATES_AT_ONCE = 1 << 20


def find_faces(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    views: Tensor,
    extrinsics: Tensor,
    orthographic: bool,
    shade: bool,
    face_index: Tensor,
    depth: Tensor,
    normals: Tensor,
    face_pixels: Tensor,
) -> None:
    check_faces(faces, vert_offsets, face_offsets)
    batch, num_faces, num_meshes = len(views), len(faces), len(face_offsets) - 1
    verts = verts.double()
    vert_owner = owners(vert_offsets, len(verts))
    finite = sum_by_owner((verts * 0).sum(1), vert_owner, num_meshes) + (views * 0).sum((1, 2)) == 0
    if num_meshes == 1:
        steps = torch.arange(batch + 1, device=verts.device)
        vert_offsets, face_offsets = steps * len(verts), steps * len(faces)
        verts, faces = verts.repeat(batch, 1), faces.repeat(batch, 1)
        vert_owner = owners(vert_offsets, len(verts))
    item = owners(face_offsets, len(faces))
    faces = faces + vert_offsets[item, None]

    corners = _transform(views, vert_owner, verts)[faces]
    weight = torch.ones_like(corners[..., 2]) if orthographic else corners[..., 2]
    first, second, third = _transform(extrinsics, vert_owner, verts)[faces].unbind(1)
    face_normals = _facing_normals(first, second, third, orthographic)
    drawn = finite[item] & face_normals.isfinite().all(1) & (corners[..., 2] > 0).any(1)
    nearest, winner = _search(corners, weight, drawn, item, face_index.shape)

    covered = winner < len(faces)
    face_index.copy_(torch.where(covered, winner % max(num_faces, 1), -1))
    if shade:
        unusable = torch.where(finite, 0, torch.nan)[:, None, None]
        depth.copy_(torch.where(covered, nearest, 0) + unusable)
        table = torch.cat([face_normals, face_normals.new_zeros(1, 3)])
        normals.copy_(table[winner].movedim(3, 1) + unusable[:, None])
        face_pixels.copy_(torch.bincount(face_index.flatten() + 1, minlength=num_faces + 1)[1:])


def _transform(matrices: Tensor, owner: Tensor, verts: Tensor) -> Tensor:
    rows = matrices[owner, :3]
    return (rows[..., :3] * verts[:, None]).sum(2) + rows[..., 3]


def _facing_normals(first: Tensor, second: Tensor, third: Tensor, orthographic: bool) -> Tensor:
    """Unit normals toward the camera; NaN for a face without area."""
    left, right = second - first, third - first
    # Not `cross`, which may fuse its products and leave a face with a repeated corner some area.
    cross = left.roll(-1, 1) * right.roll(1, 1) - left.roll(1, 1) * right.roll(-1, 1)
    away = cross[:, 2] if orthographic else (cross * first).sum(1)
    return torch.where(away[:, None] > 0, -cross, cross) / cross.norm(dim=1, keepdim=True)


def _boxes(corners: Tensor, weight: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The first (column, row) that each face may cover, and how many."""
    ahead = (weight > 0)[..., None]
    projected = corners[..., :2] / weight[..., None]
    low = torch.where(ahead, projected, torch.inf).amin(1)
    high = torch.where(ahead, projected, -torch.inf).amax(1)
    # An edge through the camera plane runs off the image, toward the side on which it crosses.
    crosses = ahead != ahead.roll(1, 1)
    size_of_weight = weight.abs()[..., None]
    side = (
        corners[..., :2] * size_of_weight.roll(1, 1) + corners[..., :2].roll(1, 1) * size_of_weight
    )
    low = torch.where((crosses & (side <= 0)).any(1), -torch.inf, low)
    high = torch.where((crosses & (side >= 0)).any(1), torch.inf, high)
    start = (low - 0.5 - BOX_MARGIN).ceil().nan_to_num().clamp_min(0).minimum(size)
    stop = ((high - 0.5 + BOX_MARGIN).floor() + 1).nan_to_num().clamp_min(0).minimum(size)
    return start.long(), (stop - start).clamp_min(0).long()


def _search(
    corners: Tensor, weight: Tensor, drawn: Tensor, item: Tensor, shape: torch.Size
) -> tuple[Tensor, Tensor]:
    """Each pixel's least depth and its face, which is one past the last where there is none."""
    _, height, width = shape
    start, sides = _boxes(corners, weight, corners.new_tensor([width, height]))
    nothing = len(corners)
    nearest = corners.new_full((shape.numel(),), torch.inf)
    winner = item.new_full((shape.numel(),), nothing)
    for face, within in count_off(sides.prod(1) * drawn, _CANDIDATES_AT_ONCE):
        box_width = sides[face, 0]
        column, row = start[face, 0] + within % box_width, start[face, 1] + within // box_width
        (x, y, z), w = corners[face].unbind(2), weight[face]
        x, y = x - (column[:, None] + 0.5) * w, y - (row[:, None] + 0.5) * w
        edges = x.roll(-1, 1) * y.roll(1, 1) - y.roll(-1, 1) * x.roll(1, 1)
        depth = (edges * z).sum(1) / edges.sum(1)
        pixel = (item[face] * height + row) * width + column
        inside = (edges >= 0).all(1) | (edges <= 0).all(1)
        closer = (inside & (depth > 0) & (depth < nearest[pixel])).nonzero()[:, 0]
        pixel, depth, face = pixel[closer], depth[closer], face[closer]
        nearest.scatter_reduce_(0, pixel, depth, "amin")
        winning = torch.where(depth == nearest[pixel], face, nothing)
        winner.scatter_reduce_(0, pixel, winning, "amin", include_self=False)
    return nearest.view(shape), winner.view(shape)
