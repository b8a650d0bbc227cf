"""Pictures that need no GPU or display, as Pillow images, and an interactive 3D view."""

from geomrecon.viz.images import save_image
from geomrecon.viz.interactive import Viewer
from geomrecon.viz.layout import before_after, grid
from geomrecon.viz.maps import draw_normals, draw_silhouettes
from geomrecon.viz.shading import draw_meshes, draw_voxels
from geomrecon.viz.views import auto_camera

__all__ = [
    "Viewer",
    "auto_camera",
    "before_after",
    "draw_meshes",
    "draw_normals",
    "draw_silhouettes",
    "draw_voxels",
    "grid",
    "save_image",
]
