"""What a model is built from. It is saved with the weights."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from geomrecon._checks import as_count, as_image_size, check_choice

_LIMITS = {
    "num_classes": 10_000,
    "pyramid_channels": 1024,
    "smallest_anchor": 512,
    "proposals": 10_000,
    "sampled_proposals": 2048,
    "box_features": 4096,
    "mask_convolutions": 8,
    "roi_channels": 512,
    "features": 2048,
    "rotation_bins": 1024,
    "roi_convolutions": 8,
    "roi_voxels": 64,
    "stages": 4,
    "graph_convolutions": 16,
    "graph_channels": 512,
    "surface_samples": 100_000,
}


@dataclass
class ModelConfig:
    """The defaults are a slim model, for images of about 256×192.

    Attributes:
        name: One of `available()`.
        num_classes: Without the background.
        class_names: One for each class, or none.
        image_size: The (H, W) that `reconstruct` scales a photo to fit within.
        backbone: `resnet18` or `resnet50`.
        pretrained_backbone: Whether it starts from ImageNet weights, which download once.
        freeze_backbone: Whether training leaves it alone.
        finest_stride: Of the feature maps: 4 or 8 pixels.
        pyramid_channels: Of the detector's feature pyramid.
        smallest_anchor: In pixels. Each coarser level doubles it.
        proposals: How many boxes of an image the detector classifies.
        sampled_proposals: How many of them it trains on.
        box_features: The width of its box head.
        mask_convolutions: The depth of its mask head.
        mask_size: The side of its masks: 14 or 28.
        min_score: Detections below this are dropped.
        roi_channels: Of the features that each object is reconstructed from.
        features: The width of each encoder's output.
        voxel_resolution: 16, 32 or 64.
        rotation_bins: How many.
        box_jitter: In training, each side of a true box moves by this share of the box's size (a
            standard deviation), as a detected one would.
        silhouette_loss: `bce` or `mse`, for the estimated silhouette.
        projection_loss: `bce` or `mse`, for the projected one.
        voxel_weight: This and the next five are those of the silhouette paper's equations 7 and 12.
        snapping: For a mesh model, as are all below: `off`, a fixed α, or `learned`. By
            default `learned` for `scene`, and `off` for the others.
        normals: What it snaps to: `predicted` ones, or those `given` with each image.
        roi_convolutions: The depth of the network that voxels, normals and vertices read from.
        roi_voxels: Cells a side, in the RoI frame.
        cubify_threshold: Cells above this probability make the first mesh.
        stages: Of refinement. With none, the first mesh is the result.
        graph_convolutions: In each stage.
        graph_channels: Their width.
        surface_samples: Points on each mesh, for its losses.
        roi_voxel_weight: This and the next three are Mesh R-CNN's.
        object_weight: In `scene`, a factor on all of the silhouette paper's losses. At 1 they
            crowd the mesh's own out of the shared encoder.

    Example:
        >>> ModelConfig("scene").snapping
        'learned'
    """

    name: str = "factored"
    num_classes: int = 6
    class_names: list[str] = field(default_factory=list)
    image_size: list[int] = field(default_factory=lambda: [192, 256])

    backbone: str = "resnet18"
    pretrained_backbone: bool = True
    freeze_backbone: bool = False
    finest_stride: int = 8

    pyramid_channels: int = 64
    smallest_anchor: int = 32
    proposals: int = 64
    sampled_proposals: int = 32
    box_features: int = 512
    mask_convolutions: int = 2
    mask_size: int = 14
    min_score: float = 0.05

    roi_channels: int = 32
    features: int = 300
    voxel_resolution: int = 32
    rotation_bins: int = 24

    box_jitter: float = 0.03
    silhouette_loss: str = "bce"
    projection_loss: str = "mse"
    voxel_weight: float = 10.0
    rotation_weight: float = 1.0
    scale_weight: float = 1.0
    translation_weight: float = 1.0
    silhouette_weight: float = 1.0
    projection_weight: float = 1.0

    snapping: Any = None
    normals: str = "predicted"
    roi_convolutions: int = 2
    roi_voxels: int = 16
    cubify_threshold: float = 0.2
    stages: int = 3
    graph_convolutions: int = 2
    graph_channels: int = 32
    surface_samples: int = 1000
    roi_voxel_weight: float = 3.0
    chamfer_weight: float = 1.0
    normal_weight: float = 0.1
    edge_weight: float = 1.0
    depth_weight: float = 1.0
    normal_map_weight: float = 1.0
    object_weight: float = 0.1

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            as_count(name, getattr(self, name), limit, least=0 if name == "stages" else 1)
        for name, choices in {
            "backbone": ("resnet18", "resnet50"),
            "finest_stride": (4, 8),
            "mask_size": (14, 28),
            "voxel_resolution": (16, 32, 64),
            "silhouette_loss": ("bce", "mse"),
            "projection_loss": ("bce", "mse"),
            "normals": ("predicted", "given"),
        }.items():
            check_choice(name, getattr(self, name), choices)
        for setting in fields(self):
            if setting.type is float and not 0 <= (value := getattr(self, setting.name)) < math.inf:
                raise ValueError(f"{setting.name} must be finite and not negative, got {value}")
        as_image_size("image_size", self.image_size)
        if self.snapping is None:
            self.snapping = "learned" if self.name == "scene" else "off"
        if self.snapping == 0:  # YAML reads a bare `off` as false, which equals 0.
            self.snapping = "off"
        fixed = type(self.snapping) in (int, float) and 0 < self.snapping < math.inf
        if not fixed and self.snapping not in ("off", "learned"):
            raise ValueError(
                f"snapping must be 'off', 'learned' or a positive number, got {self.snapping!r}"
            )
        if self.class_names and len(self.class_names) != self.num_classes:
            raise ValueError(
                f"class_names must name {self.num_classes} classes, got {len(self.class_names)}"
            )
