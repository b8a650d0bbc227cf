"""Photos and colours in, Pillow images out."""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageColor
from torch import Tensor

from geomrecon._checks import check_type
from geomrecon._files import PathLike, replacing

ImageLike = Image.Image | Tensor | np.ndarray[Any, Any]
Colors = str | Sequence[str] | None

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
PALETTE = ("#6fa8dc", "#f0a04b", "#5fbf8f", "#d884b5", "#e6d25a", "#9a8fe0", "#e0705f", "#8fd0d8")


def palette(colors: Colors, count: int) -> list[tuple[int, ...]]:
    """`count` RGB colours, repeating `colors` as needed."""
    names = [colors] if isinstance(colors, str) else colors or PALETTE
    for name in names:
        check_type("each of colors", name, str)
    return [ImageColor.getrgb(name)[:3] for name in islice(cycle(names), count)]


def from_channels(channels: Iterable[Tensor]) -> Image.Image:
    """An image from one, three or four (H, W) channels of values from 0 to 255."""
    bands = [Image.fromarray(c.clamp(0, 255).round_().byte().cpu().numpy()) for c in channels]
    return Image.merge(_MODES[len(bands)], bands)


def as_image(name: str, photo: ImageLike) -> Image.Image:
    """An RGB copy of a Pillow image, a (3, H, W) tensor or an (H, W, 3) array, over white."""
    if isinstance(photo, Image.Image):
        if photo.mode.startswith("I;16"):  # Pillow would clip it at 255.
            return as_image(name, np.asarray(photo) / 65535)
        if not photo.has_transparency_data:
            image = photo.convert("RGB")
            image.info.clear()  # The photo's colour profile and orientation would follow a drawing.
            return image
        white = Image.new("RGBA", photo.size, "white")
        return Image.alpha_composite(white, photo.convert("RGBA")).convert("RGB")
    if not isinstance(photo, Tensor | np.ndarray):
        raise TypeError(
            f"{name} must be a Pillow image, tensor or array, got {type(photo).__name__}"
        )
    if isinstance(photo, np.ndarray):
        channels = torch.from_numpy(np.moveaxis(np.atleast_3d(photo), -1, -3).copy())
    else:
        channels = photo.detach()[None] if photo.ndim == 2 else photo.detach()
    channels = channels[0] if channels.ndim == 4 and len(channels) == 1 else channels
    if channels.ndim != 3 or len(channels) not in (1, 3, 4):
        raise ValueError(
            f"{name} must be a (3, H, W) tensor or an (H, W, 3) array, got {tuple(photo.shape)}"
        )
    values = channels.float() * (
        255 if channels.is_floating_point() or channels.dtype == torch.bool else 1
    )
    if not ((values > -1) & (values < 256)).all():
        raise ValueError(
            f"{name} must hold floats from 0 to 1 or integers from 0 to 255, got values from "
            f"{channels.float().min():.3g} to {channels.float().max():.3g}"
        )
    image = from_channels(values)
    return as_image(name, image) if len(values) == 4 else image.convert("RGB")


def backdrop(photo: ImageLike | None, size: Sequence[int], owner: str) -> Image.Image:
    """What to draw on: the photo, which must be of `size` (H, W), or else white."""
    height, width = size
    if photo is None:
        return Image.new("RGB", (width, height), "white")
    image = as_image("photo", photo)
    if image.size != (width, height):
        raise ValueError(
            f"photo must have the (H, W) of {owner}, {(height, width)}, got {image.size[::-1]}"
        )
    return image


def as_opacity(opacity: float) -> float:
    if not 0 <= opacity <= 1:
        raise ValueError(f"opacity must be between 0 and 1, got {opacity}")
    return opacity


def save_image(path: PathLike, image: ImageLike) -> None:
    """Write an image in the format that its suffix names. A failure leaves the old file whole.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_image(f"{folder}/noise.png", torch.rand(3, 8, 8))
    """
    with replacing(path) as draft:
        (image if isinstance(image, Image.Image) else as_image("image", image)).save(draft)
