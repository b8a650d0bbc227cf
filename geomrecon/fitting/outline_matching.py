"""Pairs the points of a mesh's outline with those of a mask's."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon.geometry import Camera, affine
from geomrecon.geometry.meshes import PackedMeshes
from geomrecon.ops.blurring import blur
from geomrecon.ops.outlines import trace_outline

_MOST_POINTS = 768
# Facing opposite ways counts as lying twice this far apart, as a share of the object's size.
_FACING = 0.06


class Contour(NamedTuple):
    points: Tensor  # (N, 2) pixels
    normals: Tensor  # (N, 2) outward
    pixels: Tensor  # (N, 2) flat indices of the two pixels that each point lies between
    mask: Tensor  # (H, W)


class Pulls(NamedTuple):
    """K wishes that a vertex move by `distances` along `directions`, in the camera frame."""

    verts: Tensor
    directions: Tensor
    distances: Tensor
    weights: Tensor  # They add up to at most one.


def mask_contour(mask: Tensor, known: Tensor) -> Contour:
    """The outline of an (H, W) mask, but not where the frame or an unknown pixel cuts it."""
    inside, weight = blur(torch.stack([mask & known, known]).float(), 1.0)
    smooth = torch.nn.functional.pad((inside / weight.clamp_min(1e-6))[None], [1] * 4, "replicate")
    points, normals, pixels = [], [], []
    for down, right in ((0, 1), (1, 0)):
        first = slice(mask.shape[0] - down), slice(mask.shape[1] - right)
        second = slice(down, None), slice(right, None)
        row, column = ((mask[first] != mask[second]) & known[first] & known[second]).nonzero().T
        points.append(torch.stack([column + 0.5 + right / 2, row + 0.5 + down / 2], 1))
        pixel = row * mask.shape[1] + column
        pixels.append(torch.stack([pixel, pixel + down * mask.shape[1] + right], 1))
        outward = torch.where(mask[row, column], 1.0, -1.0)[:, None] * smooth.new_tensor(
            [right, down]
        )
        # Beside a part one pixel wide the blurred slope is flat, and the side itself decides.
        slope = 0.02 * outward
        for y, x in ((row + 1, column + 1), (row + 1 + down, column + 1 + right)):
            across, along = (
                smooth[0, y, x - 1] - smooth[0, y, x + 1],
                smooth[0, y - 1, x] - smooth[0, y + 1, x],
            )
            slope = slope + torch.stack([across, along], 1)
        normals.append(affine.unit(slope))
    kept = _thinned(torch.arange(sum(map(len, points)), device=mask.device))
    positions, directions, indices = (torch.cat(each)[kept] for each in (points, normals, pixels))
    return Contour(positions.float(), directions.float(), indices, mask)


def outline_pulls(
    mesh: PackedMeshes, camera: Camera, target: Contour, known: Tensor, reach: float
) -> tuple[Tensor, Pulls]:
    """The mesh's face index, and pulls that fade for pairs over `reach` times the size apart."""
    index, outline = trace_outline(mesh, camera)
    kept = _thinned((known.take(outline.inner) & known.take(outline.outer)).nonzero()[:, 0])
    if not len(kept) or not len(target.points):
        return index, Pulls(kept[:0], mesh.verts[:0], mesh.verts[:0, 0], mesh.verts[:0, 0])
    ends, along, normals = outline.ends[kept], outline.along[kept], outline.normals[kept].float()
    places = mesh.verts[ends[:, 0]].lerp(mesh.verts[ends[:, 1]], along[:, None])
    pixels = camera.project(places[None])[0].float()
    size = (pixels.amax(0) - pixels.amin(0)).max().clamp_min(1)
    first, second = (
        torch.cat([(points - pixels[0]) / size, _FACING * facing], 1)
        for points, facing in ((pixels, normals), target[:2])
    )
    apart = torch.cdist(first, second)
    ours, theirs = (torch.arange(count, device=apart.device) for count in apart.shape)
    ours, theirs = (
        torch.cat([ours, apart.min(0).indices]),
        torch.cat([apart.min(1).indices, theirs]),
    )
    weights = (1 + (apart[ours, theirs] / reach).square()).pow(-2) / len(ours)

    # The plane through the camera and a line in the image, along the mean of the two tangents.
    facing = affine.unit(normals[ours] + target.normals[theirs])
    offsets = -(facing * target.points[theirs]).sum(1, keepdim=True)
    matrix = camera.matrix()[0, [0, 1, 3 if camera.orthographic else 2]]
    planes = torch.cat([facing, offsets], 1).double() @ matrix
    planes = planes / planes[:, :3].norm(dim=1, keepdim=True).clamp_min(1e-30)
    distances = -(planes[:, :3] * places[ours]).sum(1) - planes[:, 3]
    # Where both outlines pass between the same two pixels, the mask holds no better position.
    crossings = torch.cat([torch.stack([outline.inner, outline.outer], 1)[kept], target.pixels])
    distances = distances * ((index[0] >= 0) != target.mask).take(crossings).any(1)
    shares = torch.stack([1 - along, along])[:, ours]
    return index, Pulls(
        ends[ours].T.flatten(),
        planes[:, :3].repeat(2, 1),
        distances.repeat(2),
        (shares * weights).flatten(),
    )


def _thinned(rows: Tensor) -> Tensor:
    """Evenly spread by the golden ratio, since a stride would keep only one side of each part."""
    if len(rows) <= _MOST_POINTS:
        return rows
    places = torch.arange(_MOST_POINTS, dtype=torch.float64, device=rows.device) * 0.6180339887 % 1
    return rows[(places * len(rows)).long()]
