"""Fits meshes and poses to what an image shows, without training."""

from geomrecon.fitting.meshes import refine_meshes
from geomrecon.fitting.poses import fit_pose

__all__ = ["fit_pose", "refine_meshes"]
