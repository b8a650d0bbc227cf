"""`march_rays` on the CPU: packets of 4×4 rays, each clipped to the grid, in vector registers.

A thread copies its grid into a zero-bordered layout [z, y, x, (y, y + 1)], in which the four
corners of a cell's face are neighbours. A trilinear sample is then two short loads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from geomrecon._kernels import simd
from geomrecon._kernels.cpu import Array, array, inline, jit, run_tasks, thread_count
from geomrecon._kernels.interrupts import InterruptFlag, create_interrupt_flag, poll_signals
from geomrecon._kernels.march import STEP, Sampling, reach
from geomrecon._kernels.simd import cast, fma, maximum, minimum, where

Lanes = Any  # a simd.Vector with one value a ray
Triple = Any  # (x, y, z) of Lanes
Settings = tuple[bool, bool, float, float, int, float]  # Sampling and the grid's reach

_SIDE = 4
_LANES = _SIDE * _SIDE
# Threads that share a grid each hold a copy of it, and of its gradient.
_MOST_SCRATCH_BYTES = 1 << 29

_interleave = simd.shuffler(*(i // 2 + i % 2 * 8 for i in range(16)))
_evens, _odds = simd.shuffler(*range(0, 16, 2)), simd.shuffler(*range(1, 16, 2))


def forward(
    voxels: Tensor, rays: Tensor, sampling: Sampling, values: Tensor, winners: Tensor
) -> None:
    grids, settings = array(voxels), (*sampling, reach(voxels.shape[1:]))
    threads, shares = _plan(grids, values)
    arguments = (grids, array(rays), settings, array(values), array(winners), shares)
    _run_shares(_forward, arguments, len(grids) * shares, threads)


def backward(
    upstream: Tensor,
    winners: Tensor,
    voxels: Tensor,
    rays: Tensor,
    sampling: Sampling,
    grad_voxels: Tensor,
    grad_rays: Tensor,
) -> None:
    grids, settings = array(voxels), (*sampling, reach(voxels.shape[1:]))
    threads, shares = _plan(grids, upstream)
    outputs = [array(grad_voxels), array(grad_rays)]
    parts = [
        output[None] if shares == 1 else np.empty((shares, *output.shape), output.dtype)
        for output in outputs
    ]
    arguments = (grids, array(rays), settings, array(upstream), array(winners), *parts, shares)
    _run_shares(_backward, arguments, len(grids) * shares, threads)
    if shares > 1:
        for part, output in zip(parts, outputs, strict=True):
            part.sum(0, out=output)


def _plan(grids: Array, images: Tensor) -> tuple[int, int]:
    """The number of threads, and into how many shares each grid's image rows are dealt."""
    marching = images.numel() * max(grids.shape[1:]) * 0.3e-9
    threads = thread_count(marching + grids.size * 0.3e-9)
    if marching < grids.size * 0.3e-9:
        return threads, 1
    affordable = max(_MOST_SCRATCH_BYTES // (5 * grids.nbytes + 1), 1)
    return threads, min(-(-threads // len(grids)), affordable)


def _run_shares(
    body: Callable[..., None], arguments: tuple[Any, ...], count: int, threads: int
) -> None:
    tasks = 1 if threads == 1 else min(count, 2 * threads)
    spans = [(count * task // tasks, count * (task + 1) // tasks) for task in range(tasks)]
    interrupt = create_interrupt_flag()
    run_tasks(lambda span: body(*arguments, *span, interrupt), spans, threads, interrupt)


@jit
def _forward(
    grids: Array,
    rays: Array,
    settings: Settings,
    values: Array,
    winners: Array,
    shares: int,
    start: int,
    stop: int,
    interrupt: InterruptFlag,
) -> None:
    packed = _zero_layout(grids)
    _, height, width = values.shape
    integrate, work = settings[1], 0
    for unit in range(start, stop):
        grid, share = divmod(unit, shares)
        ceiling = _pack(grids[grid], packed)
        work += packed.size
        for item in _items_of(grid, grids, rays):
            finite = ceiling == ceiling and np.isfinite(rays[item]).all()
            matrix = _columns(rays, item)
            for row in range(share * _SIDE, height, shares * _SIDE):
                if not finite:
                    values[item, row : row + _SIDE] = np.nan
                    if not integrate:
                        winners[item, row : row + _SIDE] = -1
                    continue
                for column in range(0, width, _SIDE):
                    origin, direction = _ray(matrix, _pixels(row, column), settings)
                    first, step = _first_sample(origin, direction, settings)
                    begin, count = _clip(first, step, packed, settings)
                    work = poll_signals(interrupt, work + _estimate_packet_work(count))
                    if work < 0:
                        return
                    walk = _walk(first, step, begin, packed)
                    if integrate:
                        length = cast(simd.sqrt(_dot(step, step)), packed.dtype)
                        _put(values, item, row, column, _sum(packed, walk, count) * length)
                        continue
                    best, winner = _search(packed, walk, count, ceiling)
                    # Samples outside the grid are zero, and beat a negative value.
                    lost = (best < 0) & (count < _sample_count(settings))
                    winner = cast(winner, np.int32) + cast(begin, np.int32)
                    _put(values, item, row, column, where(lost, 0, best))
                    _put(winners, item, row, column, where(lost, -1, winner))


@jit
def _backward(
    grids: Array,
    rays: Array,
    settings: Settings,
    upstream: Array,
    winners: Array,
    grad_grids: Array,
    grad_rays: Array,
    shares: int,
    start: int,
    stop: int,
    interrupt: InterruptFlag,
) -> None:
    to_grids, to_rays = grad_grids.size > 0, grad_rays.size > 0
    packed = _zero_layout(grids)
    packed_grad = np.empty_like(packed)
    weights, winner = np.empty(_LANES, grids.dtype), np.empty(_LANES, np.int32)
    sums = np.empty((3, 4))
    _, height, width = upstream.shape
    orthographic, integrate = settings[:2]
    work = 0
    for unit in range(start, stop):
        grid, share = divmod(unit, shares)
        grid_is_finite = np.isfinite(_pack(grids[grid], packed))
        all_finite = grid_is_finite
        work = poll_signals(interrupt, work + packed.size + height * width)
        if work < 0:
            return
        if to_grids:
            packed_grad.fill(0)
        for item in _items_of(grid, grids, rays):
            finite = grid_is_finite and np.isfinite(rays[item]).all()
            matrix = _columns(rays, item)
            sums.fill(0)
            for row in range(share * _SIDE, height if finite else 0, shares * _SIDE):
                for column in range(0, width, _SIDE):
                    weight = _get(upstream, item, row, column, weights)
                    finite &= simd.total(weight * 0) == 0
                    chosen = simd.full(_LANES, 0.0)
                    if not integrate:
                        chosen = cast(_get(winners, item, row, column, winner), np.float64)
                        weight = where(chosen < 0, 0, weight)
                    if not simd.any_lane(simd.absolute(weight) > 0):
                        continue
                    pixels = _pixels(row, column)
                    origin, direction = _ray(matrix, pixels, settings)
                    first, step = _first_sample(origin, direction, settings)
                    begin, count, length = chosen, simd.full(_LANES, 1.0), simd.full(_LANES, 1.0)
                    if integrate:
                        begin, count = _clip(first, step, packed, settings)
                        length = simd.sqrt(_dot(step, step))
                    work = poll_signals(interrupt, work + _estimate_packet_work(count))
                    if work < 0:
                        return
                    walk = _walk(first, step, begin, packed)
                    scaled = weight * cast(length, packed.dtype)
                    if to_grids:
                        _spread(packed_grad, walk, count, scaled)
                    if not to_rays:
                        continue
                    total, slope, moment = _slopes(packed, walk, count, scaled)
                    to_step = _add_scaled(moment, begin, slope)
                    if integrate:
                        to_step = _add_scaled(to_step, total / (length * length), step)
                    to_origin, to_direction = _pull_back(
                        origin, direction, slope, to_step, settings
                    )
                    across = to_origin if orthographic else to_direction
                    for axis in range(3):
                        sums[axis, 0] += simd.total(across[axis] * pixels[0])
                        sums[axis, 1] += simd.total(across[axis] * pixels[1])
                        sums[axis, 2] += simd.total(to_direction[axis])
                        sums[axis, 3] += simd.total(to_origin[axis])
            all_finite &= finite
            if to_rays:
                for axis, entry in np.ndindex(3, 4):
                    grad_rays[share, item, axis, entry] = sums[axis, entry] if finite else np.nan
        if to_grids:
            _unpack(packed_grad, grad_grids[share, grid])
            if not all_finite:
                grad_grids[share, grid].fill(np.nan)


@inline
def _items_of(grid: int, grids: Array, rays: Array) -> range:
    return range(grid, len(rays) if len(grids) == 1 else grid + 1)


@inline
def _estimate_packet_work(count: Lanes) -> int:
    """For `poll_signals`. Setting up a packet costs about as much as four samples."""
    return _LANES * (int(simd.greatest(count)) + 4)


# The packed layout


@inline
def _zero_layout(grids: Array) -> Array:
    _, depth, height, width = grids.shape
    return np.zeros((depth + 2, height + 1, width + 2, 2), grids.dtype)


@jit
def _pack(grid: Array, packed: Array) -> float:
    """Fill the layout. Gives the largest value, at least 0, or NaN if any is not finite."""
    depth, height, width = grid.shape
    for z in range(depth):
        for y in range(height + 1):
            above, below = max(y - 1, 0), min(y, height - 1)
            has_above, has_below = y > 0, y < height
            source, target = (
                z * height * width,
                (((z + 1) * (height + 1) + y) * (width + 2) + 1) * 2,
            )
            whole = width - width % 8
            for x in range(0, whole, 8):
                upper = simd.load(grid, source + above * width + x, 8) * has_above
                lower = simd.load(grid, source + below * width + x, 8) * has_below
                simd.store(packed, target + 2 * x, _interleave(upper, lower))
            for x in range(whole, width):
                packed[z + 1, y, x + 1, 0] = grid[z, above, x] * has_above
                packed[z + 1, y, x + 1, 1] = grid[z, below, x] * has_below
    largest = residue = simd.full(_LANES, packed[0, 0, 0, 0])
    for index in range(0, packed.size, _LANES):
        values = simd.load(packed, min(index, packed.size - _LANES), _LANES)
        largest, residue = maximum(values, largest), residue + values * 0
    return simd.greatest(largest) + simd.total(residue)


@jit
def _unpack(packed: Array, grid: Array) -> None:
    depth, height, width = grid.shape
    whole = width - width % 8
    for z in range(depth):
        for y in range(height):
            source = (((z + 1) * (height + 1) + y) * (width + 2) + 1) * 2
            for x in range(0, whole, 8):
                upper = simd.load(packed, source + 2 * x, 16)
                lower = simd.load(packed, source + 2 * (x + width + 2), 16)
                simd.store(
                    grid, (z * height + y) * width + x, _odds(upper, upper) + _evens(lower, lower)
                )
            for x in range(whole, width):
                grid[z, y, x] = packed[z + 1, y, x + 1, 1] + packed[z + 1, y + 1, x + 1, 0]


@inline
def _limits(packed: Array) -> tuple[int, int, int]:
    """The far border's coordinates, (x, y, z). The near border is at zero."""
    return packed.shape[2] - 1, packed.shape[1], packed.shape[0] - 1


# Packets of pixels


@inline
def _pixels(row: int, column: int) -> tuple[Lanes, Lanes]:
    down = simd.floor(simd.iota(_LANES) / _SIDE)
    return simd.iota(_LANES) - down * _SIDE + (column + 0.5), down + (row + 0.5)


@inline
def _put(images: Array, item: int, row: int, column: int, lanes: Lanes) -> None:
    for down in range(_SIDE):
        for across in range(_SIDE):
            if row + down < images.shape[1] and column + across < images.shape[2]:
                images[item, row + down, column + across] = simd.lane(lanes, down * _SIDE + across)


@inline
def _get(images: Array, item: int, row: int, column: int, scratch: Array) -> Lanes:
    for down in range(_SIDE):
        for across in range(_SIDE):
            inside = row + down < images.shape[1] and column + across < images.shape[2]
            scratch[down * _SIDE + across] = (
                images[item, row + down, column + across] if inside else 0
            )
    return simd.load(scratch, 0, _LANES)


# Rays, in float64, so that a distant object keeps its detail


@inline
def _dot(left: Triple, right: Triple) -> Lanes:
    return fma(left[0], right[0], fma(left[1], right[1], left[2] * right[2]))


@inline
def _scaled(factor: Lanes, vector: Triple) -> Triple:
    return factor * vector[0], factor * vector[1], factor * vector[2]


@inline
def _add_scaled(base: Triple, factor: Lanes, vector: Triple) -> Triple:
    return (
        fma(factor, vector[0], base[0]),
        fma(factor, vector[1], base[1]),
        fma(factor, vector[2], base[2]),
    )


@inline
def _cast_each(vector: Triple, dtype: Any) -> Triple:
    return cast(vector[0], dtype), cast(vector[1], dtype), cast(vector[2], dtype)


@inline
def _column(rays: Array, item: int, index: int) -> Triple:
    return (
        simd.full(_LANES, rays[item, 0, index]),
        simd.full(_LANES, rays[item, 1, index]),
        simd.full(_LANES, rays[item, 2, index]),
    )


@inline
def _columns(rays: Array, item: int) -> Any:
    return (
        _column(rays, item, 0),
        _column(rays, item, 1),
        _column(rays, item, 2),
        _column(rays, item, 3),
    )


@inline
def _ray(matrix: Any, pixels: Any, settings: Settings) -> tuple[Triple, Triple]:
    """The point at depth zero, and the change for each unit of depth."""
    base = matrix[3] if settings[0] else matrix[2]
    moved = _add_scaled(_add_scaled(base, pixels[0], matrix[0]), pixels[1], matrix[1])
    return (moved, matrix[2]) if settings[0] else (matrix[3], moved)


@inline
def _sample_count(settings: Settings) -> float:
    return settings[4] if settings[4] else 2 * settings[5] / STEP


@inline
def _first_sample(origin: Triple, direction: Triple, settings: Settings) -> tuple[Triple, Triple]:
    """Sample 0, and the step to the next."""
    _, _, near, spacing, num_samples, radius = settings
    if num_samples:
        return _add_scaled(origin, near + spacing / 2, direction), _scaled(spacing, direction)
    heading = _scaled(1 / simd.sqrt(_dot(direction, direction)), direction)
    lead = maximum(-radius - _dot(origin, heading), 0)
    return _add_scaled(origin, lead + STEP / 2, heading), _scaled(STEP, heading)


@inline
def _pull_back(
    origin: Triple, direction: Triple, to_first: Triple, to_step: Triple, settings: Settings
) -> tuple[Triple, Triple]:
    """The chain rule through `_first_sample`."""
    _, _, near, spacing, num_samples, radius = settings
    if num_samples:
        return to_first, _add_scaled(_scaled(spacing, to_step), near + spacing / 2, to_first)
    inverse_length = 1 / simd.sqrt(_dot(direction, direction))
    heading = _scaled(inverse_length, direction)
    lead = maximum(-radius - _dot(origin, heading), 0)
    sliding = where(lead > 0, 0 - _dot(to_first, heading), 0)
    to_heading = _add_scaled(_scaled(STEP, to_step), lead + STEP / 2, to_first)
    to_heading = _add_scaled(to_heading, sliding, origin)
    to_heading = _add_scaled(to_heading, 0 - _dot(to_heading, heading), heading)
    return _add_scaled(to_first, sliding, heading), _scaled(inverse_length, to_heading)


@inline
def _clip(first: Triple, step: Triple, packed: Array, settings: Settings) -> tuple[Lanes, Lanes]:
    """The first sample inside the grid, and how many are. Both are finite whatever comes in."""
    last = _sample_count(settings) - 1
    begin, end = simd.full(_LANES, 0.0), simd.full(_LANES, last)
    limits = _limits(packed)
    for axis in range(3):
        pace = 1 / step[axis]
        low, high = (
            (-limits[axis] / 2 - first[axis]) * pace,
            (limits[axis] / 2 - first[axis]) * pace,
        )
        begin = maximum(simd.floor(minimum(low, high)) + 1, begin)
        end = minimum(simd.ceil(maximum(low, high)) - 1, end)
    return minimum(begin, last), maximum(end - begin + 1, 0)


@inline
def _walk(first: Triple, step: Triple, begin: Lanes, packed: Array) -> tuple[Triple, Triple]:
    """Sample `begin` and the step, in the layout's coordinates and type."""
    x, y, z = _add_scaled(first, begin, step)
    limits = _limits(packed)
    start = x + limits[0] / 2, y + limits[1] / 2, z + limits[2] / 2
    return _cast_each(start, packed.dtype), _cast_each(step, packed.dtype)


# Samples, in the grid's type


@inline
def _split(coordinate: Lanes, limit: int) -> tuple[Lanes, Lanes]:
    """Cell and fraction. Anything outside, NaN included, lands on the zero border."""
    coordinate = minimum(maximum(coordinate, 0), limit)
    cell = minimum(cast(coordinate, np.int32), limit - 1)
    return cell, coordinate - cast(cell, coordinate)


@inline
def _locate(packed: Array, walk: Any, sample: int) -> tuple[Lanes, Triple]:
    point, limits = _add_scaled(walk[0], sample, walk[1]), _limits(packed)
    x, along_x = _split(point[0], limits[0])
    y, along_y = _split(point[1], limits[1])
    z, along_z = _split(point[2], limits[2])
    return ((z * packed.shape[1] + y) * packed.shape[2] + x) * 2, (along_x, along_y, along_z)


@inline
def _lerp(start: Lanes, end: Lanes, fraction: Lanes) -> Lanes:
    return fma(end - start, fraction, start)


@inline
def _bilinear(packed: Array, index: Lanes, offset: int, along: Triple) -> Triple:
    """A cell face's value, and its slopes along x and y."""
    corner, down, right, both = simd.gather_quads(packed, index, offset)
    near, far = _lerp(corner, down, along[1]), _lerp(right, both, along[1])
    return _lerp(near, far, along[0]), far - near, _lerp(down - corner, both - right, along[0])


@inline
def _trilinear(packed: Array, walk: Any, sample: int) -> tuple[Lanes, Triple]:
    """Value and gradient. The compiler drops the gradient where it is not used."""
    index, along = _locate(packed, walk, sample)
    front = _bilinear(packed, index, 0, along)
    back = _bilinear(packed, index, packed.shape[1] * packed.shape[2] * 2, along)
    slope_x, slope_y = _lerp(front[1], back[1], along[2]), _lerp(front[2], back[2], along[2])
    return _lerp(front[0], back[0], along[2]), (slope_x, slope_y, back[0] - front[0])


@inline
def _search(packed: Array, walk: Any, count: Lanes, ceiling: float) -> tuple[Lanes, Lanes]:
    count = cast(count, packed.dtype)
    best, winner = count * 0 - np.inf, count * 0
    for sample in range(int(simd.greatest(count))):
        # Nothing beats the grid's largest value, so a solid shape stops a ray at its surface.
        hopeful = (count > sample) & (best < ceiling)
        if not simd.any_lane(hopeful):
            break
        value, _ = _trilinear(packed, walk, sample)
        better = hopeful & (value > best)
        best, winner = where(better, value, best), where(better, sample, winner)
    return best, winner


@inline
def _sum(packed: Array, walk: Any, count: Lanes) -> Lanes:
    count = cast(count, packed.dtype)
    total = count * 0
    for sample in range(int(simd.greatest(count))):
        total += where(count > sample, _trilinear(packed, walk, sample)[0], 0)
    return total


@inline
def _slopes(packed: Array, walk: Any, count: Lanes, weight: Lanes) -> tuple[Lanes, Triple, Triple]:
    """Weighted sums along each ray: of values, of gradients, and of gradients times their index."""
    count = cast(count, packed.dtype)
    total = count * 0
    slope = moment = (total, total, total)
    for sample in range(int(simd.greatest(count))):
        value, gradient = _trilinear(packed, walk, sample)
        active = where(count > sample, weight, 0)
        total = fma(active, value, total)
        slope = _add_scaled(slope, active, gradient)
        moment = _add_scaled(moment, active * sample, gradient)
    return cast(total, np.float64), _cast_each(slope, np.float64), _cast_each(moment, np.float64)


@inline
def _spread(packed_grad: Array, walk: Any, count: Lanes, weight: Lanes) -> None:
    """Add each ray's weight to the eight corners around each of its samples."""
    count = cast(count, packed_grad.dtype)
    plane = packed_grad.shape[1] * packed_grad.shape[2] * 2
    for sample in range(int(simd.greatest(count))):
        index, (x, y, z) = _locate(packed_grad, walk, sample)
        active = where(count > sample, weight, 0)
        for offset, share in ((0, active * (1 - z)), (plane, active * z)):
            near, far = share * (1 - x), share * x
            quads = near * (1 - y), near * y, far * (1 - y), far * y
            simd.scatter_add_quads(packed_grad, index, offset, quads)
