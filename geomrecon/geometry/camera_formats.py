"""Camera parameters to and from OpenCV's and PyTorch3D's conventions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from geomrecon._checks import as_float, as_image_size, common_batch
from geomrecon.geometry import affine
from geomrecon.geometry.camera_checks import ROTATION_TOLERANCE, check_camera, raise_if_any

# PyTorch3D's view frame has x left and y up.
_VIEW_SIGNS = (-1.0, -1.0, 1.0)
_HALF_PIXEL = ((0.0, 0.0, 0.5), (0.0, 0.0, 0.5), (0.0, 0.0, 0.0))
# At this distance from the origin, float32 rounds a translation by 0.004 units.
_MAX_PYTORCH3D_TRANSLATION = 1e5
# For the entries of a projection matrix that must be zero, relative to their row.
_PROJECTION_TOLERANCE = 1e-5


def intrinsics(focal: Tensor, centre: Tensor) -> Tensor:
    """K from focal lengths and principal points that broadcast to (B, 2)."""
    focal, centre = torch.broadcast_tensors(focal, centre)
    top = torch.cat([torch.diag_embed(focal), centre.unsqueeze(2)], 2)
    last_row = affine.constant([0, 0, 1], top.device, top.dtype)
    return torch.cat([top, last_row.expand(len(top), 1, 3)], 1)


def compute_rotation_error(matrices: Tensor) -> Tensor:
    """The largest entry of |MᵀM − I| for each of (..., 3, 3) matrices."""
    identity = torch.eye(3, dtype=matrices.dtype, device=matrices.device)
    return (affine.matmul(matrices.mT, matrices) - identity).abs().amax((-2, -1))


def from_opencv(
    K: Tensor, image_size: Sequence[int], rvec: Tensor | None, tvec: Tensor | None
) -> tuple[Tensor, tuple[int, int], Tensor | None]:
    """The arguments of `Camera`, checked."""
    from pytorch3d.transforms import axis_angle_to_matrix

    K, image_size = as_float("K", K, ("B", 3, 3)), as_image_size("image_size", image_size)
    K = check_camera(K, image_size, None, False) + affine.constant(_HALF_PIXEL, K.device, K.dtype)
    if rvec is None and tvec is None:
        return K, image_size, None
    if isinstance(rvec, Tensor) and rvec.shape[-2:] == (3, 3) and rvec.is_floating_point():
        message = (
            "rvec must hold rotation vectors, got a 3×3 rotation matrix; convert it with "
            "cv2.Rodrigues, or give three rotation vectors the shape (3, 3, 1)"
        )
        is_matrix = compute_rotation_error(rvec.detach().float()) <= ROTATION_TOLERANCE
        rvec = raise_if_any(is_matrix, message, rvec)
    rvec = K.new_zeros(1, 3) if rvec is None else _as_row_vectors("rvec", rvec)
    tvec = K.new_zeros(1, 3) if tvec is None else _as_row_vectors("tvec", tvec)
    batch = common_batch(K=K, rvec=rvec, tvec=tvec)
    rotation = axis_angle_to_matrix(affine.promote(affine.promote(rvec, tvec.dtype), K.dtype))
    parts = (affine.expand_batch(part, batch) for part in (rotation, tvec))
    return K, image_size, affine.homogeneous(*parts)


def _as_row_vectors(name: str, vectors: Tensor) -> Tensor:
    """(B, 3), also from the column vectors that OpenCV returns."""
    if isinstance(vectors, Tensor) and vectors.ndim <= 3 and vectors.shape[-2:] == (3, 1):
        vectors = vectors.reshape(-1, 3)
    return as_float(name, vectors, ("B", 3))


def to_opencv(K: Tensor, extrinsics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    from pytorch3d.transforms import matrix_to_axis_angle

    rvec = matrix_to_axis_angle(extrinsics[:, :3, :3])
    return K - K.new_tensor(_HALF_PIXEL), rvec, extrinsics[:, :3, 3]


def from_pytorch3d(
    cameras: Any, image_size: Sequence[int] | None
) -> tuple[Tensor, tuple[int, int], Tensor, bool]:
    """The arguments of `Camera`, checked."""
    from pytorch3d.renderer import cameras as kinds

    if not isinstance(
        cameras,
        kinds.PerspectiveCameras
        | kinds.OrthographicCameras
        | kinds.FoVPerspectiveCameras
        | kinds.FoVOrthographicCameras,
    ):
        raise TypeError(
            "cameras must be PyTorch3D's perspective or orthographic cameras, "
            f"got {type(cameras).__name__}"
        )
    height, width = image_size = _resolve_image_size(cameras, image_size)
    held = cameras.get_image_size()

    # NDC is what PyTorch3D's rasterizer works in, so every kind of camera agrees on it.
    with torch.autocast(cameras.R.device.type, enabled=False):
        from_screen = cameras.get_ndc_camera_transform(
            image_size=(image_size,) if held is None else held
        )
        to_ndc = cameras.get_projection_transform().compose(from_screen).get_matrix().mT
    orthographic = not cameras.is_perspective()
    to_ndc = _normalize_projection(to_ndc, orthographic)
    pixels_per_unit = min(height, width) / 2
    shift = to_ndc[:, :2, 3 if orthographic else 2]
    centre = shift.new_tensor([width / 2, height / 2]) - pixels_per_unit * shift
    K = intrinsics(torch.zeros_like(centre), centre)
    K[:, :2, :2] = pixels_per_unit * to_ndc[:, :2, :2]

    translation = cameras.T
    if not orthographic and (to_ndc.requires_grad or to_ndc[:, [0, 1, 3], 3].any()):
        # [A | b]·x = A·(x + A⁻¹·b), so a baseline b is a translation of the camera.
        linear, baseline = to_ndc[:, [0, 1, 3]].split([3, 1], 2)
        translation = translation + affine.matmul(affine.invert(linear), baseline).squeeze(2)
    signs = K.new_tensor(_VIEW_SIGNS)
    translation = affine.expand_batch(translation, max(len(translation), len(K)))
    rotation = affine.expand_batch((cameras.R * signs).mT, len(translation))
    extrinsics = affine.homogeneous(rotation, translation * signs)
    names = "the intrinsic matrix of cameras", "cameras.R"
    K = check_camera(K, image_size, extrinsics, orthographic, names)
    return K, image_size, extrinsics, orthographic


def _resolve_image_size(cameras: Any, image_size: Sequence[int] | None) -> tuple[int, int]:
    held = cameras.get_image_size()
    sizes = [] if held is None else sorted(set(map(tuple, held.long().tolist())))
    if len(sizes) > 1 and not cameras.in_ndc():
        raise ValueError(
            f"cameras are in the pixels of different image sizes, {sizes}, but a Camera has one; "
            "convert the cameras of each size separately"
        )
    if image_size is None:
        if len(sizes) != 1:
            raise ValueError(f"image_size is needed unless the cameras hold just one, got {sizes}")
        return as_image_size("image_size", sizes[0])
    height, width = as_image_size("image_size", image_size)
    if sizes and not cameras.in_ndc():
        held_height, held_width = as_image_size("cameras.image_size", sizes[0])
        # A resized image has the same aspect ratio, up to one pixel of the smaller image.
        if abs(height * held_width - width * held_height) > max(*sizes[0], height, width):
            raise ValueError(
                f"image_size is {(height, width)}, but cameras are in the pixels of an image of "
                f"another aspect ratio, {(held_height, held_width)}; both are (height, width)"
            )
    return height, width


def _normalize_projection(to_ndc: Tensor, orthographic: bool) -> Tensor:
    """(B, 4, 4) projections, scaled so that they divide by z, or by 1 if `orthographic`."""
    size = to_ndc.detach().abs()
    divisor = to_ndc[:, 3:, 3 if orthographic else 2, None]
    is_invalid = (divisor <= 0).flatten()
    is_invalid |= size[:, 3, : 3 if orthographic else 2].amax(1) > (
        _PROJECTION_TOLERANCE * divisor.flatten()
    )
    if is_invalid.any():
        kind, row = (
            ("orthographic", "0, 0, 0, 1") if orthographic else ("perspective", "0, 0, 1, 0")
        )
        raise ValueError(
            f"the last row of cameras.K must be a positive multiple of ({row}) for {kind} cameras, "
            f"got {to_ndc[is_invalid][0, 3].tolist()}; K is transposed, or in another convention"
        )
    if orthographic and (size[:, :2, 2] > _PROJECTION_TOLERANCE * size[:, :2, :2].amax(2)).any():
        raise ValueError(
            "cameras.K must not mix z into x or y for orthographic cameras; it is an oblique "
            "projection, or has its principal point in the third column instead of the fourth"
        )
    return to_ndc / divisor


def to_pytorch3d(
    K: Tensor, image_size: tuple[int, int], extrinsics: Tensor, orthographic: bool, in_ndc: bool
) -> Any:
    from pytorch3d.renderer import OrthographicCameras, PerspectiveCameras

    if K[:, 0, 1].any() or K[:, 1, 0].any():
        raise ValueError("PyTorch3D's cameras have no skew, but K has")
    distances = extrinsics[:, :3, 3].detach().abs()
    if K.dtype == torch.float64 and (distances > _MAX_PYTORCH3D_TRANSLATION).any():
        raise ValueError(
            f"world_to_camera translates by {float(distances.max()):g}, which "
            "PyTorch3D's float32 cameras would round; move the world's origin near the scene, or "
            "accept the rounding with camera.to(torch.float32)"
        )
    K, extrinsics = K.float(), extrinsics.float()
    height, width = image_size
    focal, centre = K[:, :2, :2].diagonal(dim1=1, dim2=2), K[:, :2, 2]
    if in_ndc:
        pixels_per_unit = min(height, width) / 2
        focal = focal / pixels_per_unit
        centre = (K.new_tensor([width / 2, height / 2]) - centre) / pixels_per_unit
    signs = K.new_tensor(_VIEW_SIGNS)
    return (OrthographicCameras if orthographic else PerspectiveCameras)(
        focal_length=focal,
        principal_point=centre,
        R=extrinsics[:, :3, :3].mT * signs,
        T=extrinsics[:, :3, 3] * signs,
        image_size=torch.tensor([image_size], device=K.device).repeat(len(K), 1),
        in_ndc=in_ndc,
        device=K.device,
    )
