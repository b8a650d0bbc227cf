"""Batched affine maps, as (B, 3, 3), (B, 3, 4) or (B, 4, 4) matrices acting on column vectors."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """A product that autocast leaves alone: bfloat16 would move a point by several pixels."""
    device = left.device.type
    if device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
        # Turning autocast off would not cover the backward pass, but it never narrows float64.
        return (left.double() @ right.double()).to(left.dtype)
    return left @ right


def constant(values: Any, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """Numbers as a tensor. Unlike `torch.tensor`, this does not wait for a GPU's queued work."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def expand_batch(tensor: Tensor, batch: int) -> Tensor:
    """Broadcast the first axis without a copy."""
    return tensor if len(tensor) == batch else tensor.expand(batch, *tensor.shape[1:])


def homogeneous(linear: Tensor, offset: Tensor) -> Tensor:
    """(B, 3, 3) and (B, 3) to (B, 4, 4)."""
    top = torch.cat([linear, offset.unsqueeze(2)], 2)
    bottom = torch.eye(4, dtype=top.dtype, device=top.device)[3:].expand(len(top), 1, 4)
    return torch.cat([top, bottom], 1)


def to_planes(vectors: Tensor) -> Tensor:
    """(..., N) as a contiguous (N, ...). PyTorch vectorizes nothing along a short last axis."""
    # With only two axes, PyTorch would take a special path that is ten times as slow.
    return vectors.unsqueeze(0).movedim(-1, 0).contiguous().squeeze(1)


def from_planes(planes: Tensor) -> Tensor:
    """The inverse of `to_planes`."""
    return torch.stack(planes.unbind(), -1)


def total(vectors: Tensor) -> Tensor:
    """`sum(-1)`, which is slow over a short axis."""
    return reduce(torch.add, vectors.unbind(-1))


def cross(first: Tensor, second: Tensor) -> Tensor:
    """Of (3, ...) planes."""
    (a, b, c), (x, y, z) = first.unbind(), second.unbind()
    return torch.stack([b * z - c * y, c * x - a * z, a * y - b * x])


def apply(matrix: Tensor, points: Tensor) -> Tensor:
    """Map (B, P, 3) points, keeping their type. A (B, 3, 3) matrix has no shift."""
    planes = (
        points.mT.contiguous() if matrix.shape[2] == 3 else pad(points.mT, (0, 0, 0, 1), value=1)
    )
    return torch.stack(matmul(matrix[:, :3].to(points.dtype), planes).unbind(1), 2)


def promote(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor` in the wider of its own type and `dtype`.

    Far from the origin, float32 would round a float64 translation before it cancels.
    """
    return tensor if tensor.dtype == dtype else tensor.to(torch.promote_types(tensor.dtype, dtype))


def apply_columns(columns: Tensor, points: Tensor) -> Tensor:
    """Matrices given as (4, rows, ...) on (..., 3) points, giving (rows, ...).

    With the long axis last, this vectorizes when each point has a matrix of its own.
    """
    *factors, moved = columns.unbind()
    for factor, values in zip(factors, to_planes(points).unbind(), strict=True):
        moved = moved.addcmul(factor, values)
    return moved


def invert(matrix: Tensor) -> Tensor:
    """The inverse of square matrices. A singular one gives non-finite values, not an error."""
    return torch.linalg.inv_ex(matrix).inverse


def unit(vectors: Tensor, dim: int = -1) -> Tensor:
    """Scale to length one. Zero vectors stay zero, with a finite gradient."""
    squares = vectors * vectors
    squared = (total(squares) if dim == -1 else squares.sum(dim)).unsqueeze(dim)
    return vectors * squared.masked_fill(squared == 0, 1).rsqrt()
