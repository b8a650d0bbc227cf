"""Pictures of what is already flat: normal maps and silhouettes."""

import torch
from PIL import Image, ImageChops, ImageFilter
from torch import Tensor

from geomrecon._checks import as_float, check_tensor
from geomrecon.geometry import affine, convert_normals
from geomrecon.viz.images import Colors, ImageLike, as_opacity, backdrop, from_channels, palette


def draw_normals(normal_map: Tensor) -> Image.Image:
    """A normal map in the usual colours: red faces right, green up and blue the camera.

    Args:
        normal_map: (1, 3, H, W) or (3, H, W), in the camera frame. Where it is zero or not
            finite, the picture is white.

    Example:
        >>> wall = torch.tensor([0.0, 0.0, -1.0]).view(1, 3, 1, 1)
        >>> draw_normals(wall).getpixel((0, 0))
        (128, 128, 255)
    """
    normal_map = as_float("normal_map", _batched(normal_map, 4), (1, 3, "H", "W")).detach()
    normals = affine.unit(convert_normals(normal_map, "opencv", "opengl")[0], 0)
    known = normals.isfinite().all(0) & normals.any(0)
    return from_channels(torch.where(known, 127.5 * (normals + 1), 255))


def draw_silhouettes(
    masks: Tensor, *, photo: ImageLike | None = None, colors: Colors = None, opacity: float = 0.5
) -> Image.Image:
    """Silhouettes in one picture, each tinted in its colour and outlined where it passes 0.5.

    Args:
        masks: (B, H, W) or (H, W): booleans, or values from 0 to 1.
        photo: What to draw on, of the same size. White by default.
        colors: One colour or one a mask, as names or `"#rrggbb"`.
        opacity: Of the tint. At 0 only the outlines are drawn.

    Example:
        >>> draw_silhouettes(torch.ones(1, 48, 64), colors="red", opacity=1).getpixel((9, 9))
        (255, 0, 0)
    """
    masks = _batched(masks, 3)
    check_tensor("masks", masks, ("B", "H", "W"))
    opacity = as_opacity(opacity)
    image = backdrop(photo, masks.shape[1:], "masks")
    values = masks.detach().float().nan_to_num(0).clamp(0, 1).split(1) if len(masks) else ()
    layers = list(zip(values, palette(colors, len(masks)), strict=True))
    for mask, color in layers:
        image.paste(color, mask=from_channels(mask * (255 * opacity)))
    for mask, color in layers:
        solid = from_channels((mask > 0.5) * 255.0)
        blurred = solid.filter(ImageFilter.BoxBlur(1 + max(image.size) // 500))
        rim = ImageChops.subtract(solid, blurred).point(lambda level: 255 if level else 0)
        image.paste(color, mask=rim)
    return image


def _batched(tensor: Tensor, ndim: int) -> Tensor:
    return tensor[None] if isinstance(tensor, Tensor) and tensor.ndim == ndim - 1 else tensor
