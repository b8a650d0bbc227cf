"""The focal length that a photo's EXIF tags imply."""

import math
from numbers import Real
from typing import Any

from PIL import ExifTags

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_UNIT_MILLIMETRES = {0: 25.4, 2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # 0: the tag is absent
# Full-frame equivalents outside these come from a lens without contacts, or a corrupt tag.
_PLAUSIBLE_MILLIMETRES = 5, 2000
_SENSOR_WIDTH_RANGE = 4.0, 60.0  # millimetres
_COMMON_SENSOR_WIDTHS = 13.2, 17.3, 22.4, 23.6, 27.9, 36.0, 43.8  # 1-inch to medium format
_COMPACT_SENSOR_WIDTHS = 4.5, 5.3, 5.75, 6.17, 6.4, 7.2, 7.5, 8.0, 8.8  # 1/3.2-inch to 2/3-inch
_MAX_COMPACT_FOCAL_LENGTH = 10.0  # millimetres; lenses for larger sensors are rarely shorter


class UnknownFocalLengthError(ValueError):
    """The tags record a focal length that does not apply to the stored pixels."""


def convert_focal_to_pixels(full_frame_millimetres: float, size: tuple[float, float]) -> float:
    return full_frame_millimetres / _FULL_FRAME_DIAGONAL * math.hypot(*size)


def compute_focal_pixels(tags: dict[int, Any], size: tuple[int, int]) -> float | None:
    """None if `tags` record no focal length. `size` is the stored (W, H), before EXIF rotation."""
    equivalent, focal = _get_number(tags, "FocalLengthIn35mmFilm"), _get_number(tags, "FocalLength")
    unit = _UNIT_MILLIMETRES.get(int(_get_number(tags, "FocalPlaneResolutionUnit")))
    resolution = _get_number(tags, "FocalPlaneXResolution")
    recorded = _get_number(tags, "ExifImageWidth"), _get_number(tags, "ExifImageHeight")
    minimum, maximum = _PLAUSIBLE_MILLIMETRES
    if not minimum <= equivalent <= maximum:
        if not (focal and resolution and unit):
            return None
        sensor_width = (max(recorded) or max(size)) * unit / resolution
        _check_sensor_width(sensor_width, focal, bool(tags.get(ExifTags.Base.Software)))
        if not minimum <= focal * 36 / sensor_width <= maximum:
            return None
    _check_digital_zoom(tags)
    uncropped_size = _get_uncropped_size(recorded, size) if all(recorded) else size
    if minimum <= equivalent <= maximum:
        return convert_focal_to_pixels(equivalent, uncropped_size)
    return focal / sensor_width * max(uncropped_size)


def _get_number(tags: dict[int, Any], name: str) -> float:
    """0 if the tag is absent, corrupt or not positive."""
    value = tags.get(ExifTags.Base[name])
    return float(value) if isinstance(value, Real) and 0 < float(value) < math.inf else 0.0


def _check_sensor_width(width: float, focal_length: float, has_software_tag: bool) -> None:
    """An editor that resizes a photo rewrites its size and leaves FocalPlaneXResolution."""
    # Firmware and photo importers also write the Software tag, without resizing.
    is_compact = focal_length < _MAX_COMPACT_FOCAL_LENGTH
    common_widths = _COMMON_SENSOR_WIDTHS + (_COMPACT_SENSOR_WIDTHS if is_compact else ())
    is_common = any(math.isclose(width, common, rel_tol=0.04) for common in common_widths)
    if not _SENSOR_WIDTH_RANGE[0] <= width <= _SENSOR_WIDTH_RANGE[1] or (
        has_software_tag and not is_common
    ):
        raise UnknownFocalLengthError(
            f"its EXIF implies a sensor {width:.3g} mm wide, so the photo was resized or cropped"
        )


def _check_digital_zoom(tags: dict[int, Any]) -> None:
    """Apple includes the zoom in FocalLengthIn35mmFilm. Other makers do not all include it."""
    zoom = _get_number(tags, "DigitalZoomRatio")
    if 1.02 < zoom < 100 and tags.get(ExifTags.Base.Make) != "Apple":
        raise UnknownFocalLengthError(
            f"its EXIF has a digital zoom of {zoom:.3g}, which the focal length may not include"
        )


def _get_uncropped_size(
    recorded: tuple[float, float], size: tuple[int, int]
) -> tuple[float, float]:
    """The size of the camera's whole image, in the pixels of the stored one."""
    expected_short_side = max(size) * min(recorded) / max(recorded)
    if abs(min(size) - expected_short_side) <= 1 + 0.01 * expected_short_side:
        return size
    margins = recorded[0] - size[0], recorded[1] - size[1]
    if min(margins) == 0:  # One side is whole, so the photo was cropped but not resized.
        return recorded
    raise UnknownFocalLengthError(
        f"it has {size[0]} x {size[1]} pixels but the EXIF of a {recorded[0]:g} x {recorded[1]:g} "
        "photo, so it was cropped or padded, and may have been resized"
    )
