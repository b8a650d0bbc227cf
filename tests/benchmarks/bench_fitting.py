"""Soft silhouettes against PyTorch3D's soft rasterizer."""

import math
from functools import partial

import torch
from pytorch3d.renderer import BlendParams, MeshRasterizer, RasterizationSettings
from pytorch3d.renderer.blending import sigmoid_alpha_blend
from pytorch3d.structures import Meshes
from torch.nn.functional import max_pool2d

from geomrecon import Camera, soft_silhouette
from tests.benchmarks.harness import compare, data_folder
from tests.shapes import bumpy_sphere, load_chair


def by_pytorch3d(camera):
    """As its tutorials set it up, with 50 faces a pixel and a blur of about one pixel."""
    blend = BlendParams(sigma=(2 / camera.image_size[0]) ** 2)
    radius, perspective = math.log(1 / 1e-4 - 1) * blend.sigma, not camera.orthographic
    settings = RasterizationSettings(camera.image_size, radius, 50, perspective_correct=perspective)
    rasterizer = MeshRasterizer(camera.to_pytorch3d(), settings)

    def render(meshes):
        fragments = rasterizer(meshes)
        colours = torch.ones(()).expand(*fragments.zbuf.shape, 3)
        return sigmoid_alpha_blend(colours, fragments, blend)[..., 3]

    return render


def with_backward(render, verts, faces):
    verts = verts.detach().requires_grad_()
    image = render(Meshes([verts], [faces]))
    torch.autograd.grad(image.square().sum(), verts)
    return image.detach()


def agree(found, expected):
    # PyTorch3D's outline grows by a pixel or more, so it must hold ours and be little wider.
    ours, theirs = found > 0.5, expected > 0.5
    assert (
        not (ours & ~theirs).any() and not (theirs & ~max_pool2d(ours * 1.0, 7, 1, 3).bool()).any()
    )


def silhouette(name, verts, faces, camera):
    compare(
        f"`soft_silhouette` of {name} at {camera.image_size[0]}², and backward",
        partial(with_backward, partial(soft_silhouette, camera=camera), verts, faces),
        {"PyTorch3D": partial(with_backward, by_pytorch3d(camera), verts, faces)},
        agree,
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    if data_folder():
        chair = load_chair(data_folder())
        silhouette("the chair", chair["verts"], chair["faces"], chair["camera"])
    for level, pixels in ((0, 16), (0, 128)):
        verts, faces = bumpy_sphere(level, 0.001, torch.float32, distance=3.5)
        silhouette(f"{len(faces)} faces", verts, faces, Camera.from_fov(40, (pixels, pixels)))
