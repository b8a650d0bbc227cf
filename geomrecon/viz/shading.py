"""Shaded pictures of meshes and voxels."""

from itertools import chain

import torch
from PIL import Image
from torch import Tensor

from geomrecon._checks import MAX_IMAGE_SIDE, check_type
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera, Pose
from geomrecon.geometry.meshes import pack
from geomrecon.ops import Raster, rasterize, voxels_to_meshes
from geomrecon.viz.images import Colors, ImageLike, as_opacity, backdrop, from_channels, palette
from geomrecon.viz.views import auto_camera

# Toward the lights, in the camera frame and scaled by strength: a key at the upper left, a fill.
_LIGHTS = ((-0.25, -0.55, -0.4), (0.1, 0.05, -0.16))
_AMBIENT = 0.38
# Larger pictures are drawn with one sample a pixel, not four.
_MOST_SMOOTHED_PIXELS = 1 << 20


@torch.no_grad()
def draw_meshes(
    meshes: Meshes,
    camera: Camera | None = None,
    *,
    photo: ImageLike | None = None,
    colors: Colors = None,
    opacity: float = 1.0,
) -> Image.Image:
    """The whole batch as one scene, flat-shaded. Winding and textures are ignored.

    Args:
        meshes: In the world frame.
        camera: One camera, which gives the picture's size. By default, `auto_camera(meshes)`.
        photo: What `camera` saw, to draw on. White by default.
        colors: One colour or one a mesh, as names or `"#rrggbb"`.
        opacity: Below 1, the photo shows through.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> draw_meshes(ico_sphere(2)).size
        (512, 512)
    """
    packed = pack(meshes)
    opacity = as_opacity(opacity)
    if camera is None:
        if photo is not None:
            raise ValueError("drawing on a photo needs the camera that took it")
        camera = auto_camera(meshes)
    check_type("camera", camera, Camera)
    if len(camera) != 1:
        raise ValueError(f"camera must be a batch of one, such as camera[0], got {len(camera)}")
    image = backdrop(photo, camera.image_size, "the camera")
    if len(packed.faces) == 0:
        return image

    height, width = camera.image_size
    small = height * width <= _MOST_SMOOTHED_PIXELS and 2 * max(height, width) <= MAX_IMAGE_SIDE
    samples = 2 if small else 1
    camera = camera.to(meshes.device).resize((samples * height, samples * width))
    # One mesh with a NaN would blank the whole scene, so its bad faces are left out.
    faces = packed.global_faces()
    finite = packed.verts.isfinite().all(1)
    if not finite.all():
        faces = faces * finite[faces].all(1, keepdim=True)
    raster = rasterize(Meshes([packed.verts.nan_to_num(0, 0, 0)], [faces]), camera)

    tints = raster.depth.new_tensor(palette(colors, len(meshes)))
    tints = tints.repeat_interleave(packed.face_offsets.diff(), dim=0).T
    index, brightness = raster.face_index[0].clamp_min(0), _brightness(raster, camera)
    shaded = (tint.contiguous().take(index).mul_(brightness) for tint in tints)
    layer = from_channels(chain(shaded, [raster.mask[0] * (255.0 * opacity)])).reduce(samples)
    image.paste(layer, mask=layer)
    return image


def draw_voxels(
    voxels: Tensor,
    pose: Pose | None = None,
    camera: Camera | None = None,
    *,
    threshold: float = 0.5,
    photo: ImageLike | None = None,
    colors: Colors = None,
    opacity: float = 1.0,
) -> Image.Image:
    """The cells above `threshold` as cubes. The other options are those of `draw_meshes`.

    Args:
        voxels: (B, D, H, W), drawn as one scene.
        pose: Where each grid stands. By default, in the cube [-0.5, 0.5]³.

    Example:
        >>> draw_voxels(torch.rand(1, 8, 8, 8), threshold=0.9).size
        (512, 512)
    """
    meshes = voxels_to_meshes(voxels, threshold)
    if pose is not None:
        check_type("pose", pose, Pose)
        meshes = pose.detach().transform_meshes(meshes)
    return draw_meshes(meshes, camera, photo=photo, colors=colors, opacity=opacity)


def _brightness(raster: Raster, camera: Camera) -> Tensor:
    """(H, W). Steps in depth get a dark line, or parallel faces would merge into one."""
    normals, depth = raster.normals[0], raster.depth[0]
    key, fill = torch.tensordot(normals.new_tensor(_LIGHTS), normals, 1).clamp_min_(0)
    lit = key.add_(fill).add_(_AMBIENT)
    pixel_size = (torch.ones(()) if camera.orthographic else depth) / float(camera.K[0, 0, 0].abs())
    # A slope, however steep, has no second difference. The far side of a step has a negative one.
    padded = torch.nn.functional.pad(depth[None], (1, 1, 1, 1), mode="replicate")[0]
    bend = (4 * depth).sub_(padded[1:-1, 2:]).sub_(padded[1:-1, :-2])
    bend.sub_(padded[2:, 1:-1]).sub_(padded[:-2, 1:-1])
    return lit.addcmul_(lit, bend.gt_(pixel_size.mul_(8)), value=-0.55)
