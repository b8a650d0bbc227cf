"""Reference models on Mask R-CNN, and heads that also work on a backbone of your own."""

from geomrecon._extras import needs_extra

with needs_extra("models"):
    from geomrecon.models.base import Model
    from geomrecon.models.catalogue import available, build
    from geomrecon.models.config import ModelConfig
    from geomrecon.models.encoders import ObjectEncoder, SilhouetteEncoder
    from geomrecon.models.heads import PoseEstimate, PoseHead, SilhouetteHead, VoxelHead
    from geomrecon.models.mesh_branch import MeshBranch
    from geomrecon.models.mesh_model import MeshModel
    from geomrecon.models.regions import Regions
    from geomrecon.models.roi_heads import DepthHead, NormalHead, RoIVoxelHead
    from geomrecon.models.weights import load, load_pretrained, save

__all__ = [
    "DepthHead",
    "MeshBranch",
    "MeshModel",
    "Model",
    "ModelConfig",
    "NormalHead",
    "ObjectEncoder",
    "PoseEstimate",
    "PoseHead",
    "Regions",
    "RoIVoxelHead",
    "SilhouetteEncoder",
    "SilhouetteHead",
    "VoxelHead",
    "available",
    "build",
    "load",
    "load_pretrained",
    "save",
]
