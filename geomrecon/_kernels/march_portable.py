"""`march_rays` in PyTorch: a bounded number of rays at a time.

The gradient is written out, because autograd is not available inside an op.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from geomrecon._kernels.march import STEP, Sampling, reach, sample_count

_SAMPLES_AT_ONCE = 1 << 22
_TRILINEAR = _ZERO_PADDING = 0


def forward(
    voxels: Tensor, rays: Tensor, sampling: Sampling, values: Tensor, winners: Tensor
) -> None:
    integrate = sampling[1]
    steps = _steps(voxels, sampling)
    for items, span, pixels in _chunks(values, len(steps)):
        start, step = _spacing(*_lines(rays[items], pixels, sampling), voxels, sampling)
        grids, points, inside = _lookup(voxels, items, start, step, steps)
        samples = grid_sample(grids, points, align_corners=False)[:, 0, 0]
        if integrate:
            values.flatten(1)[items, span] = samples.sum(2) * step.norm(dim=2)
            continue
        # Among equal values a sample inside the grid wins, since only it has a gradient.
        best, winner = samples.masked_fill_(~inside, -torch.inf).max(2)
        lost = (best < 0) & ~inside.all(2)
        values.flatten(1)[items, span] = best.masked_fill_(lost, 0)
        winners.flatten(1)[items, span] = winner.masked_fill_(lost, -1).int()
    values.masked_fill_(_broken(voxels, rays)[:, None, None], torch.nan)


def backward(
    upstream: Tensor,
    winners: Tensor,
    voxels: Tensor,
    rays: Tensor,
    sampling: Sampling,
    grad_voxels: Tensor,
    grad_rays: Tensor,
) -> None:
    integrate = sampling[1]
    steps = _steps(voxels, sampling)
    grad_voxels.zero_()
    grad_rays.zero_()
    for items, span, pixels in _chunks(upstream, len(steps) if integrate else 1):
        weights = upstream.flatten(1)[items, span, None]
        if not integrate:
            steps = winners.flatten(1)[items, span, None]
            weights = weights * (steps >= 0)
        lines = _lines(rays[items], pixels, sampling)
        start, step = _spacing(*lines, voxels, sampling)
        grids, points, _ = _lookup(voxels, items, start, step, steps)
        length = step.norm(dim=2, keepdim=True)
        to_samples = weights * length.to(weights.dtype) if integrate else weights
        to_grids, to_points = torch.ops.aten.grid_sampler_3d_backward(
            to_samples[:, None, None].expand(-1, 1, *points.shape[1:4]),
            *(grids, points, _TRILINEAR, _ZERO_PADDING, False, [len(grad_voxels) > 0, True]),
        )
        if len(grad_voxels) == 1:
            grad_voxels += to_grids.sum(0)
        elif len(grad_voxels):
            grad_voxels[items] += to_grids[:, 0]
        if len(grad_rays):
            to_points = to_points[:, 0] * (2 / rays.new_tensor(voxels.shape[:0:-1]))
            to_start, to_step = to_points.sum(2), (to_points * (steps[..., None] + 0.5)).sum(2)
            if integrate:
                totals = grid_sample(grids, points, align_corners=False).sum(4)[:, 0, 0, :, None]
                to_step += weights * totals * step / length
            to_origin, to_direction = _spacing_gradient(to_start, to_step, *lines, voxels, sampling)
            grad_rays[items, :, :2] += (to_origin if sampling[0] else to_direction).mT @ pixels
            grad_rays[items, :, 2:] += torch.stack([to_direction.sum(1), to_origin.sum(1)], 2)
    broken = _broken(voxels, rays) | _broken(upstream, rays)
    if len(grad_voxels):
        broken_grids = broken.any(0, keepdim=True) if len(voxels) == 1 else broken
        grad_voxels.masked_fill_(broken_grids[:, None, None, None], torch.nan)
    if len(grad_rays):
        grad_rays.masked_fill_(broken[:, None, None], torch.nan)


def _broken(values: Tensor, rays: Tensor) -> Tensor:
    return ~(values.isfinite().flatten(1).all(1) & rays.isfinite().flatten(1).all(1))


def _steps(voxels: Tensor, sampling: Sampling) -> Tensor:
    return torch.arange(sample_count(voxels.shape[1:], sampling[4]), device=voxels.device)


def _chunks(images: Tensor, samples_per_ray: int) -> Iterator[tuple[slice, slice, Tensor]]:
    """Items, a span of their flattened pixels, and those pixels' centres."""
    batch, height, width = images.shape
    rays_at_once = max(_SAMPLES_AT_ONCE // samples_per_ray, 1)
    items_at_once = max(rays_at_once // (height * width), 1)
    for start in range(0, height * width, rays_at_once):
        stop = min(start + rays_at_once, height * width)
        flat = torch.arange(start, stop, device=images.device)
        pixels = torch.stack([flat % width, flat // width], 1).double() + 0.5
        for item in range(0, batch, items_at_once):
            yield slice(item, item + items_at_once), slice(start, stop), pixels


def _lines(rays: Tensor, pixels: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Each pixel's point at depth 0, and its change for each unit of depth: (B, P, 3) twice."""
    across = pixels @ rays[..., :2].mT
    origin, direction = rays[:, None, :, 3].expand_as(across), rays[:, None, :, 2].expand_as(across)
    return (origin + across, direction) if sampling[0] else (origin, direction + across)


def _spacing(
    origin: Tensor, direction: Tensor, voxels: Tensor, sampling: Sampling
) -> tuple[Tensor, Tensor]:
    """Sample k of each line is at start + (k + 0.5)·step."""
    near, spacing, num_samples = sampling[2:]
    if num_samples:
        return origin + near * direction, spacing * direction
    heading, lead = _approach(origin, direction, voxels)
    return origin + lead * heading, STEP * heading


def _spacing_gradient(
    to_start: Tensor,
    to_step: Tensor,
    origin: Tensor,
    direction: Tensor,
    voxels: Tensor,
    sampling: Sampling,
) -> tuple[Tensor, Tensor]:
    near, spacing, num_samples = sampling[2:]
    if num_samples:
        return to_start, near * to_start + spacing * to_step
    heading, lead = _approach(origin, direction, voxels)
    to_lead = _dot(to_start, heading) * (lead > 0)
    to_heading = lead * to_start + STEP * to_step - to_lead * origin
    across = to_heading - _dot(to_heading, heading) * heading
    return to_start - to_lead * heading, across / direction.norm(dim=2, keepdim=True)


def _approach(origin: Tensor, direction: Tensor, voxels: Tensor) -> tuple[Tensor, Tensor]:
    """The unit direction, and how far along it the samples begin."""
    heading = direction / direction.norm(dim=2, keepdim=True)
    return heading, (-_dot(origin, heading) - reach(voxels.shape[1:])).clamp_min(0)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(2, keepdim=True)


def _lookup(
    voxels: Tensor, items: slice, start: Tensor, step: Tensor, steps: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`grid_sample`'s two arguments for the samples `steps`, and which are inside: (B, P, K)."""
    sides = start.new_tensor(voxels.shape[:0:-1])
    points = torch.addcmul(start[:, :, None], steps[..., None] + 0.5, step[:, :, None])
    inside = (points.abs() < (sides + 1) / 2).all(3)
    # Far outside stands for any point outside: huge coordinates overflow in grid_sample.
    points = torch.where(inside[..., None], (points * (2 / sides)).to(voxels.dtype), 4)
    grids = voxels.expand(len(start), -1, -1, -1) if len(voxels) == 1 else voxels[items]
    return grids[:, None], points[:, None], inside
