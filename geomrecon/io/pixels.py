"""The samples of an image or array file at their full precision, for normal maps and masks."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from geomrecon._kernels.cpu import Array
from geomrecon.io.arrays import ARRAY_SUFFIXES, check_decompressed_size, read_array
from geomrecon.io.images import (
    FORMATS,
    load_pixels,
    open_image,
    read_exif_tags,
    read_image_bytes,
)

# By EXIF orientation: whether to transpose the stored image, then the signs of its x and y axes.
ORIENTATIONS = {
    1: (False, 1, 1),
    2: (False, -1, 1),
    3: (False, -1, -1),
    4: (False, 1, -1),
    5: (True, 1, 1),
    6: (True, -1, 1),
    7: (True, -1, -1),
    8: (True, 1, -1),
}
_UNSUPPORTED_FORMATS = {
    ".exr": "OpenEXR",
    ".pfm": "PFM",
    ".mat": "MATLAB",
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".pt", ".pth", ".pkl", ".pickle"), "pickle, which can run code when loaded"),
}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_SAMPLE_FORMAT = slice(24, 26)  # bit depth and colour type
_PNG_16_BIT_COLOUR = (b"\x10\x02", b"\x10\x06")


class Pixels(NamedTuple):
    values: Array
    is_image: bool = False  # If so, `values` is (H, W) or (H, W, C); else it has any shape.
    is_lossy: bool = False
    orientation: int = 1  # Already applied to `values` and `palette_indices`.
    palette_indices: Array | None = None


def read_pixels(path: Path, key: str | None = None) -> Pixels:
    """An .npy or .npz file is identified by its suffix, and an image by its content."""
    suffix = path.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        return Pixels(read_array(path, key))
    if suffix in _UNSUPPORTED_FORMATS:
        raise ValueError(
            f"the format is not supported ({_UNSUPPORTED_FORMATS[suffix]}); "
            "save the array with numpy.save, or as a PNG or TIFF image"
        )
    data = read_image_bytes(path)
    if data.startswith(_TIFF_SIGNATURES):
        return _decode_tiff(data)
    image = open_image(data, FORMATS)
    load_pixels(image, data)
    pixels = _get_pixels(image)
    if image.format == "PNG" and data[_PNG_SAMPLE_FORMAT] in _PNG_16_BIT_COLOUR:
        # Pillow keeps each sample's high byte. With a byte-swapped raw mode, it keeps the low one.
        low = open_image(data, ("PNG",))
        low.tile = [tile._replace(args=f"{image.mode};16L") for tile in low.tile]  # type: ignore[attr-defined]
        pixels = pixels._replace(values=np.asarray(image).astype(np.uint16) << 8 | np.asarray(low))
    is_lossy = image.format in ("JPEG", "MPO") or (image.format == "WEBP" and b"VP8 " in data)
    orientation = read_exif_tags(image)[ExifTags.Base.Orientation]
    return _apply_orientation(pixels._replace(is_lossy=is_lossy), orientation)


def _get_pixels(image: Image.Image) -> Pixels:
    indices = np.asarray(image) if image.mode == "P" else None
    if image.mode not in ("F", "I") and not image.mode.startswith("I;16"):
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    return Pixels(np.asarray(image), is_image=True, palette_indices=indices)


def _decode_tiff(data: bytes) -> Pixels:
    """Pillow reduces 16-bit colour to 8 bits, and cannot read floating-point colour."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        if not file.pages:
            raise ValueError("the TIFF file is truncated, or has no image")
        series, page = file.series[0], file.pages.first
        orientation = page.tags.valueof("Orientation", 1)
        is_image = series.axes in ("YX", "YXS", "SYX")
        if is_image and series.dtype.itemsize == 1:
            image = open_image(data, ("TIFF",))
            image.load()  # This applies a TIFF's orientation.
            return _get_pixels(image)._replace(
                is_lossy=page.compression == tifffile.COMPRESSION.JPEG,
                orientation=orientation if orientation in ORIENTATIONS else 1,
            )
        if page.photometric not in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.MINISBLACK):
            raise ValueError(f"the image must be RGB or greyscale, got {page.photometric!r}")
        check_decompressed_size(series.nbytes)
        values = series.asarray()
    if not is_image:
        return Pixels(values)
    values = np.moveaxis(values, 0, -1) if series.axes == "SYX" else values
    return _apply_orientation(Pixels(values, is_image=True), orientation)


def _apply_orientation(pixels: Pixels, orientation: Any) -> Pixels:
    if orientation not in ORIENTATIONS:
        return pixels
    transpose, x_sign, y_sign = ORIENTATIONS[orientation]

    def orient_array(values: Array) -> Array:
        return (values.swapaxes(0, 1) if transpose else values)[::y_sign, ::x_sign]

    indices = pixels.palette_indices
    return pixels._replace(
        values=orient_array(pixels.values),
        orientation=orientation,
        palette_indices=None if indices is None else orient_array(indices),
    )
