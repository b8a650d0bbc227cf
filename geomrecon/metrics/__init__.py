"""What is reported: scores for each item, without gradients, and their summaries.

The accumulators load on first use, because torchmetrics takes seconds to import.
"""

from typing import TYPE_CHECKING, Any

from geomrecon._extras import import_lazily
from geomrecon.metrics.detection import factored3d_ap, pix3d_ap
from geomrecon.metrics.matching import average_precision, match_detections
from geomrecon.metrics.normals import normal_angles, normal_map_error, visible_normal_consistency
from geomrecon.metrics.objects import Objects
from geomrecon.metrics.overlap import box_iou, silhouette_iou, voxel_iou
from geomrecon.metrics.pose import rotation_error, scale_error, translation_error
from geomrecon.metrics.summary import summarize
from geomrecon.metrics.surfaces import SurfaceScores, compare_meshes, compare_points

if TYPE_CHECKING:
    from geomrecon.metrics.accumulators import (
        Factored3DAP,
        MeshScores,
        Pix3DAP,
        RotationError,
        ScaleError,
        ScoreSummary,
        SilhouetteIoU,
        TranslationError,
        VoxelIoU,
    )

__all__ = [
    "Factored3DAP",
    "MeshScores",
    "Objects",
    "Pix3DAP",
    "RotationError",
    "ScaleError",
    "ScoreSummary",
    "SilhouetteIoU",
    "SurfaceScores",
    "TranslationError",
    "VoxelIoU",
    "average_precision",
    "box_iou",
    "compare_meshes",
    "compare_points",
    "factored3d_ap",
    "match_detections",
    "normal_angles",
    "normal_map_error",
    "pix3d_ap",
    "rotation_error",
    "scale_error",
    "silhouette_iou",
    "summarize",
    "translation_error",
    "visible_normal_consistency",
    "voxel_iou",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'geomrecon.metrics' has no attribute {name!r}")
    return getattr(import_lazily("geomrecon.metrics.accumulators"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
