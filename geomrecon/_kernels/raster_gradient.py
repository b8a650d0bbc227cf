"""The gradient of rasterized depth and normals, for every device.

A face's normal is the same at all its pixels, and its depth (under perspective, its inverse depth)
is an affine function of the pixel. So upstream gradients are summed for each face, and autograd
differentiates six numbers for each visible face. The forward pass pays nothing for this.
"""

from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.face_pixels import sum_over_faces
from geomrecon._kernels.ragged import owners


def remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:6], *output[:2])
    ctx.orthographic = inputs[8]
    ctx.set_materialize_grads(False)


def differentiate(
    ctx: Any, _: None, to_depth: Tensor | None, to_normals: Tensor | None, __: None
) -> tuple[Tensor | None, ...]:
    if to_depth is None and to_normals is None:
        return (None,) * 10
    verts, faces, vert_offsets, face_offsets, views, extrinsics, index, depth = ctx.saved_tensors
    batch, num_faces, shared = len(views), len(faces), len(face_offsets) == 2
    if shared and batch > 1:
        index = (
            index
            + (index >= 0) * torch.arange(batch, device=index.device).view(-1, 1, 1) * num_faces
        )

    # Zero for each item, but NaN where its input or its upstream gradient is not finite.
    taint = depth.detach()[:, 0, 0].double() * 0
    sums = {}
    if to_depth is not None:
        taint += to_depth.detach().sum((1, 2)) * 0
        weight = to_depth if ctx.orthographic else -to_depth * depth.double().square()
        sums[_depth_coefficients] = _moments(weight)
    if to_normals is not None:
        taint += to_normals.detach().sum((1, 2, 3)) * 0
        sums[_facing_normals] = to_normals
    for function, images in sums.items():
        total = num_faces * batch if shared else num_faces
        sums[function], counts = sum_over_faces(images, index, None, None, total)

    # The compiler traces on tensor subclasses and wants fixed shapes, so hidden faces stay in.
    traced = type(counts) is not Tensor
    seen = torch.arange(total, device=counts.device) if traced else counts.nonzero()[:, 0]
    if shared:
        item, corners = seen // max(num_faces, 1), faces.index_select(0, seen % max(num_faces, 1))
    else:
        item = torch.searchsorted(face_offsets, seen, right=True) - 1
        corners = faces.index_select(0, seen) + vert_offsets[item, None]

    keep_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh aliases stop autograd here, even where one input was computed from another.
        inputs = [tensor.view_as(tensor) for tensor in (verts, views, extrinsics)]
        points = inputs[0].index_select(0, corners.flatten()).view(-1, 3, 3).double()
        if traced:  # Any triangle with area keeps their zero gradient finite.
            stand_in = torch.eye(3, dtype=points.dtype, device=points.device)
            points = torch.where(counts[:, None, None] > 0, points, stand_in)
        vert_taint = taint.sum() if shared else taint[owners(vert_offsets, len(verts)), None]
        taints = (vert_taint, taint.view(-1, 1, 1), taint.view(-1, 1, 1))
        terms = [(x * t).sum() for x, t in zip(inputs, taints, strict=True)]
        for function, matrices in ((_depth_coefficients, inputs[1]), (_facing_normals, inputs[2])):
            if function in sums:
                values = function(_transform(matrices, item, points), ctx.orthographic)
                terms.append((values * sums[function].index_select(0, seen)).sum())
        agreement = torch.stack(terms).sum()
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(agreement, wanted, create_graph=keep_graph))
    to_verts, to_views, to_extrinsics = (next(found) if x.requires_grad else None for x in inputs)
    return to_verts, None, None, None, to_views, to_extrinsics, None, None, None, None


def _moments(weight: Tensor) -> Tensor:
    """(B, H, W) weights times (u, v, 1), in float64: a small face's sums nearly cancel later."""
    _, height, width = weight.shape
    centres = torch.arange(0.5, max(height, width), dtype=torch.float64, device=weight.device)
    weight = weight.double()
    return torch.stack([weight * centres[:width], weight * centres[:height, None], weight], 1)


def _transform(matrices: Tensor, item: Tensor, points: Tensor) -> Tensor:
    if len(matrices) == 1:
        return points @ matrices[0, :3, :3].T + matrices[0, :3, 3]
    rows = matrices.index_select(0, item)[:, None, :3]
    return (rows[..., :3] * points[:, :, None]).sum(3) + rows[..., 3]


def _plane(corners: Tensor) -> tuple[Tensor, Tensor]:
    """n and c of the plane n·x = c through (F, 3, 3) corners."""
    first, second, third = corners.unbind(1)
    normal = torch.linalg.cross(second - first, third - first)
    return normal, (normal * first).sum(1, keepdim=True)


def _depth_coefficients(corners: Tensor, orthographic: bool) -> Tensor:
    normal, offset = _plane(corners)
    top, bottom = normal, offset
    if orthographic:
        top, bottom = torch.cat([-normal[:, :2], offset], 1), normal[:, 2:]
    # Rounding can give a pixel to a face seen exactly edge-on. Its depth has no derivative.
    return top / bottom.masked_fill(bottom == 0, torch.inf)


def _facing_normals(corners: Tensor, orthographic: bool) -> Tensor:
    normal, offset = _plane(corners)
    length = normal.norm(dim=1, keepdim=True)
    return normal / torch.where((normal[:, 2:] if orthographic else offset) > 0, -length, length)
