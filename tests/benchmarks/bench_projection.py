"""The projector, forward and backward, against the dense scene volume."""

from functools import partial

import torch

from geomrecon import Camera, Pose, project_voxels
from tests.benchmarks.harness import compare
from tests.references import dense_projection

DEPTH_RANGE = (1.5, 3.5)


def scene(batch, side, pixels):
    """Random grids, which leave no empty space to skip, that about fill the frame."""
    torch.manual_seed(0)
    voxels = torch.rand(batch, side, side, side)
    translation = torch.tensor([0, 0, 2.5]) + 0.1 * torch.randn(batch, 3)
    parts = [torch.randn(batch, 4), translation, 0.8 + 0.4 * torch.rand(batch, 3)]
    K = Camera.from_fov(35, (pixels, pixels)).K.repeat(batch, 1, 1)
    leaves = [leaf.requires_grad_() for leaf in (voxels, *parts, K)]
    return leaves, torch.randn(batch, pixels, pixels)


def step(project, leaves, upstream):
    voxels, *parts, K = leaves
    silhouettes = project(voxels, Pose(*parts), Camera(K, upstream.shape[1:]))
    return silhouettes, *torch.autograd.grad(silhouettes, leaves, upstream)


def agree(ours, theirs):
    torch.testing.assert_close(ours[0], theirs[0], atol=1e-4, rtol=0)
    # In float32 a few samples fall on the other side of a tie or of a cell's wall.
    for found, expected in zip(ours[1:], theirs[1:], strict=True):
        assert (found - expected).norm() < 0.05 * expected.norm()


def against_dense(batch, side, pixels, depths, reduce):
    inputs = scene(batch, side, pixels)
    options = {"depth_range": DEPTH_RANGE, "num_samples": depths, "reduce": reduce}
    compare(
        f"project {batch} × {side}³ to {pixels}², {depths} depths, {reduce}",
        partial(step, partial(project_voxels, **options), *inputs),
        {"dense `grid_sample`": partial(step, partial(dense_projection, **options), *inputs)},
        agree,
    )


def alone(batch, side, pixels, reduce):
    compare(
        f"project {batch} × {side}³ to {pixels}², default sampling, {reduce}",
        partial(step, partial(project_voxels, reduce=reduce), *scene(batch, side, pixels)),
    )


if __name__ == "__main__":
    for reduce in ("max", "alpha"):
        against_dense(16, 32, 64, 64, reduce)
    against_dense(1, 8, 16, 16, "max")
    against_dense(3, 57, 150, 100, "max")
    for reduce in ("max", "alpha"):
        alone(16, 32, 64, reduce)
        alone(1, 128, 512, reduce)
