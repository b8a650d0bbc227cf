"""What a mesh model should predict, in each box's `RoIFrame`."""

import torch
from torch import Tensor

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import RoIFrame
from geomrecon.geometry.bounds import compute_surface_bounds
from geomrecon.geometry.meshes import pack, pack_verts, per_row, with_verts
from geomrecon.models.regions import Regions
from geomrecon.models.roi_heads import DEEPEST_RATIO
from geomrecon.ops import SurfaceSamples, sample_surface, voxelize

# How far a target reaches past its box, whose sides are at ±1. What the image's edge cuts off
# may lie at any distance, and would outweigh the rest.
_REACH = 1.25


def depth_ranges(meshes: Meshes) -> Tensor:
    """(N, 2) near and far depths of surfaces in the camera frame, kept in front of the camera."""
    near, far = compute_surface_bounds(pack(meshes))[..., 2].unbind(1)
    return torch.stack([near.clamp(far / DEEPEST_RATIO, 0.999 * far), far], 1)


class MeshTargets:
    """The true frame of each region, and its object within that frame.

    Args:
        meshes: One for each region, in the camera frame.
        regions: The boxes.
    """

    def __init__(self, meshes: Meshes, regions: Regions) -> None:
        self.frame = RoIFrame(regions.camera, regions.boxes, depth_ranges(meshes))
        verts, offsets = pack_verts(meshes)
        near = per_row(self.frame.depth_range[:, 0], offsets, verts)
        in_front = torch.column_stack([verts[:, :2], verts[:, 2].maximum(near)])
        self.meshes = self.frame.meshes_to_roi(with_verts(meshes, in_front))

    def voxels(self, resolution: int) -> Tensor:
        return voxelize(
            with_verts(self.meshes, pack_verts(self.meshes)[0] / 2), resolution, clip=True
        )

    def samples(self, count: int) -> SurfaceSamples:
        """`count` points on each surface, less those far outside its box."""
        points, normals, faces, lengths = sample_surface(self.meshes, count)
        outside = (points[..., 0].abs() > _REACH) | (points[..., 1].abs() > _REACH)
        order = outside.argsort(dim=1, stable=True)
        return SurfaceSamples(
            points.take_along_dim(order[..., None], 1),
            normals.take_along_dim(order[..., None], 1),
            faces.take_along_dim(order, 1),
            lengths - outside.sum(1),
        )
