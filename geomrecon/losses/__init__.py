"""What is minimised. Each loss is a mean over the batch unless `reduction` says otherwise."""

from geomrecon.losses.occupancy import bce_loss, mse_loss, projection_loss, soft_iou_loss
from geomrecon.losses.pose import geodesic_loss, log_scale_loss, rotation_bin_loss, translation_loss
from geomrecon.losses.surfaces import MeshLosses, chamfer_loss, edge_loss, mesh_losses, normal_loss

__all__ = [
    "MeshLosses",
    "bce_loss",
    "chamfer_loss",
    "edge_loss",
    "geodesic_loss",
    "log_scale_loss",
    "mesh_losses",
    "mse_loss",
    "normal_loss",
    "projection_loss",
    "rotation_bin_loss",
    "soft_iou_loss",
    "translation_loss",
]
