"""What a model predicts for one image, and what that is scored against."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from geomrecon._checks import check_same_device, check_tensor, check_type
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Pose


@dataclass(frozen=True, kw_only=True)
class Objects:
    """The N detections, or the N true objects, of one image. Give what the protocol needs.

    Attributes:
        boxes: (N, 4), xyxy in pixels.
        scores: (N,) confidences, for detections.
        labels: (N,) integer classes.
        masks: (N, H, W) over the whole image; a pixel is inside above 0.5.
        voxels: (N, D, H, W), in each object's own frame.
        pose: N poses.
        meshes: N meshes, already posed in the world.
        distances: (N,) depths midway between each mesh's nearest and farthest points, as estimated.

    Example:
        >>> import torch
        >>> len(Objects(boxes=torch.tensor([[0.0, 0.0, 4.0, 3.0]]), labels=torch.tensor([2])))
        1
    """

    boxes: Tensor
    scores: Tensor | None = None
    labels: Tensor | None = None
    masks: Tensor | None = None
    voxels: Tensor | None = None
    pose: Pose | None = None
    meshes: Meshes | None = None
    distances: Tensor | None = None

    def __post_init__(self) -> None:
        check_tensor("boxes", self.boxes, ("N", 4))
        shapes = {"scores": "", "labels": "", "distances": "", "masks": "HW", "voxels": "DHW"}
        for name, value in vars(self).items():
            if value is None or name == "boxes":
                continue
            if name in shapes:
                kind: Any = "integer" if name == "labels" else "any"
                check_tensor(name, value, (len(self), *shapes[name]), kind)
                continue
            check_type(name, value, Pose if name == "pose" else Meshes)
            if len(value) != len(self):
                raise ValueError(f"{name} must have one item a box, {len(self)}, got {len(value)}")
        if len(self):
            check_same_device(**vars(self))

    def __len__(self) -> int:
        return len(self.boxes)
