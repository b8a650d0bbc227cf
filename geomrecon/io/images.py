"""Image decoding with Pillow, and photos rotated by their EXIF orientation."""

import io
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from geomrecon._files import PathLike
from geomrecon._kernels.cpu import Array
from geomrecon.io.errors import reading

# Some of Pillow's other formats start outside programs.
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type

# `ImageOps.exif_transpose` also rewrites the other tags, and fails where those are corrupt.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(path: PathLike) -> Tensor:
    """Read a PNG, JPEG, WebP, TIFF, BMP, GIF or PPM photo, rotated by its EXIF orientation.

    Returns:
        (1, 3, H, W) float32 RGB from 0 to 1. Transparent parts are laid over white.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     Image.new("RGB", (4, 2), "red").save(f"{directory}/red.png")
        ...     load_image(f"{directory}/red.png")[0, :, 0, 0]
        tensor([1., 0., 0.])
    """
    with reading(path) as file:
        bands = _read_bands(file)
    levels = np.stack(bands if len(bands) > 1 else bands * 3)
    channels = torch.from_numpy(levels).float().div_(np.iinfo(levels.dtype).max)
    if len(channels) == 4:
        channels = 1 + (channels[:3] - 1) * channels[3]
    return channels[None]


def _read_bands(path: Path) -> list[Array]:
    image = apply_orientation(decode_image(read_image_bytes(path), FORMATS))
    if "RGB" not in image.mode:
        return [np.asarray(image)]
    bands = (np.frombuffer(image.tobytes("raw", band), np.uint8) for band in image.mode)
    return [band.reshape(image.height, image.width) for band in bands]


def read_image_bytes(path: Path) -> bytes:
    data = path.read_bytes()
    # Pillow would take a DNG for a TIFF, and give its thumbnail.
    if path.suffix.lower() == ".dng" or data[4:8] == b"ftyp":
        raise ValueError("the file is HEIC, AVIF, DNG or a video; convert it to JPEG")
    return data


def read_exif_tags(image: Image.Image) -> dict[int, Any]:
    """The image's tags and its camera's, as far as they can be read."""
    tags: dict[int, Any] = {ExifTags.Base.Orientation: None}
    with suppress(SyntaxError, ValueError, struct.error):  # Pillow's errors for corrupt EXIF
        exif = image.getexif()
        tags[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation)
        tags = exif.get_ifd(ExifTags.IFD.Exif) | tags
        tags = dict(exif) | tags
    return tags


def apply_orientation(image: Image.Image) -> Image.Image:
    """Rotated by its EXIF orientation, in RGB, RGBA, or grey of 8 or 16 bits."""
    if (orientation := read_exif_tags(image)[ExifTags.Base.Orientation]) in _TRANSPOSITIONS:
        image = image.transpose(_TRANSPOSITIONS[orientation])
    if image.mode == "F":
        raise ValueError("the image has floating-point pixels; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips these at 255.
        return Image.fromarray(np.asarray(image).clip(0, 65535).astype(np.uint16))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def decode_image(data: bytes, formats: tuple[str, ...]) -> Image.Image:
    load_pixels(image := open_image(data, formats), data)
    return image


def open_image(data: bytes, formats: tuple[str, ...]) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except Image.UnidentifiedImageError:
        raise ValueError(f"it is damaged, or is not {' or '.join(formats)}") from None
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from None


def load_pixels(image: Image.Image, data: bytes) -> None:
    image.load()
    # Where a PNG's rows end before its header says, Pillow leaves the rest black.
    last_row = image.crop((0, image.height - 1, *image.size))
    if image.format == "PNG" and not any(last_row.tobytes()):
        _check_png_rows(data)


def _check_png_rows(data: bytes) -> None:
    width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
    needed = height * (1 + (width * bits * _PNG_CHANNELS[colour_type] + 7) // 8)
    at, parts = 8, []
    while at + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IDAT":
            parts.append(data[at + 8 : at + 8 + size])
        at += size + 12
    if len(zlib.decompressobj().decompress(b"".join(parts), needed)) < needed:
        raise ValueError(f"its header claims {height} rows, but it holds fewer")
