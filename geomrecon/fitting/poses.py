"""Fits poses to silhouettes through the projector, by Levenberg and Marquardt's method."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from geomrecon._checks import as_float, check_tensor, check_type, common_batch
from geomrecon._kernels.occupancy import MAX_OCCUPANCY, MIN_OCCUPANCY
from geomrecon.geometry import Camera, Pose, affine
from geomrecon.metrics import silhouette_iou
from geomrecon.ops import project_voxels
from geomrecon.ops.blurring import blur


class _Level(NamedTuple):
    side: int  # of the window around the object, in pixels
    sigma: float  # of the blur, in those pixels
    steps: int
    kept: int  # how many of the starts go on


_LEVELS = (_Level(32, 1.5, 5, 4), _Level(48, 1.0, 6, 2), _Level(96, 1.0, 6, 1))
_SAMPLED_SIDE = 192
_MARGIN = 0.1
# Besides the given pose, the search starts from this many radians either way about each axis.
_START_TURN = 0.3
_FIRST_DAMPING = 1e-2


@torch.no_grad()
def fit_pose(voxels: Tensor, pose: Pose, camera: Camera, silhouettes: Tensor) -> Pose:
    """Turn and move each grid until it casts its silhouettes. The scale stays as given.

    The search is local, and has no gradient. An item keeps its pose unless the mean IoU of its
    views, as `silhouette_iou` gives it for `project_voxels`, rises.

    Args:
        voxels: (B, D, H, W) occupancies, as in `project_voxels`.
        pose: Where to start: object to world.
        camera: One view of each item; or B·N, with each item's N views together; or N for all.
        silhouettes: (B, H, W) or (B, N, H, W) amodal masks from 0 to 1, in the camera's size.

    Example:
        >>> box, camera = torch.ones(1, 8, 8, 8), Camera.from_fov(40, (64, 64))
        >>> truth = Pose(torch.tensor([[1.0, 0.2, 0.3, 0]]), torch.tensor([[0.0, 0, 3]]))
        >>> mask = project_voxels(box, truth, camera) > 0.5
        >>> start = Pose(torch.tensor([[1.0, 0.1, 0.2, 0]]), torch.tensor([[0.2, 0, 3.1]]))
        >>> fitted = fit_pose(box, start, camera, mask)
        >>> bool(silhouette_iou(project_voxels(box, fitted, camera), mask) > 0.97)
        True
    """
    voxels = as_float("voxels", voxels, ("B", "D", "H", "W"))
    check_type("pose", pose, Pose)
    check_type("camera", camera, Camera)
    check_type("silhouettes", silhouettes, Tensor)
    leading = ("B", "N") if silhouettes.ndim == 4 else ("B",)
    check_tensor("silhouettes", silhouettes, (*leading, *camera.image_size))
    targets = (silhouettes if silhouettes.ndim == 4 else silhouettes[:, None]).to(voxels.dtype)
    if not (views := targets.shape[1]):
        raise ValueError("silhouettes must hold at least one view, got none")
    if not ((targets >= 0) & (targets <= 1)).all():
        found = f"{targets.min():g} to {targets.max():g}"
        raise ValueError(f"silhouettes must have values from 0 to 1, got {found}")
    if (voxels.isfinite() & ((voxels < MIN_OCCUPANCY) | (voxels > MAX_OCCUPANCY))).any():
        raise ValueError(
            f"voxels must have values from 0 to 1, got {voxels.min():g} to {voxels.max():g}; "
            "apply sigmoid to logits"
        )
    if len(camera) != 1 and len(camera) % views:
        raise ValueError(f"camera must hold {views} views for each item, got {len(camera)} in all")
    rigs = torch.arange(max(len(camera), views * bool(len(camera))), device=camera.device)
    rigs = rigs.view(-1, views) % max(len(camera), 1)
    batch = common_batch(voxels=voxels, pose=pose, camera=rigs, silhouettes=targets)
    fitted = [
        _fit_one(
            voxels[item % len(voxels), None],
            pose[item % len(pose)],
            camera[rigs[item % len(rigs)]],
            targets[item % len(targets)],
        )
        for item in range(batch)
    ]
    return Pose.cat(fitted) if batch else pose[:0]


def _fit_one(grid: Tensor, given: Pose, camera: Camera, targets: Tensor) -> Pose:
    cast = project_voxels(grid, given, camera)
    if cast.isnan().any() or not (targets > 0.5).any():
        return given
    boxes = _windows((targets > 0.5) | (cast > 0.5))
    sampled, framed = _crop(targets, boxes)
    turns = torch.eye(3, 6, dtype=torch.float64, device=grid.device) * _START_TURN
    poses = _moved(given.to(torch.float64), torch.cat([turns[:1] * 0, turns, -turns])[None])
    for level in _LEVELS:
        window = camera.to(torch.float64).crop(boxes, (level.side, level.side))
        target, weights = (avg_pool2d(x, _SAMPLED_SIDE // level.side) for x in (sampled, framed))
        poses = _descend(grid, poses, window, target, weights, level)
    best = poses.to(given.dtype)
    before, after = (
        silhouette_iou(images, targets).mean()
        for images in (cast, project_voxels(grid, best, camera))
    )
    return best if after > before else given


def _descend(
    grid: Tensor, poses: Pose, window: Camera, target: Tensor, weights: Tensor, level: _Level
) -> Pose:
    """Improve each start on its own, and give the best ones."""
    views = torch.arange(len(window), device=grid.device)

    def errors(poses: Pose) -> Tensor:
        each = torch.arange(len(poses), device=grid.device).repeat_interleave(len(window))
        cast = _sharpened(project_voxels(grid, poses[each], window[views.repeat(len(poses))]))
        wrong = cast.unflatten(0, (len(poses), -1)) * weights - target
        return blur(wrong.flatten(0, 1), level.sigma).view(len(poses), -1).double()

    # The projector has no forward mode. Differences over about a pixel also see past its cells.
    nudges = torch.eye(6, dtype=torch.float64, device=grid.device)[None] / level.side
    error = errors(poses)
    damping = torch.full_like(error[:, :1, None], _FIRST_DAMPING)
    for step in range(level.steps):
        signed = nudges * (-1) ** step
        slopes = errors(_moved(poses, signed)).unflatten(0, (-1, 6)) - error[:, None]
        curvature = slopes @ slopes.mT
        size = curvature.diagonal(dim1=1, dim2=2).mean(1)[:, None, None].clamp_min(1e-12)
        system = curvature + damping * size * level.side * nudges
        moves = torch.linalg.solve_ex(system, -slopes @ error[..., None]).result.mT @ signed
        tried = _moved(poses, moves)
        new_error = errors(tried)
        better = new_error.square().sum(1) < error.square().sum(1)
        rows = torch.arange(len(poses), device=grid.device) + len(poses) * better
        poses, error = Pose.cat([poses, tried])[rows], torch.cat([error, new_error])[rows]
        damping = damping * torch.where(better, 0.25, 8.0)[:, None, None]
    return poses[error.square().sum(1).argsort(stable=True)[: level.kept]]


def _moved(poses: Pose, moves: Tensor) -> Pose:
    """Each pose under each of its (S or 1, M, 6) turns in radians and shifts in object sizes."""
    from pytorch3d.transforms import axis_angle_to_quaternion, quaternion_raw_multiply

    unit = affine.unit(poses.rotation)[:, None]
    rotation = quaternion_raw_multiply(axis_angle_to_quaternion(moves[..., :3]), unit)
    translation = poses.translation[:, None] + moves[..., 3:] * poses.scale.abs().max()
    return Pose(rotation.flatten(0, 1), translation.flatten(0, 1), poses.scale[:1])


def _sharpened(silhouettes: Tensor) -> Tensor:
    """Nearer to the mask that IoU counts, with the same outline."""
    return (2 * silhouettes - 0.5).clamp(0, 1)


def _windows(masks: Tensor) -> Tensor:
    """A square around each of (N, H, W) masks, or around the whole of an empty one."""
    sides = []
    for filled in (masks.any(1), masks.any(2)):
        marks = filled.byte()
        sides.append(torch.stack([marks.argmax(1), marks.shape[1] - marks.flip(1).argmax(1)]))
    low, high = torch.stack(sides, 2).double()
    half = (0.5 + _MARGIN) * (high - low).amax(1, keepdim=True)
    return torch.cat([(low + high) / 2 - half, (low + high) / 2 + half], 1)


def _crop(silhouettes: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each silhouette inside its box, and how much of each pixel there lies within the image."""
    steps = (torch.arange(_SAMPLED_SIDE, device=boxes.device) + 0.5) / _SAMPLED_SIDE
    shares = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2)
    low, high = boxes[:, None, None].split(2, 3)
    places = 2 * (low + shares * (high - low)) / boxes.new_tensor(silhouettes.shape[:0:-1]) - 1
    images = torch.stack([_sharpened(silhouettes), torch.ones_like(silhouettes)], 1)
    sampled, framed = grid_sample(images, places.to(images.dtype), align_corners=False).unbind(1)
    return sampled, framed
