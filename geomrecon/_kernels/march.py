"""The maximum or the integral of a voxel grid along each pixel's ray, and its gradient.

`rays` is (B, 3, 4) float64. It maps (u·z, v·z, z, 1), or (u, v, z, 1) for an orthographic camera,
to cell units (x, y, z) measured from the grid's centre. There is one grid, or one for each item.

With `num_samples` > 0, sample k is at depth `near + (k + 0.5)·spacing`. With 0, samples are `STEP`
cells apart and start `reach(grid)` before the ray's closest point to the centre, or at the camera
plane if that is later. So they move smoothly with the pose, however far away the object stands.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.registry import bodies, kernel

STEP = 0.5
# Orthographic, integrate, near, spacing, num_samples.
Sampling = tuple[bool, bool, float, float, int]


def reach(grid_shape: Sequence[int]) -> float:
    """A radius around all that the grid touches, which puts axis-aligned rays on cell centres."""
    radius = math.hypot(*(side + 1 for side in grid_shape)) / 2
    return (math.ceil(radius / STEP) + 0.5) * STEP


def sample_count(grid_shape: Sequence[int], num_samples: int) -> int:
    return num_samples or round(2 * reach(grid_shape) / STEP)


@kernel
def march_rays(
    voxels: Tensor,
    rays: Tensor,
    height: int,
    width: int,
    orthographic: bool,
    integrate: bool,
    near: float,
    spacing: float,
    num_samples: int,
) -> tuple[Tensor, Tensor]:
    """Values (B, H, W), and for a maximum the winning sample of each ray, -1 where none is."""
    _check(voxels, rays)
    values, winners = _forward_outputs(voxels, rays, height, width, orthographic, integrate)
    if values.numel():
        sampling = (orthographic, integrate, near, spacing, num_samples)
        bodies("march", voxels).forward(voxels, rays, sampling, values, winners)
    return values, winners


@kernel
def march_rays_backward(
    upstream: Tensor,
    winners: Tensor,
    voxels: Tensor,
    rays: Tensor,
    to_voxels: bool,
    to_rays: bool,
    orthographic: bool,
    integrate: bool,
    near: float,
    spacing: float,
    num_samples: int,
) -> tuple[Tensor, Tensor]:
    """Gradients of voxels and rays. One that is not asked for is empty."""
    _check(voxels, rays)
    if len(upstream) != len(rays) or not (integrate or winners.shape == upstream.shape):
        raise ValueError(f"upstream {upstream.shape} does not fit the rays and winners")
    gradients = _backward_outputs(upstream, winners, voxels, rays, to_voxels, to_rays)
    if not upstream.numel():
        return gradients[0].zero_(), gradients[1].zero_()
    sampling = (orthographic, integrate, near, spacing, num_samples)
    upstream = upstream.to(voxels.dtype)
    bodies("march", voxels).backward(upstream, winners, voxels, rays, sampling, *gradients)
    return gradients


def _check(voxels: Tensor, rays: Tensor) -> None:
    if voxels.ndim != 4 or rays.shape[1:] != (3, 4) or len(voxels) not in (1, len(rays)):
        raise ValueError(f"voxels {voxels.shape} do not fit rays {rays.shape}")


@torch.library.register_fake(march_rays)
def _forward_outputs(
    voxels: Tensor, rays: Tensor, height: int, width: int, _: bool, integrate: bool, *__: Any
) -> tuple[Tensor, Tensor]:
    shape = (rays.shape[0], height, width)
    winners = voxels.new_empty((0, 0, 0) if integrate else shape, dtype=torch.int32)
    return voxels.new_empty(shape), winners


@torch.library.register_fake(march_rays_backward)
def _backward_outputs(
    _: Tensor, __: Tensor, voxels: Tensor, rays: Tensor, to_voxels: bool, to_rays: bool, *___: Any
) -> tuple[Tensor, Tensor]:
    return (
        voxels.new_empty(voxels.shape if to_voxels else (0, 0, 0, 0)),
        rays.new_empty(rays.shape if to_rays else (0, 3, 4)),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:2])
    ctx.sampling = inputs[4:]
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if upstream is None:
        return (None,) * 9
    to_voxels, to_rays = ctx.needs_input_grad[:2]
    voxels, rays = march_rays_backward(
        upstream, *ctx.saved_tensors, to_voxels, to_rays, *ctx.sampling
    )
    return voxels if to_voxels else None, rays if to_rays else None, *(None,) * 7


def _refuse(*_: Any) -> None:
    raise RuntimeError("project_voxels has no second derivative")


torch.library.register_autograd(march_rays, _differentiate, setup_context=_remember)
torch.library.register_autograd(march_rays_backward, _refuse)
