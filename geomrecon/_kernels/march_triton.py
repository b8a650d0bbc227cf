"""`march_rays` on CUDA: a program for each tile of pixels, and a thread for each ray.

A ray is set up and clipped to the grid in float64, and sampled in the voxels' type. A vector is a
tuple (x, y, z).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from geomrecon._kernels.march import STEP, Sampling, reach, sample_count

_STEP = tl.constexpr(STEP)
_TILE = tl.constexpr(8)
_SIZES = ("grid_stride", "nx", "ny", "nz", "height", "width", "count")


def forward(
    voxels: Tensor, rays: Tensor, sampling: Sampling, values: Tensor, winners: Tensor
) -> None:
    _launch(_forward, voxels, rays, sampling, values, winners, _taint(voxels, rays))


def backward(
    upstream: Tensor,
    winners: Tensor,
    voxels: Tensor,
    rays: Tensor,
    sampling: Sampling,
    grad_voxels: Tensor,
    grad_rays: Tensor,
) -> None:
    taint = _taint(voxels, rays, upstream)[:, None, None]
    wanted = {"TO_VOXELS": len(grad_voxels) > 0, "TO_RAYS": len(grad_rays) > 0}
    if len(grad_voxels):
        grad_voxels.copy_(taint.sum() if len(voxels) == 1 else taint[..., None])
    if len(grad_rays):
        grad_rays.copy_(taint)
    others = winners.contiguous(), grad_voxels, grad_rays
    _launch(_backward, voxels, rays, sampling, upstream.contiguous(), *others, **wanted)


def _taint(*tensors: Tensor) -> Tensor:
    """Zero for each item, or NaN if any of its values is not finite."""
    first, *others = ((tensor * 0).flatten(1).sum(1) for tensor in tensors)
    return sum(others, first)


def _launch(
    kernel: triton.JITFunction,
    voxels: Tensor,
    rays: Tensor,
    sampling: Sampling,
    images: Tensor,
    *others: Tensor,
    **flags: bool,
) -> None:
    orthographic, integrate, near, spacing, num_samples = sampling
    (batch, height, width), grid = images.shape, voxels.shape[1:]
    tiles = triton.cdiv(height, _TILE.value) * triton.cdiv(width, _TILE.value)
    sizes = grid.numel() * (len(voxels) > 1), *grid[::-1], height, width
    flags |= {"ORTHOGRAPHIC": orthographic, "INTEGRATE": integrate, "BY_DEPTH": num_samples > 0}
    with torch.cuda.device_of(voxels):
        kernel[(batch * tiles,)](
            *(voxels.contiguous(), rays.contiguous(), images, *others),
            *(*sizes, sample_count(grid, num_samples), near, spacing, reach(grid)),
            **flags,
            num_warps=_TILE.value**2 // 32,
        )


@triton.jit(do_not_specialize=_SIZES)
def _forward(
    voxels, rays, values, winners, taint,
    grid_stride, nx, ny, nz, height, width, count,
    near: tl.float64, spacing: tl.float64, radius: tl.float64,
    ORTHOGRAPHIC: tl.constexpr, INTEGRATE: tl.constexpr, BY_DEPTH: tl.constexpr,
):  # fmt: skip
    dtype: tl.constexpr = voxels.dtype.element_ty
    sides = nx, ny, nz
    item, pixel, real, u, v = _tile(height, width)
    origin, direction = _line(rays + 12 * item, u, v, ORTHOGRAPHIC)
    start, step = _spacing(origin, direction, near, spacing, radius, BY_DEPTH)
    first, taken = _clip(start, step, sides, count, real)
    base, stride = _in_cells(start, step, first, sides, dtype)
    voxels += item * grid_stride
    result = tl.full(u.shape, 0.0 if INTEGRATE else -float("inf"), dtype)
    winner = tl.full(u.shape, -1, tl.int32)
    k, longest = 0, tl.max(taken)
    while k < longest:
        sample, _ = _sample(voxels, _add(base, k, stride), sides, k < taken)
        if INTEGRATE:
            result += sample
        else:
            better = (k < taken) & (sample > result)
            result, winner = tl.where(better, sample, result), tl.where(better, first + k, winner)
        k += 1
    if INTEGRATE:
        result *= tl.sqrt(_dot(step, step)).to(dtype)
    else:
        lost = (result < 0) & (taken < count)  # to a zero outside the grid
        result = tl.where(lost, 0, result)
        tl.store(winners + pixel, tl.where(lost, -1, winner), real)
    tl.store(values + pixel, result + tl.load(taint + item), real)


@triton.jit(do_not_specialize=_SIZES)
def _backward(
    voxels, rays, upstream, winners, grad_voxels, grad_rays,
    grid_stride, nx, ny, nz, height, width, count,
    near: tl.float64, spacing: tl.float64, radius: tl.float64,
    ORTHOGRAPHIC: tl.constexpr, INTEGRATE: tl.constexpr, BY_DEPTH: tl.constexpr,
    TO_VOXELS: tl.constexpr, TO_RAYS: tl.constexpr,
):  # fmt: skip
    dtype: tl.constexpr = voxels.dtype.element_ty
    sides = nx, ny, nz
    item, pixel, real, u, v = _tile(height, width)
    origin, direction = _line(rays + 12 * item, u, v, ORTHOGRAPHIC)
    start, step = _spacing(origin, direction, near, spacing, radius, BY_DEPTH)
    given, length = tl.load(upstream + pixel, real, 0), tl.sqrt(_dot(step, step))
    if INTEGRATE:
        first, taken = _clip(start, step, sides, count, given != 0)
        weight = given * length.to(dtype)
    else:
        first = tl.load(winners + pixel, real, -1)
        taken, weight = ((first >= 0) & (given != 0)).to(tl.int32), given
    base, stride = _in_cells(start, step, first, sides, dtype)
    total = tl.zeros(u.shape, dtype)
    slopes, moments = (total, total, total), (total, total, total)
    k, longest = 0, tl.max(taken)
    while k < longest:
        point = _add(base, k, stride)
        if TO_VOXELS:
            _scatter(grad_voxels + item * grid_stride, point, sides, k < taken, weight)
        if TO_RAYS:
            sample, slope = _sample(voxels + item * grid_stride, point, sides, k < taken)
            total, slopes, moments = total + sample, _add(slopes, 1, slope), _add(moments, k, slope)
        k += 1
    if TO_RAYS:
        to_start = _scaled(weight.to(tl.float64), slopes)
        to_step = _add(_scaled(first + 0.5, to_start), weight.to(tl.float64), moments)
        if INTEGRATE:
            to_step = _add(to_step, given * total / length, step)
        to_origin, to_direction = _spacing_gradient(
            to_start, to_step, origin, direction, near, spacing, radius, BY_DEPTH
        )
        across = to_origin if ORTHOGRAPHIC else to_direction
        for axis in tl.static_range(3):
            row = u * across[axis], v * across[axis], to_direction[axis], to_origin[axis]
            for column in tl.static_range(4):
                share = tl.sum(tl.where(taken > 0, row[column], 0))
                tl.atomic_add(grad_rays + 12 * item + 4 * axis + column, share, sem="relaxed")


@triton.jit
def _tile(height, width):
    """This program's item; and its pixels' flat indices, which are in the image, and centres."""
    across, lane = tl.cdiv(width, _TILE), tl.arange(0, _TILE * _TILE)
    tiles = across * tl.cdiv(height, _TILE)
    item, tile = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles
    row, column = tile // across * _TILE + lane // _TILE, tile % across * _TILE + lane % _TILE
    pixel, real = (item * height + row) * width + column, (row < height) & (column < width)
    return item, pixel, real, column.to(tl.float64) + 0.5, row.to(tl.float64) + 0.5


@triton.jit
def _line(matrix, u, v, ORTHOGRAPHIC: tl.constexpr):
    """Each pixel's point at depth 0, and its change for each unit of depth."""
    across = _add(_scaled(u, _column(matrix)), v, _column(matrix + 1))
    origin = _add(_column(matrix + 3), 1 if ORTHOGRAPHIC else 0, across)
    return origin, _add(_column(matrix + 2), 0 if ORTHOGRAPHIC else 1, across)


@triton.jit
def _column(top):
    return tl.load(top), tl.load(top + 4), tl.load(top + 8)


@triton.jit
def _spacing(origin, direction, near, spacing, radius, BY_DEPTH: tl.constexpr):
    """Sample k of each line is at start + (k + 0.5)·step."""
    if BY_DEPTH:
        start, step = _add(origin, near, direction), _scaled(spacing, direction)
    else:
        heading, lead, _ = _approach(origin, direction, radius)
        start, step = _add(origin, lead, heading), _scaled(_STEP, heading)
    return start, step


@triton.jit
def _spacing_gradient(
    to_start, to_step, origin, direction, near, spacing, radius, BY_DEPTH: tl.constexpr
):
    if BY_DEPTH:
        to_origin, to_direction = to_start, _add(_scaled(near, to_start), spacing, to_step)
    else:
        heading, lead, inverse_length = _approach(origin, direction, radius)
        to_lead = tl.where(lead > 0, _dot(to_start, heading), 0)
        to_heading = _add(_add(_scaled(lead, to_start), _STEP, to_step), -to_lead, origin)
        across = _add(to_heading, -_dot(to_heading, heading), heading)
        to_origin, to_direction = _add(to_start, -to_lead, heading), _scaled(inverse_length, across)
    return to_origin, to_direction


@triton.jit
def _approach(origin, direction, radius):
    """The unit direction, how far along it the samples begin, and the factor that made it unit."""
    inverse_length = 1 / tl.sqrt(_dot(direction, direction))
    heading = _scaled(inverse_length, direction)
    return heading, tl.maximum(-_dot(origin, heading) - radius, 0), inverse_length


@triton.jit
def _clip(start, step, sides, count, wanted):
    """The first sample that the grid touches, and how many it does."""
    first = tl.zeros(wanted.shape, tl.float64)
    last = first + (count - 1)
    for axis in tl.static_range(3):
        half = (sides[axis] + 1) * 0.5
        low, high = (-half - start[axis]) / step[axis], (half - start[axis]) / step[axis]
        wanted &= (low == low) & (high == high)
        first = tl.maximum(first, tl.floor(tl.minimum(low, high) - 0.5) + 1)
        last = tl.minimum(last, tl.ceil(tl.maximum(low, high) - 0.5) - 1)
    wanted &= first <= last
    taken = tl.where(wanted, last - first + 1, 0)
    return tl.where(wanted, first, 0).to(tl.int32), taken.to(tl.int32)


@triton.jit
def _in_cells(start, step, first, sides, dtype: tl.constexpr):
    """Sample `first`, counted from the first cell's centre, and the step, both as `dtype`."""
    x, y, z = _add(_add(start, first + 0.5, step), 0.5, (sides[0] - 1, sides[1] - 1, sides[2] - 1))
    stride = step[0].to(dtype), step[1].to(dtype), step[2].to(dtype)
    return (x.to(dtype), y.to(dtype), z.to(dtype)), stride


@triton.jit
def _corner(point, sides, active, CORNER: tl.constexpr):
    """One of the eight cells around each point: its index, if it exists, and its three weights."""
    x, in_x, along_x = _neighbour(point[0], sides[0], CORNER % 2)
    y, in_y, along_y = _neighbour(point[1], sides[1], CORNER // 2 % 2)
    z, in_z, along_z = _neighbour(point[2], sides[2], CORNER // 4)
    index = (z * sides[1] + y) * sides[0] + x
    return index, active & in_x & in_y & in_z, along_x, along_y, along_z


@triton.jit
def _neighbour(place, side, UPPER: tl.constexpr):
    lower = tl.floor(place)
    cell = lower.to(tl.int32) + UPPER
    return cell, (cell >= 0) & (cell < side), place - lower if UPPER else 1 - (place - lower)


@triton.jit
def _sample(voxels, point, sides, active):
    """The trilinear value and its slope."""
    total = tl.zeros(active.shape, voxels.dtype.element_ty)
    slope_x, slope_y, slope_z = total, total, total
    for corner in tl.static_range(8):
        index, exists, x, y, z = _corner(point, sides, active, corner)
        value = tl.load(voxels + index, exists, 0)
        total += value * x * y * z
        slope_x += value * y * z * (corner % 2 * 2 - 1)
        slope_y += value * x * z * (corner // 2 % 2 * 2 - 1)
        slope_z += value * x * y * (corner // 4 * 2 - 1)
    return total, (slope_x, slope_y, slope_z)


@triton.jit
def _scatter(gradient, point, sides, active, weight):
    for corner in tl.static_range(8):
        index, exists, x, y, z = _corner(point, sides, active, corner)
        tl.atomic_add(gradient + index, weight * x * y * z, exists, sem="relaxed")


@triton.jit
def _add(base, factor, vector):
    return base[0] + vector[0] * factor, base[1] + vector[1] * factor, base[2] + vector[2] * factor


@triton.jit
def _scaled(factor, vector):
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@triton.jit
def _dot(left, right):
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]
