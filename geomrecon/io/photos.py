"""A photo of any size, quickly: a reduced copy, and what its camera recorded."""

import math
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from geomrecon._files import PathLike
from geomrecon.io.errors import reading
from geomrecon.io.focal_length import UnknownFocalLengthError, compute_focal_pixels
from geomrecon.io.images import (
    FORMATS,
    apply_orientation,
    load_pixels,
    open_image,
    read_exif_tags,
    read_image_bytes,
)

_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


class Photo(NamedTuple):
    preview: Image.Image  # upright, RGB, over white
    size: tuple[int, int]  # (H, W) of the whole upright photo
    focal_pixels: float | None
    focal_error: str | None  # why the focal length in EXIF cannot be used


def load_photo(path: PathLike, longest_side: int) -> Photo:
    """`preview` has at most `longest_side` pixels a side. A JPEG is decoded only that finely."""
    with reading(path) as file:
        data = read_image_bytes(file)
        image = open_image(data, FORMATS)
        width, height = image.size
        zoom = min(longest_side / max(width, height), 1)
        reduced = math.ceil(zoom * width), math.ceil(zoom * height)
        image.draft(None, reduced)
        load_pixels(image, data)
        tags = read_exif_tags(image)
        stored_size = width, height
        if tags.get(ExifTags.Base.Orientation) in _TRANSPOSED_ORIENTATIONS:
            width, height, reduced = height, width, reduced[::-1]
        preview = apply_orientation(image)
    if preview.mode == "I;16":
        preview = Image.fromarray((np.asarray(preview) >> 8).astype(np.uint8))
    preview = _composite_over_white(preview).resize(
        reduced, Image.Resampling.BILINEAR, reducing_gap=2
    )
    try:
        return Photo(preview, (height, width), compute_focal_pixels(tags, stored_size), None)
    except UnknownFocalLengthError as error:
        return Photo(preview, (height, width), None, str(error))


def _composite_over_white(image: Image.Image) -> Image.Image:
    if image.mode == "RGB":
        return image
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image if image.mode == "RGBA" else None)
    return white
