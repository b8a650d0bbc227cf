"""Views of an asset, written as the input files of `snap` and `refine`."""

import trimesh
from PIL import Image

from geomrecon import io, rasterize

VIEW = "normals.jpg", "camera.json", "--normal-frame", "marigold"
# The eye and up vector for each generated asset in the outside data.
VIEWPOINTS = {
    "stable_fast_3d_chair": ((1, 0.8, -1.9), (0, 1, 0)),
    "triposr_chair": ((2, 1, 1), (0, 0, 1)),
}


def bend_mesh(mesh, amplitude):
    return mesh.offset_verts(amplitude * (7 * mesh.verts_packed().roll(1, 1)).sin())


def write_view(target, camera):
    """Save the normals of `target` as Marigold's images hold them, and return the raster."""
    raster = rasterize(target, camera)
    io.save_normal_map("normals.png", raster.normals, bits=8, frame="marigold")
    Image.open("normals.png").save("normals.jpg", quality=95)
    Image.fromarray(raster.mask[0].numpy()).save("mask.png")
    io.save_camera("camera.json", camera)
    return raster


def count_boundary_edges(mesh):
    merged = trimesh.Trimesh(mesh.vertices, mesh.faces)
    return len(trimesh.grouping.group_rows(merged.edges_sorted, require_count=1))
