"""Pinhole and orthographic cameras: x right, y down, z forward, pixel centres at half-integers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from geomrecon._checks import as_float, as_image_size, check_choice, check_type, common_batch
from geomrecon.geometry import affine, camera_formats
from geomrecon.geometry.batch import TensorBatch
from geomrecon.geometry.camera_checks import ROTATION_TOLERANCE, check_camera, raise_if_any
from geomrecon.geometry.registration import register_batch_type

Vectors = Tensor | Sequence[float]

# Beyond this distance from the origin, float32 rounds a coordinate by 0.0005 units or more.
MAX_FLOAT32_COORDINATE = 1e4
# An eye at this many times its distance to the target is rounded by 0.01 pixels at fx = 600.
_MAX_FLOAT32_DISTANCE_RATIO = 256


@register_batch_type
@dataclass(init=False, repr=False, eq=False)
class Camera(TensorBatch):
    """A batch of cameras that share an image size.

    A point in the camera frame lands at u = fx·x/z + cx, v = fy·y/z + cy; an orthographic camera
    leaves out the division. Pixel (row i, column j) has its centre at (j + 0.5, i + 0.5).

    Args:
        K: (B, 3, 3) intrinsics in pixels, `[[fx, skew, cx], [0, fy, cy], [0, 0, 1]]`. A negative
            focal length flips the image.
        image_size: (H, W), each at most 16,384.
        world_to_camera: (B, 4, 4) rigid motions. Without them the world is the camera frame.
        orthographic: Whether the rays are parallel.

    Raises:
        ValueError: If `K` is transposed, not normalised, singular or evidently not in pixels, or
            if `world_to_camera` is transposed, projective, mirrored, scaled or sheared. One that
            requires grad may scale and shear, as it does under an optimiser. On a GPU this check
            synchronises; cameras derived from this one are not checked again.

    Example:
        >>> K = torch.tensor([[[100.0, 0.0, 32.0], [0.0, 100.0, 24.0], [0.0, 0.0, 1.0]]])
        >>> Camera(K, (48, 64)).project(torch.tensor([[[0.5, -0.25, 5.0]]]))
        tensor([[[42., 19.]]])
    """

    _CHILD_FIELDS: ClassVar = {"K": 2, "world_to_camera": 2}

    K: Tensor
    image_size: tuple[int, int]
    world_to_camera: Tensor | None
    orthographic: bool

    def __init__(
        self,
        K: Tensor,
        image_size: Sequence[int],
        world_to_camera: Tensor | None = None,
        orthographic: bool = False,
    ) -> None:
        K = as_float("K", K, ("B", 3, 3))
        if world_to_camera is not None:
            world_to_camera = as_float("world_to_camera", world_to_camera, ("B", 4, 4))
        check_type("orthographic", orthographic, bool)
        common_batch(K=K, world_to_camera=world_to_camera)
        image_size = as_image_size("image_size", image_size)
        K = check_camera(K, image_size, world_to_camera, orthographic)
        self._assign(K, image_size, world_to_camera, orthographic)

    @classmethod
    def _from_valid(
        cls,
        K: Tensor,
        image_size: Sequence[int],
        world_to_camera: Tensor | None = None,
        orthographic: bool = False,
    ) -> "Camera":
        """The constructor for matrices that derive from checked ones. It never synchronises."""
        camera = object.__new__(cls)
        camera._assign(K, as_image_size("image_size", image_size), world_to_camera, orthographic)
        return camera

    def _assign(
        self,
        K: Tensor,
        image_size: tuple[int, int],
        world_to_camera: Tensor | None,
        orthographic: bool,
    ) -> None:
        if world_to_camera is not None:
            batch = len(world_to_camera) if len(K) == 1 else len(K)
            K = affine.expand_batch(affine.promote(K, world_to_camera.dtype), batch)
            world_to_camera = affine.expand_batch(world_to_camera.to(K.dtype), batch)
        self.K, self.image_size = K, image_size
        self.world_to_camera, self.orthographic = world_to_camera, orthographic

    @classmethod
    def from_fov(
        cls,
        degrees: float | Tensor,
        image_size: Sequence[int],
        *,
        axis: Literal["vertical", "horizontal"] = "vertical",
    ) -> "Camera":
        """A centred pinhole camera with square pixels, from one field of view or (B,) of them.

        Example:
            >>> Camera.from_fov(90, (48, 64)).K[0, 0]
            tensor([24.,  0., 32.])
        """
        check_choice("axis", axis, ("vertical", "horizontal"))
        height, width = as_image_size("image_size", image_size)
        fov = as_float("degrees", torch.atleast_1d(_as_tensor("degrees", degrees) * 1.0), ("B",))
        message = "degrees must lie between 0 and 180"
        if isinstance(degrees, int | float):
            message += f", got {degrees}"
        fov = raise_if_any((fov <= 0) | (fov >= 180), message, fov)
        focal = (height if axis == "vertical" else width) / 2 / torch.tan(fov * (math.pi / 360))
        centre = affine.constant([[width / 2, height / 2]], fov.device, fov.dtype)
        return cls._from_valid(camera_formats.intrinsics(focal[:, None], centre), image_size)

    @classmethod
    def from_opencv(
        cls,
        K: Tensor,
        image_size: Sequence[int],
        *,
        rvec: Tensor | None = None,
        tvec: Tensor | None = None,
    ) -> "Camera":
        """From OpenCV's calibration, where pixel centres are on integers. No lens distortion.

        Args:
            K: (B, 3, 3) camera matrices.
            image_size: (H, W). OpenCV itself gives sizes as (W, H).
            rvec: (B, 3) rotation vectors, world to camera, or OpenCV's (3, 1) or (B, 3, 1).
            tvec: (B, 3) translations, world to camera, or likewise.

        Raises:
            ValueError: For a `K` that `Camera` rejects, or a rotation matrix given as `rvec`.
        """
        return cls._from_valid(*camera_formats.from_opencv(K, image_size, rvec, tvec))

    def to_opencv(self) -> tuple[Tensor, Tensor, Tensor]:
        """`K`, `rvec` and `tvec`, as `from_opencv` takes them."""
        if self.orthographic:
            raise ValueError("OpenCV's camera is a pinhole, but this one is orthographic")
        # A rotation vector cannot hold the scale or shear that a learned matrix may have.
        K = raise_if_any(
            camera_formats.compute_rotation_error(self.extrinsics()[:, :3, :3])
            > ROTATION_TOLERANCE,
            "world_to_camera must be rigid to give rvec, but it scales or shears",
            self.K,
        )
        return camera_formats.to_opencv(K, self.extrinsics())

    @classmethod
    def from_pytorch3d(cls, cameras: Any, image_size: Sequence[int] | None = None) -> "Camera":
        """From PyTorch3D's perspective or orthographic cameras: screen, NDC or field of view.

        The world stays as it is. `image_size` is needed when the cameras hold none. A custom `K`
        may have skew, any depth row, and a stereo baseline, which becomes a translation.

        Raises:
            ValueError: If `R` is not a rotation, if `K` is not of the cameras' kind, or if
                screen-space cameras hold image sizes that do not scale to one `image_size`.
        """
        return cls._from_valid(*camera_formats.from_pytorch3d(cameras, image_size))

    def to_pytorch3d(self, *, in_ndc: bool = True) -> Any:
        """`PerspectiveCameras` or `OrthographicCameras` that see the same image, in float32.

        Raises:
            ValueError: If `K` has skew, or a float64 camera is too far from the origin for float32.
        """
        return camera_formats.to_pytorch3d(
            self.K, self.image_size, self.extrinsics(), self.orthographic, in_ndc
        )

    @classmethod
    def cat(cls, cameras: Sequence["Camera"]) -> "Camera":
        """Join batches of one image size and kind end to end."""
        for camera in cameras:
            check_type("each of cameras", camera, Camera)
        kinds = {(camera.image_size, camera.orthographic) for camera in cameras}
        if len(kinds) != 1:
            raise ValueError(f"cameras must share one (image_size, orthographic), got {kinds}")
        ((image_size, orthographic),) = kinds
        placed = any(camera.world_to_camera is not None for camera in cameras)
        extrinsics = torch.cat([camera.extrinsics() for camera in cameras]) if placed else None
        return cls._from_valid(
            torch.cat([camera.K for camera in cameras]), image_size, extrinsics, orthographic
        )

    def look_at(
        self, eye: Vectors, target: Vectors = (0, 0, 0), up: Vectors = (0, 1, 0)
    ) -> "Camera":
        """This camera moved to `eye` and turned to `target`, with `up` at the top of the image.

        Each argument is (3,) or (B, 3), in the world frame. A float64 tensor among them makes the
        camera float64. So does an `eye` of Python or NumPy numbers that float32 would displace: one
        beyond 10,000, or 256 times as far from the origin as from `target`.

        Example:
            >>> camera = Camera.from_fov(90, (48, 64)).look_at(eye=(0, 0, 4))
            >>> camera.project(torch.tensor([[[0.0, 1.0, 0.0]]]))
            tensor([[[32., 18.]]])
        """
        dtype = torch.float64 if _requires_float64(eye, target, up) else self.dtype
        vectors = {
            name: as_float(name, torch.atleast_2d(_as_tensor(name, value, dtype)), ("B", 3))
            for name, value in (("eye", eye), ("target", target), ("up", up))
        }
        if not all(vector.is_cpu for vector in vectors.values()):
            vectors = {name: vector.to(self.device) for name, vector in vectors.items()}
        # Vectors on the host are checked there, so that a camera on a GPU does not synchronise.
        extrinsics = _compute_look_at(**vectors)
        extrinsics = extrinsics.to(self.device, non_blocking=extrinsics.is_cpu)
        common_batch(**{"camera": self, "eye, target or up": extrinsics})
        return Camera._from_valid(self.K, self.image_size, extrinsics, self.orthographic)

    def extrinsics(self) -> Tensor:
        """`world_to_camera`, (B, 4, 4), or identities where none was given."""
        if self.world_to_camera is not None:
            return self.world_to_camera
        return torch.eye(4, dtype=self.dtype, device=self.device).expand(len(self), 4, 4)

    def matrix(self) -> Tensor:
        """(B, 4, 4) from the world to (u·z, v·z, z, 1), or to (u, v, z, 1) if orthographic."""
        # The last row of `world_to_camera` is never read, so an optimiser leaves it alone.
        identity = torch.eye(4, dtype=self.dtype, device=self.device).expand(len(self), 4, 4)
        last_row = identity[:, 3:]
        if self.world_to_camera is None:
            focal, centre = self.K[:, :2].split([2, 1], 2)
            zero = torch.zeros_like(centre)
            top = torch.cat(
                [focal, zero, centre] if self.orthographic else [focal, centre, zero], 2
            )
            return torch.cat([top, identity[:, 2:]], 1)
        rows = self.world_to_camera[:, :3]
        inputs = torch.cat([rows[:, :2], last_row], 1) if self.orthographic else rows
        return torch.cat([affine.matmul(self.K[:, :2], inputs), rows[:, 2:], last_row], 1)

    def to_camera_frame(self, points: Tensor) -> Tensor:
        """Move (B, P, 3) points from the world to the camera frame, where z is their depth."""
        points = as_float("points", points, ("B", "P", 3))
        batch = common_batch(camera=self, points=points)
        if self.world_to_camera is None:
            return affine.expand_batch(points, batch)
        promoted = affine.promote(points, self.dtype)
        return affine.apply(self.world_to_camera, promoted).to(points.dtype)

    def project(self, points: Tensor) -> Tensor:
        """(B, P, 3) world points to (B, P, 2) pixels (u, v). Nothing is clipped."""
        points = as_float("points", points, ("B", "P", 3))
        promoted = affine.promote(points, self.dtype)
        x, y, z = affine.to_planes(self.to_camera_frame(promoted)).unbind()
        if not self.orthographic:
            x, y = x / z, y / z
        fx, skew, cx, slant, fy, cy = self.K[:, :2].to(x.dtype).flatten(1)[:, :, None].unbind(1)
        u, v = cx.addcmul(fx, x).addcmul(skew, y), cy.addcmul(slant, x).addcmul(fy, y)
        return torch.stack([u, v], 2).to(points.dtype)

    def unproject(self, pixels: Tensor, depth: Tensor) -> Tensor:
        """(B, P, 2) pixels and their (B, P) depths along z to (B, P, 3) world points."""
        pixels = as_float("pixels", pixels, ("B", "P", 2))
        dtype, pixels = pixels.dtype, affine.promote(pixels, self.dtype)
        depth = as_float("depth", depth, ("B", pixels.shape[1])).to(pixels.dtype)
        batch = common_batch(camera=self, pixels=pixels, depth=depth)
        K = self.K.to(pixels.dtype)
        focal, centre = K[:, :2].split([2, 1], 2)
        x, y = affine.matmul(affine.invert(focal), pixels.mT.contiguous() - centre).unbind(1)
        if not self.orthographic:
            x, y = x * depth, y * depth
        points = torch.stack([affine.expand_batch(part, batch) for part in (x, y, depth)], 2)
        if self.world_to_camera is None:
            return points.to(dtype)
        linear, translation = self.world_to_camera[:, :3].to(points.dtype).split([3, 1], 2)
        return affine.apply(affine.invert(linear), points - translation.mT).to(dtype)

    def crop(self, boxes: Tensor, size: Sequence[int]) -> "Camera":
        """The cameras whose images are the (B, 4) xyxy `boxes`, stretched to `size` (H, W).

        A box without area gives a camera that is not finite, and so NaN for that item.
        """
        height, width = as_image_size("size", size)
        check_type("boxes", boxes, Tensor)
        boxes = as_float("boxes", boxes.to(self.dtype), ("B", 4))
        batch = common_batch(camera=self, boxes=boxes)
        sides = affine.constant([width, height], self.device, self.dtype)
        zoom = sides / (boxes[:, 2:] - boxes[:, :2])
        shifted = self.K[:, :2] - torch.nn.functional.pad(boxes[:, :2, None], (2, 0))
        last_row = affine.expand_batch(self.K[:, 2:], batch)
        K = torch.cat([shifted * zoom[:, :, None], last_row], 1)
        return Camera._from_valid(K, (height, width), self.world_to_camera, self.orthographic)

    def resize(self, size: Sequence[int]) -> "Camera":
        """The same view at another resolution (H, W)."""
        height, width = self.image_size
        return self.crop(affine.constant([[0, 0, width, height]], self.device), size)

    def __repr__(self) -> str:
        return (
            f"Camera(K={self.K}, image_size={self.image_size}, "
            f"world_to_camera={self.world_to_camera}, orthographic={self.orthographic})"
        )

    def _lead(self) -> Tensor:
        return self.K

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Camera":
        extrinsics = None if self.world_to_camera is None else function(self.world_to_camera)
        return Camera._from_fields(
            K=function(self.K),
            image_size=self.image_size,
            world_to_camera=extrinsics,
            orthographic=self.orthographic,
        )

    def _expand(self, batch: int) -> "Camera":
        return self if len(self) == batch else self._map(partial(affine.expand_batch, batch=batch))


def _requires_float64(eye: Vectors, target: Vectors, up: Vectors) -> bool:
    """Whether `look_at` gives a float64 camera. The values of tensors are never read."""
    if any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in (eye, target, up)):
        return True
    if isinstance(eye, Tensor):
        return False
    # In plain Python, which `torch.compile` evaluates while it traces.
    try:
        eyes = _to_rows(eye)
        targets = [[math.inf] * 3] if isinstance(target, Tensor) else _to_rows(target)
        for index in range(max(len(eyes), len(targets))):
            position = eyes[index % len(eyes)]
            distance = math.dist(position, targets[index % len(targets)])
            limit = min(MAX_FLOAT32_COORDINATE, _MAX_FLOAT32_DISTANCE_RATIO * distance)
            if math.hypot(*position) > limit:
                return True
    except (TypeError, ValueError, LookupError):
        pass  # `look_at` names the argument.
    return False


def _to_rows(vectors: Any) -> Any:
    return vectors if isinstance(vectors[0], list | tuple | np.ndarray) else [vectors]


def _compute_look_at(eye: Tensor, target: Tensor, up: Tensor) -> Tensor:
    batch = common_batch(eye=eye, target=target, up=up)
    forward = affine.expand_batch(affine.unit(target - eye), batch)
    right = torch.linalg.cross(forward, affine.unit(up))
    message = "eye must differ from target, and up must not lie along the view"
    right = affine.unit(raise_if_any(right.square().sum(1) < 1e-12, message, right))
    rotation = torch.stack([right, torch.linalg.cross(forward, right), forward], 1)
    return affine.homogeneous(rotation, -(rotation * eye[:, None]).sum(2))


def _as_tensor(name: str, value: object, dtype: torch.dtype | None = None) -> Tensor:
    try:
        return torch.as_tensor(value, dtype=dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be numbers or a tensor, got {value!r}") from error
