"""Scores for the normals that a camera sees."""

import torch
from torch import Tensor

from geomrecon._checks import as_float, check_tensor, check_type, common_batch
from geomrecon._kernels.occupancy import check_occupancies
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera
from geomrecon.geometry.affine import expand_batch
from geomrecon.geometry.bounds import trim_to_surface
from geomrecon.metrics.surfaces import compare_points
from geomrecon.ops.rasterization import rasterize


@torch.no_grad()
def visible_normal_consistency(
    pred: Meshes, target: Meshes, camera: Camera, masks: Tensor | None = None
) -> Tensor:
    """Normal consistency, (B,), between the parts of two surfaces that the camera sees.

    Each pixel that shows a mesh gives one point of it, with the face's normal turned toward the
    camera. These are scored as in `compare_points`. A mesh that is not seen at all scores 0.

    Args:
        pred: B meshes in the world frame.
        target: B meshes in the world frame.
        camera: B cameras. Their image size sets the density of the points.
        masks: (B, H, W). Only pixels above 0.5 count, which leaves out what other objects hide.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> ball = ico_sphere(2).offset_verts(torch.tensor([0.0, 0.0, 4.0]))
        >>> visible_normal_consistency(ball, ball, Camera.from_fov(40, (32, 32))).round(decimals=4)
        tensor([1.])
    """
    check_type("pred", pred, Meshes)
    check_type("target", target, Meshes)
    check_type("camera", camera, Camera)
    masks = _as_masks(masks, camera.image_size)
    batch = common_batch(pred=pred, target=target, camera=camera, masks=masks)
    if batch == 0:
        return torch.zeros(0, device=camera.device)
    points, normals = zip(
        *(_visible_points(meshes, camera, masks, batch) for meshes in (pred, target)), strict=True
    )
    score = compare_points(points[0], points[1], normals[0], normals[1], ()).normal_consistency
    assert score is not None
    return score


@torch.no_grad()
def normal_angles(pred: Tensor, target: Tensor) -> Tensor:
    """The angle in degrees, (B, H, W), at each pixel of two normal maps in one frame.

    Where either normal is zero, and so unknown, it is 90: no better than chance.

    Args:
        pred: (B, 3, H, W), of any length.
        target: (B, 3, H, W).

    Example:
        >>> wall = torch.tensor([0.0, 0.0, -1.0]).view(1, 3, 1, 1)
        >>> normal_angles(torch.tensor([1.0, 0.0, -1.0]).view(1, 3, 1, 1), wall)
        tensor([[[45.]]])
    """
    pred = as_float("pred", pred, ("B", 3, "H", "W"))
    target = as_float("target", target, ("B", *pred.shape[1:])).to(pred.dtype)
    common_batch(pred=pred, target=target)
    (ax, ay, az), (bx, by, bz) = pred.unbind(1), target.unbind(1)
    # The arccosine of the dot product alone is a fiftieth of a degree off near 0 and 180.
    x, y, z = (ay * bz).sub_(az * by), (az * bx).sub_(ax * bz), (ax * by).sub_(ay * bx)
    sine = x.hypot_(y).hypot_(z)
    cosine = (ax * bx).addcmul_(ay, by).addcmul_(az, bz)
    size = cosine.abs().add_(sine)
    return sine.atan2_(cosine).rad2deg_().masked_fill_(size == 0, 90).add_(size, alpha=0)


@torch.no_grad()
def normal_map_error(pred: Tensor, target: Tensor, masks: Tensor | None = None) -> Tensor:
    """The mean of `normal_angles`, (B,), over the pixels where the target is known.

    With no such pixel it is 90, as it is for an empty prediction.

    Args:
        pred: (B, 3, H, W), of any length.
        target: (B, 3, H, W). Zero means unknown.
        masks: (B, H, W). Only pixels above 0.5 count.

    Example:
        >>> target = torch.tensor([0.0, 0.0, -1.0]).view(1, 3, 1, 1).expand(1, 3, 1, 2)
        >>> normal_map_error(target * torch.tensor([1.0, 0.0]), target)  # half is missing
        tensor([45.])
    """
    angles = normal_angles(pred, target)
    masks = _as_masks(masks, angles.shape[1:])
    common_batch(pred=pred, target=target, masks=masks)
    x, y, z = target.unbind(1)
    counted = x.abs().add_(y.abs()).add_(z.abs()).bool()
    if masks is not None:
        counted = counted & masks
    count = counted.sum((1, 2))
    return (angles.where(counted, 0).sum((1, 2)) / count).where(count > 0, 90)


def _as_masks(masks: Tensor | None, size: tuple[int, ...]) -> Tensor | None:
    if masks is None:
        return None
    check_tensor("masks", masks, ("B", *size))
    if masks.dtype == torch.bool:
        return masks
    if not torch.compiler.is_compiling():
        check_occupancies("masks", masks)
    return masks > 0.5


def _visible_points(
    meshes: Meshes, camera: Camera, masks: Tensor | None, batch: int
) -> tuple[list[Tensor], list[Tensor]]:
    raster = rasterize(meshes, camera)
    if raster.depth.isnan().any():  # Any NaN vertex does that, even an unreferenced one.
        raster = rasterize(trim_to_surface(meshes), camera)
    # Unproject into the camera frame: world coordinates may be too large for the dtype.
    camera = Camera._from_valid(camera.K, camera.image_size, orthographic=camera.orthographic)
    seen = raster.mask | raster.depth.isnan()
    seen = seen if masks is None else seen & masks
    images = (expand_batch(image, batch) for image in (seen, raster.depth, raster.normals))
    points, normals = [], []
    for item, (mask, depth, normal_map) in enumerate(zip(*images, strict=True)):
        rows, columns = mask.nonzero().unbind(1)
        pixels = torch.stack([columns, rows], 1).to(depth.dtype) + 0.5
        own = camera[item % len(camera)]
        points.append(own.unproject(pixels[None], depth[rows, columns][None])[0])
        normals.append(normal_map[:, rows, columns].T)
    return points, normals
