"""The frame that Mesh R-CNN predicts in: the view through a box, stretched to a cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from geomrecon._checks import as_float, check_type, common_batch
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import affine
from geomrecon.geometry.batch import TensorBatch
from geomrecon.geometry.camera import Camera
from geomrecon.geometry.meshes import columns_per_row, expand_meshes, pack_verts, with_verts
from geomrecon.geometry.registration import register_batch_type
from geomrecon.geometry.winding import reverse_winding


@register_batch_type
@dataclass(init=False, eq=False)
class RoIFrame(TensorBatch):
    """The space behind each image box, between two depths, as the cube [-1, 1]³.

    x and y run from the box's left and top edges to its right and bottom ones. z runs from the
    near depth to the far one, evenly in 1/depth (in depth, for an orthographic camera), so planes
    stay planes. Angles and normals are distorted. Every map is differentiable.

    Args:
        camera: The B cameras that see the boxes.
        boxes: (B, 4) xyxy, in pixels.
        depth_range: (B, 2) near and far depths, along the camera's z.

    Raises:
        ValueError: If a box or depth range is empty, or starts at or behind a pinhole.

    Example:
        >>> camera = Camera.from_fov(90, (100, 100))
        >>> frame = RoIFrame(camera, torch.tensor([[50, 25, 75, 50]]), torch.tensor([[2.0, 6.0]]))
        >>> frame.points_to_world(torch.tensor([[[1.0, -1.0, 0.0]]]))
        tensor([[[ 1.5000, -1.5000,  3.0000]]])
    """

    _CHILD_FIELDS: ClassVar = {"camera": None, "boxes": 1, "depth_range": 1}

    camera: Camera
    boxes: Tensor
    depth_range: Tensor

    def __init__(self, camera: Camera, boxes: Tensor, depth_range: Tensor) -> None:
        boxes = _checked_boxes(camera, boxes)
        depth_range = as_float("depth_range", depth_range, ("B", 2)).to(camera.dtype)
        batch = common_batch(camera=camera, boxes=boxes, depth_range=depth_range)
        near, far = depth_range.unbind(1)
        if (wrong := (far <= near) | ((near <= 0) & (not camera.orthographic))).any():
            order = "near < far" if camera.orthographic else "0 < near < far"
            raise ValueError(f"depth_range must have {order}, got {depth_range[wrong][0].tolist()}")
        self.camera = camera._expand(batch)
        self.boxes = affine.expand_batch(boxes, batch)
        self.depth_range = affine.expand_batch(depth_range, batch)

    @classmethod
    def from_depth_extent(
        cls, camera: Camera, boxes: Tensor, centre_depth: Tensor, depth_extent: Tensor
    ) -> "RoIFrame":
        """From (B,) depths midway between near and far, and (B,) values of `depth_extent`."""
        boxes = _checked_boxes(camera, boxes)
        centre = as_float("centre_depth", centre_depth, ("B",))
        extent = as_float("depth_extent", depth_extent, ("B",))
        common_batch(camera=camera, boxes=boxes, centre_depth=centre, depth_extent=extent)
        half = extent * _height_at(camera, boxes, centre) / 2
        return cls(camera, boxes, torch.stack([centre - half, centre + half], 1))

    @classmethod
    def cat(cls, frames: Sequence["RoIFrame"]) -> "RoIFrame":
        """Join batches end to end. Their cameras must share an image size and kind."""
        for frame in frames:
            check_type("each of frames", frame, RoIFrame)
        return cls._from_fields(
            camera=Camera.cat([frame.camera._expand(len(frame)) for frame in frames]),
            boxes=torch.cat([frame.boxes for frame in frames]),
            depth_range=torch.cat([frame.depth_range for frame in frames]),
        )

    def depth_extent(self) -> Tensor:
        """(B,): far − near, over the height of the box at the depth midway between them.

        It does not change with the scene's scale, so one image can tell it. Mesh R-CNN's depth
        head predicts its logarithm.
        """
        near, far = self.depth_range.unbind(1)
        return (far - near) / _height_at(self.camera, self.boxes, (near + far) / 2)

    def matrix(self) -> Tensor:
        """(B, 4, 4) float64, from the world to the cube in homogeneous coordinates."""
        # A box of 2 × 2 pixels puts its edges at 0 and 2.
        window = self.camera.to(torch.float64).crop(self.boxes, (2, 2))
        u, v, depth, one = window.matrix().unbind(1)
        near, far = self.depth_range.double().split(1, 1)
        if window.orthographic:
            z, w = 2 * depth - (far + near) * one, one
        else:
            z, w = (far + near) * depth - 2 * far * near * one, depth
        return torch.stack([u - w, v - w, z / (far - near), w], 1)

    def points_to_roi(self, points: Tensor) -> Tensor:
        """Move (B, P, 3) points from the world to the cube."""
        return self._map_points(self.matrix(), points)

    def points_to_world(self, points: Tensor) -> Tensor:
        """Move (B, P, 3) points from the cube to the world."""
        return self._map_points(self._inverse_matrix(), points)

    def meshes_to_roi(self, meshes: Meshes) -> Meshes:
        """Move meshes from the world to the cube. Outward faces stay outward."""
        return self._map_meshes(self.matrix(), meshes)

    def meshes_to_world(self, meshes: Meshes) -> Meshes:
        """Move meshes from the cube to the world."""
        return self._map_meshes(self._inverse_matrix(), meshes)

    def _inverse_matrix(self) -> Tensor:
        return affine.invert(self.matrix())

    def _map_points(self, matrices: Tensor, points: Tensor) -> Tensor:
        points = as_float("points", points, ("B", "P", 3))
        common_batch(frame=self, points=points)
        promoted = affine.promote(points, self.dtype)
        columns = matrices.to(promoted.dtype).permute(2, 1, 0)[..., None]
        return _apply(columns, promoted).to(points.dtype)

    def _map_meshes(self, matrices: Tensor, meshes: Meshes) -> Meshes:
        check_type("meshes", meshes, Meshes)
        meshes = expand_meshes(meshes, common_batch(frame=self, meshes=meshes))
        verts, offsets = pack_verts(meshes)
        if len(verts) == 0:
            return meshes
        promoted = affine.promote(verts, self.dtype)
        moved = _apply(columns_per_row(matrices, offsets, promoted), promoted).to(verts.dtype)
        K = self.camera.K.detach()
        is_mirrored = K[:, 0, 0] * K[:, 1, 1] < K[:, 0, 1] * K[:, 1, 0]
        return reverse_winding(with_verts(meshes, moved), is_mirrored)

    def _lead(self) -> Tensor:
        return self.boxes

    def _map(self, function: Callable[[Tensor], Tensor]) -> "RoIFrame":
        return RoIFrame._from_fields(
            camera=self.camera._expand(len(self))._map(function),
            boxes=function(self.boxes),
            depth_range=function(self.depth_range),
        )


def _checked_boxes(camera: Camera, boxes: Tensor) -> Tensor:
    check_type("camera", camera, Camera)
    check_type("boxes", boxes, Tensor)
    boxes = as_float("boxes", boxes.to(camera.dtype), ("B", 4))
    if (empty := (boxes[:, 2:] <= boxes[:, :2]).any(1)).any():
        raise ValueError(f"boxes must be xyxy with some area, got {boxes[empty][0].tolist()}")
    return boxes


def _height_at(camera: Camera, boxes: Tensor, depth: Tensor) -> Tensor:
    height = (boxes[:, 3] - boxes[:, 1]) / camera.K[:, 1, 1].abs()
    return height if camera.orthographic else height * depth


def _apply(columns: Tensor, points: Tensor) -> Tensor:
    place, divisor = affine.apply_columns(columns, points).split(3)
    return affine.from_planes(place / divisor)
