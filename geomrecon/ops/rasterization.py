"""What a camera sees of meshes: faces, depth and flat normals."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon._checks import check_type, common_batch
from geomrecon._kernels.raster import find_faces
from geomrecon._kernels.registry import refuse_tangents
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera, affine
from geomrecon.geometry.meshes import pack


class Raster(NamedTuple):
    """The images that `rasterize` gives.

    Attributes:
        face_index: (B, H, W) rows of `meshes.faces_packed()`, −1 where no face is seen.
        mask: (B, H, W) booleans: where a face is seen.
        depth: (B, H, W) z in the camera frame, 0 where no face is seen.
        normals: (B, 3, H, W) unit face normals in the camera frame, turned toward the camera
            whatever the winding; zero where no face is seen.
        face_pixels: (F,) how many pixels show each packed face. If one mesh is broadcast over
            several cameras, this is the sum over them.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> camera = Camera.from_fov(40, (9, 9)).look_at(eye=(0, 0, 4))
        >>> rasterize(ico_sphere(3), camera).depth[0, 4, 4].round()
        tensor(3.)
    """

    face_index: Tensor
    mask: Tensor
    depth: Tensor
    normals: Tensor
    face_pixels: Tensor


torch.serialization.add_safe_globals([Raster])


def rasterize(meshes: Meshes, camera: Camera) -> Raster:
    """Find the nearest face in front of the camera at each pixel centre.

    Depth and normals are differentiable in the vertices and the camera; which face a pixel shows
    is not. Both sides of a face are drawn, and one that crosses the camera plane is clipped.

    Args:
        meshes: In the world frame.
        camera: Gives the image size.

    Example:
        >>> verts = torch.tensor([[-9.0, -9, 2], [9, -9, 2], [0, 9, 2]])
        >>> wall = Meshes([verts], [torch.tensor([[0, 1, 2]])])
        >>> raster = rasterize(wall, Camera.from_fov(60, (4, 6)))
        >>> raster.depth[0, 0, 0], raster.normals[0, 2, 0, 0], raster.face_pixels
        (tensor(2.), tensor(-1.), tensor([24]))
    """
    packed = pack(meshes)
    check_type("camera", camera, Camera)
    batch = common_batch(meshes=meshes, camera=camera)
    matrices = view_matrices(camera, batch)
    refuse_tangents("rasterize", packed.verts, *matrices)
    face_index, depth, normals, face_pixels = find_faces(
        *packed, *matrices, *camera.image_size, camera.orthographic, True
    )
    return Raster(face_index, face_index >= 0, depth, normals, face_pixels)


def view_matrices(camera: Camera, batch: int) -> tuple[Tensor, Tensor]:
    """World to image and world to camera, as the rasterizer's kernel takes them."""
    camera = camera.to(torch.float64)
    return (
        affine.expand_batch(camera.matrix(), batch),
        affine.expand_batch(camera.extrinsics(), batch),
    )
