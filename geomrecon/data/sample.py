"""The one type that every dataset gives, and its batches."""

from dataclasses import dataclass

from torch import Tensor

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera, Pose


@dataclass
class Sample:
    """One image and its N objects. The world is the camera frame.

    In an object's own frame y is up, its front faces +z, and its bounding box is the cube
    [−0.5, 0.5]³, so `pose.scale` is its width, height and depth.

    Attributes:
        image: (3, H, W) float32 RGB, from 0 to 1.
        camera: A batch of one.
        boxes: (N, 4) xyxy around `masks`.
        labels: (N,) int64 indices into the dataset's `classes`.
        masks: (N, H, W) booleans, hidden parts included.
        meshes: N meshes, each in its object's frame.
        pose: N poses.
        voxels: (N, R, R, R) booleans in the objects' frames, unless they were skipped.
        visible_masks: (N, H, W) booleans, where known.
        depth: (H, W) z of the nearest surface, where known.
        normal_map: (3, H, W), where known.
        name: Tells the record from the others of its dataset.
        unpadded_size: The (H, W) of the photo within `image`, if that has been padded.

    Example:
        >>> from geomrecon.data import Rooms
        >>> sample = Rooms(1)[0]
        >>> in_camera_frame = sample.pose.transform_meshes(sample.meshes)
    """

    image: Tensor
    camera: Camera
    boxes: Tensor
    labels: Tensor
    masks: Tensor
    meshes: Meshes
    pose: Pose
    voxels: Tensor | None = None
    visible_masks: Tensor | None = None
    depth: Tensor | None = None
    normal_map: Tensor | None = None
    name: str = ""
    unpadded_size: tuple[int, int] | None = None
