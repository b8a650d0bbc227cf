"""Differentiable silhouettes of meshes."""

import math
from numbers import Real

import torch
from torch import Tensor

from geomrecon._checks import MAX_IMAGE_SIDE, check_type, common_batch
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera
from geomrecon.geometry.affine import constant
from geomrecon.geometry.meshes import expand_meshes, pack, vertex_taint
from geomrecon.ops.blurring import blur
from geomrecon.ops.outlines import trace_outline

MAX_SIGMA = 64


def soft_silhouette(meshes: Meshes, camera: Camera, sigma: float = 1.0) -> Tensor:
    """Each mesh's silhouette, with its outline placed between pixel centres and then blurred.

    Gradients reach the camera and the vertices of the outline's edges. The result does not depend
    on how the surface is cut into faces, and tends to `rasterize(...).mask` as `sigma` shrinks.

    Args:
        meshes: In the world frame.
        camera: Gives the image size.
        sigma: The blur's standard deviation in pixels: above 0, and at most 64.

    Returns:
        (B, H, W) from 0 to 1, in the vertices' type.

    Example:
        >>> verts = torch.tensor([[0.0, -9, 2], [0, 9, 2], [-9, 0, 2]])
        >>> left_half = Meshes([verts], [torch.tensor([[0, 1, 2]])])
        >>> soft_silhouette(left_half, Camera.from_fov(60, (5, 5)))[0, 2].round(decimals=2)
        tensor([0.9700, 0.8300, 0.5000, 0.1700, 0.0300])
    """
    if torch.compiler.is_compiling():
        # Traced, the blur's gradient is zero, Inductor emits invalid C++ for the outline's, and the
        # shapes depend on the data. As a decorator, `disable` would import the compiler eagerly.
        return torch.compiler.disable(_render_silhouette)(meshes, camera, sigma)
    return _render_silhouette(meshes, camera, sigma)


def _render_silhouette(meshes: Meshes, camera: Camera, sigma: float) -> Tensor:
    check_type("meshes", meshes, Meshes)
    check_type("camera", camera, Camera)
    check_type("sigma", sigma, Real)
    if not 0 < sigma <= MAX_SIGMA:
        raise ValueError(f"sigma must be above 0 and at most {MAX_SIGMA}, got {sigma}")
    batch = common_batch(meshes=meshes, camera=camera)
    verts, *_ = packed = pack(expand_meshes(meshes, batch))
    # What lies just outside the frame blurs into it.
    height, width = camera.image_size
    margin = min(math.ceil(3 * sigma) + 1, (MAX_IMAGE_SIDE - max(height, width)) // 2)
    frame = constant([[-margin, -margin, width + margin, height + margin]], camera.device)
    wider = camera.to(torch.float64).crop(frame, (height + 2 * margin, width + 2 * margin))
    index, outline = trace_outline(packed, wider)

    # A ramp across each edge, at most a pixel wide, gives the first part of the variance. A pixel
    # is ramped along its row and along its column, with weights that add up to one.
    ramp = min(1.0, sigma * math.sqrt(12))
    short = outline.reach < 0.5  # Midway, only one of the two pixels may carry the gradient.
    lost = (0.5 - outline.reach / ramp).clamp_min(0) * short
    gained = (0.5 - (1 - outline.reach) / ramp).clamp_min(0) * ~short
    changes = (torch.stack([-lost, gained]) * outline.facing.square()).flatten().to(verts.dtype)
    cover = (index >= 0).to(verts.dtype).flatten()
    cover = cover.index_add(0, torch.cat([outline.inner, outline.outer]), changes).view_as(index)
    soft = blur(cover, math.sqrt(max(sigma**2 - 1 / 12, 0)))
    soft = soft[:, margin : margin + height, margin : margin + width].clamp(0, 1)

    # Zero for each item, but NaN where an input is not finite. It passes such a gradient on too.
    taint = vertex_taint(packed) + camera.matrix().sum((1, 2)).to(verts.dtype) * 0
    return soft * (1 + taint[:, None, None])
