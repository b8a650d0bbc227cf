"""The rasterizer, with depth and normals, against PyTorch3D's."""

from functools import partial

import torch
from pytorch3d.renderer import MeshRasterizer, RasterizationSettings
from pytorch3d.structures import Meshes

from geomrecon import Camera, rasterize
from tests.benchmarks.harness import compare, data_folder
from tests.shapes import bumpy_sphere, load_chair


def ours(meshes, camera):
    raster = rasterize(meshes, camera)
    return raster.depth, raster.normals


def theirs(meshes, rasterizer):
    fragments = rasterizer(meshes)
    index = fragments.pix_to_face[..., 0]
    normals = meshes.faces_normals_packed()[index] * (index >= 0)[..., None]
    return fragments.zbuf[..., 0].clamp_min(0), normals.movedim(3, 1)


def with_backward(render, verts, faces, view):
    verts = verts.detach().requires_grad_()
    depth, normals = render(Meshes([verts], [faces]), view)
    torch.autograd.grad(depth.sum() + normals[:, 0].square().sum(), verts)
    return depth, normals


def agree(found, expected):
    same_depth = (found[0] - expected[0]).abs() < 1e-3
    same_normal = (found[1].abs() - expected[1].abs()).amax(1) < 1e-3
    assert (same_depth & same_normal).float().mean() > 0.999


def against_pytorch3d(name, verts, faces, camera, backward=False):
    settings = RasterizationSettings(camera.image_size, perspective_correct=not camera.orthographic)
    rasterizer = MeshRasterizer(camera.to_pytorch3d(), settings)
    sides = [(ours, camera), (theirs, rasterizer)]
    if backward:
        calls = [partial(with_backward, render, verts, faces, view) for render, view in sides]
    else:
        calls = [partial(render, Meshes([verts], [faces]), view) for render, view in sides]
    work = f"rasterize {name} at {camera.image_size[0]}²" + ", and backward" * backward
    compare(work, calls[0], {"PyTorch3D": calls[1]}, agree)


if __name__ == "__main__":
    torch.manual_seed(0)
    if data_folder():
        chair = load_chair(data_folder())
        for backward in (False, True):
            against_pytorch3d(
                "the chair", chair["verts"], chair["faces"], chair["camera"], backward
            )
    for level, pixels in ((0, 16), (0, 1024), (5, 128)):
        verts, faces = bumpy_sphere(level, 0.001, torch.float32, distance=3)
        against_pytorch3d(
            f"{len(faces):,} faces", verts, faces, Camera.from_fov(40, (pixels, pixels))
        )
