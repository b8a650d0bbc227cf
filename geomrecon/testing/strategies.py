"""Strategies for everything but meshes.

Objects lie around the origin, and cameras look at it. `batch` is a number or a strategy of them.
"""

import torch
from hypothesis import strategies as st
from torch import Tensor
from torch.nn.functional import normalize, pad

from geomrecon.geometry import Camera, Pose
from geomrecon.geometry.camera_formats import intrinsics
from geomrecon.testing.draws import (
    FAR_AWAY,
    Count,
    count_of,
    distorted,
    numbers,
    scattered,
    sometimes,
)
from geomrecon.testing.values import RaggedPoints

_CAMERA_DISTANCE = 4.0
# The identity, half turns, its own negative, a hair from each, and pitch at a right angle.
_SPECIAL_TURNS = [
    *([1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 1, 1, 0], [-1, 0, 0, 0]),
    *([1, 1e-7, 0, 0], [1e-7, 1, 1, 1], [1, 0, 1, 0]),
]


def _stacked(items: list[Tensor], *shape: int) -> Tensor:
    return torch.stack(items) if items else torch.zeros(0, *shape, dtype=torch.float64)


@st.composite
def rotations(
    draw: st.DrawFn, batch: Count = 1, *, awkward: bool = True, dtype: torch.dtype = torch.float64
) -> Tensor:
    """(B, 4) unit quaternions, wxyz.

    Awkward: the identity, half turns, turns within 1e-7 of either, and gimbal lock.

    Example:
        >>> from geomrecon.testing import check_reference
        >>> check_reference(lambda q: q.norm(dim=1), lambda q: torch.ones(2), rotations(2))
    """

    def rotation() -> Tensor:
        if awkward and not draw(st.booleans()):
            return torch.tensor(draw(st.sampled_from(_SPECIAL_TURNS)), dtype=torch.float64)
        return torch.erfinv(0.999 * scattered(draw, 4))  # Gaussian, so that turns are uniform

    items = [rotation() for _ in range(count_of(draw, "batch", batch))]
    return normalize(_stacked(items, 4), dim=1).to(dtype)


@st.composite
def poses(
    draw: st.DrawFn, batch: Count = 1, *, awkward: bool = True, dtype: torch.dtype = torch.float64
) -> Pose:
    """B poses, with unequal scales from 0.5 to 2.

    Awkward: such rotations, quaternions that are not of unit length, scales of 0.01 and 30, and
    places far from the origin.

    Example:
        >>> from geomrecon.testing import check_batching
        >>> check_batching(Pose.matrix, poses(2))
    """
    count = count_of(draw, "batch", batch)
    rotation = draw(rotations(count, awkward=awkward)) * (3 if sometimes(draw, awkward) else 1)
    translation = numbers(draw, awkward, count, 3) / 2 + FAR_AWAY * sometimes(draw, awkward)
    scale = 2 ** numbers(draw, awkward, count, 3)
    if sometimes(draw, awkward):
        scale[:, draw(st.integers(0, 2))] = draw(st.sampled_from([0.01, 30]))
    return Pose(rotation, translation, scale).to(dtype)


@st.composite
def cameras(
    draw: st.DrawFn,
    batch: Count = 1,
    *,
    image_size: tuple[int, int] | None = None,
    orthographic: bool | None = None,
    awkward: bool = True,
    dtype: torch.dtype = torch.float64,
) -> Camera:
    """B cameras that see the origin from four units away, in images of at most 16 pixels a side.

    They are off centre and have unequal focal lengths, and either kind unless one is named.
    Awkward: such rotations, skew, one pixel a side, and no `world_to_camera`, which puts the camera
    at the origin, within the objects.

    Example:
        >>> from geomrecon.testing import check_batching
        >>> check_batching(Camera.matrix, cameras(2))
    """
    count, sides = count_of(draw, "batch", batch), st.integers(1 if awkward else 6, 16)
    height, width = image_size or (draw(sides), draw(sides))
    parallel = draw(st.booleans()) if orthographic is None else orthographic
    zoom, shift = numbers(draw, awkward, 2, count, 2)
    focal = min(height, width) * (1 + zoom / 4) / (_CAMERA_DISTANCE if parallel else 1)
    K = intrinsics(focal, focal.new_tensor([width / 2, height / 2]) + shift)
    if sometimes(draw, awkward):
        K[:, 0, 1] = focal[:, 0] / 8
    if sometimes(draw, awkward):
        return Camera(K, (height, width), None, parallel).to(dtype)
    back = focal.new_tensor([[0, 0, _CAMERA_DISTANCE]])
    placed = Pose(draw(rotations(count, awkward=awkward)), back).matrix()
    return Camera(K, (height, width), placed, parallel).to(dtype)


@st.composite
def voxel_grids(
    draw: st.DrawFn,
    batch: Count = 1,
    *,
    max_side: int = 6,
    awkward: bool = True,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """(B, D, H, W) values from 0 to 1, with sides that differ.

    Awkward: one cell thick, empty, full, binary, and values that tie.

    Example:
        >>> from geomrecon.testing import check_finite
        >>> check_finite(lambda voxels: voxels.amax(1), voxel_grids())
    """
    sides = st.integers(1 if awkward else min(2, max_side), max_side)
    shape = draw(sides), draw(sides), draw(sides)

    def grid() -> Tensor:
        values = (1 + numbers(draw, awkward, *shape)) / 2
        if sometimes(draw, awkward):
            return (values > draw(st.sampled_from([1, 0.5, -1]))).double()
        return values

    return _stacked([grid() for _ in range(count_of(draw, "batch", batch))], *shape).to(dtype)


@st.composite
def point_sets(
    draw: st.DrawFn,
    batch: Count = 1,
    *,
    min_points: int = 1,
    max_points: int = 12,
    awkward: bool = True,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """(B, P, 3) points within [−1, 1]³.

    Awkward: points that coincide or align, and sets that are flat, tiny or far from the origin.

    Example:
        >>> from geomrecon.testing import check_invariance
        >>> check_invariance(lambda points: points.diff(dim=1).norm(dim=2), point_sets())
    """
    size = draw(st.integers(min_points, max_points))
    items = [
        distorted(draw, awkward, numbers(draw, awkward, size, 3))
        for _ in range(count_of(draw, "batch", batch))
    ]
    return _stacked(items, size, 3).to(dtype)


@st.composite
def ragged_point_sets(
    draw: st.DrawFn,
    batch: Count = 3,
    *,
    max_points: int = 12,
    awkward: bool = True,
    dtype: torch.dtype = torch.float64,
) -> RaggedPoints:
    """(B, P, 3) `points` and (B,) `lengths`, as a named tuple.

    The padding holds points too, not zeros. Awkward: as `point_sets`, and lengths of zero.

    Example:
        >>> from geomrecon.testing import check_finite
        >>> check_finite(lambda drawn: drawn[0][0, : drawn[1][0]].sum(), ragged_point_sets())
    """
    points = draw(point_sets(batch, max_points=max_points, awkward=awkward, dtype=dtype))
    lengths = [draw(st.integers(0 if awkward else 1, points.shape[1])) for _ in points]
    return RaggedPoints(points, torch.tensor(lengths, dtype=torch.int64))


@st.composite
def normal_maps(
    draw: st.DrawFn,
    batch: Count = 1,
    *,
    image_size: tuple[int, int] | None = None,
    awkward: bool = True,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """(B, 3, H, W) unit normals with z < 0, of at most 16 pixels a side.

    Awkward: one pixel a side, normals with z = 0, and unknown pixels, up to all of them.

    Example:
        >>> from geomrecon.testing import check_finite
        >>> check_finite(lambda normals: normalize(normals.sum((2, 3))), normal_maps())
    """
    count, sides = count_of(draw, "batch", batch), st.integers(1 if awkward else 6, 16)
    height, width = image_size or (draw(sides), draw(sides))
    slopes = 2 * numbers(draw, awkward, count, 2, height, width)
    normals = pad(slopes, (0, 0, 0, 0, 0, 1), value=0 if sometimes(draw, awkward) else -1)
    if sometimes(draw, awkward):
        normals *= scattered(draw, count, 1, height, width) > draw(st.sampled_from([0, 1]))
    return normalize(normals, dim=1).to(dtype)
