"""Silhouettes of posed voxel grids (Li, Khan and Barnes, equations 8 and 9)."""

import math
from collections.abc import Sized
from numbers import Real
from typing import Literal

import torch
from torch import Tensor, nn

from geomrecon._checks import (
    MAX_GRID_SIDE,
    as_count,
    check_choice,
    check_tensor,
    check_type,
    common_batch,
    widen_half,
)
from geomrecon._kernels.march import march_rays
from geomrecon._kernels.registry import refuse_tangents
from geomrecon.geometry import Camera, Pose, affine

MAX_SAMPLES = 65_536
# One full cell is then at least 0.96 opaque through its centre, from any direction.
DEFAULT_DENSITY = 4.0


def project_voxels(
    voxels: Tensor,
    pose: Pose,
    camera: Camera,
    *,
    reduce: Literal["max", "alpha"] = "max",
    depth_range: tuple[float, float] | None = None,
    num_samples: int | None = None,
    density: float = DEFAULT_DENSITY,
) -> Tensor:
    """The silhouette that each posed grid casts in its camera.

    Gradients reach the voxels, the pose and the camera. What lies behind the camera is not seen.

    Args:
        voxels: (B, D, H, W) occupancies, indexed [z, y, x], that fill the cube [−0.5, 0.5]³ of the
            object's frame. Each side is at most 512.
        pose: Object to world.
        camera: Gives the image size.
        reduce: `"max"` takes the largest sample on each ray. `"alpha"` gives
            1 − exp(−density·∫v dl), with l in cells, so that every voxel on a ray has a gradient.
        depth_range: (near, far). With `num_samples`, rays are sampled at the depths
            near + (k + 0.5)(far − near)/num_samples. Without the two, they are sampled half a cell
            apart wherever the object stands.
        num_samples: At most 65,536.
        density: For `"alpha"`: how much a full cell absorbs.

    Returns:
        (B, H, W) in the camera's image size and the voxels' type.

    Example:
        >>> pose = Pose(torch.tensor([[1.0, 0, 0, 0]]), torch.tensor([[0.0, 0, 3]]))
        >>> silhouette = project_voxels(torch.ones(1, 8, 8, 8), pose, Camera.from_fov(60, (5, 5)))
        >>> silhouette[0, 2].round()
        tensor([0., 0., 1., 0., 0.])
    """
    check_tensor("voxels", voxels, ("B", "D", "H", "W"), "float")
    sides = [as_count("each side of voxels", side, MAX_GRID_SIDE) for side in voxels.shape[1:]]
    check_type("pose", pose, Pose)
    check_type("camera", camera, Camera)
    batch = common_batch(voxels=voxels, pose=pose, camera=camera)
    depths = _check_options(reduce, depth_range, num_samples, density)
    if depths[0] < 0 and not camera.orthographic:
        raise ValueError(f"depth_range must not start behind a pinhole camera, got {depth_range}")

    voxels = widen_half(voxels)
    # In float64 throughout: far from the origin, the two translations nearly cancel.
    image_from_object = camera.to(torch.float64).matrix() @ pose.matrix().double()
    cells_per_unit = affine.constant(sides[::-1], voxels.device).unsqueeze(1)
    rays = affine.expand_batch(affine.invert(image_from_object)[:, :3] * cells_per_unit, batch)
    refuse_tangents("project_voxels", voxels, rays)
    values, _ = march_rays(
        voxels, rays, *camera.image_size, camera.orthographic, reduce == "alpha", *depths
    )
    return values if reduce == "max" else -torch.expm1(values * -density)


class VoxelProjector(nn.Module):
    """`project_voxels` as a layer that holds its options.

    Example:
        >>> projector = VoxelProjector(reduce="alpha")
        >>> pose = Pose(torch.tensor([[1.0, 0, 0, 0]]), torch.tensor([[0.0, 0, 3]]))
        >>> projector(torch.rand(2, 8, 8, 8), pose, Camera.from_fov(60, (24, 32))).shape
        torch.Size([2, 24, 32])
    """

    def __init__(
        self,
        *,
        reduce: Literal["max", "alpha"] = "max",
        depth_range: tuple[float, float] | None = None,
        num_samples: int | None = None,
        density: float = DEFAULT_DENSITY,
    ) -> None:
        super().__init__()
        _check_options(reduce, depth_range, num_samples, density)
        self.reduce, self.density = reduce, density
        self.depth_range, self.num_samples = depth_range, num_samples

    def forward(self, voxels: Tensor, pose: Pose, camera: Camera) -> Tensor:
        """(B, D, H, W) voxels to (B, H, W) silhouettes."""
        return project_voxels(
            voxels,
            pose,
            camera,
            reduce=self.reduce,
            depth_range=self.depth_range,
            num_samples=self.num_samples,
            density=self.density,
        )

    def extra_repr(self) -> str:
        names = ("reduce", "depth_range", "num_samples", "density")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


def _check_options(
    reduce: str, depth_range: tuple[float, float] | None, num_samples: int | None, density: float
) -> tuple[float, float, int]:
    """Gives the near depth, the spacing and the count of samples: zeros when none are set."""
    check_choice("reduce", reduce, ("max", "alpha"))
    if not isinstance(density, Tensor):
        check_type("density", density, Real)
    if not 0 < density < math.inf:
        raise ValueError(f"density must be positive and finite, got {density}")
    if depth_range is None and num_samples is None:
        return 0.0, 0.0, 0
    if depth_range is None or num_samples is None:
        raise ValueError("depth_range and num_samples must be given together")
    num_samples = as_count("num_samples", num_samples, MAX_SAMPLES)
    is_pair = isinstance(depth_range, Sized) and len(depth_range) == 2
    if not is_pair or not -math.inf < depth_range[0] < depth_range[1] < math.inf:
        raise ValueError(f"depth_range must be finite (near, far), near < far, got {depth_range}")
    near, far = float(depth_range[0]), float(depth_range[1])
    return near, (far - near) / num_samples, num_samples
