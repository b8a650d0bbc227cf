"""Meshes, voxels, normal maps, masks, photos and cameras, to and from files.

A broken file raises `ValueError` naming the file and the cause. A failed save leaves the old file.
"""

from geomrecon.io.assets import Asset, find_discarded_data, load_asset, save_asset
from geomrecon.io.cameras import load_camera, save_camera
from geomrecon.io.images import load_image
from geomrecon.io.masks import load_mask
from geomrecon.io.meshes import MESH_SUFFIXES, load_mesh, save_mesh, save_scene
from geomrecon.io.normal_maps import load_normal_map, save_normal_map
from geomrecon.io.voxels import load_voxels, save_voxels

__all__ = [
    "MESH_SUFFIXES",
    "Asset",
    "find_discarded_data",
    "load_asset",
    "load_camera",
    "load_image",
    "load_mask",
    "load_mesh",
    "load_normal_map",
    "load_voxels",
    "save_asset",
    "save_camera",
    "save_mesh",
    "save_normal_map",
    "save_scene",
    "save_voxels",
]
