"""Poses, cameras, rotation bins and coordinate frames."""

from geomrecon import _pytorch3d  # noqa: F401 (explains a missing build before anything needs it)
from geomrecon.geometry.camera import Camera
from geomrecon.geometry.normal_frames import convert_normals
from geomrecon.geometry.pose import Pose
from geomrecon.geometry.roi import RoIFrame
from geomrecon.geometry.rotation_bins import RotationBins

__all__ = ["Camera", "Pose", "RoIFrame", "RotationBins", "convert_normals"]
