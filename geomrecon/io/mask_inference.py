"""Finds the foreground of a mask whose encoding is not stated, or raises if it is ambiguous."""

from functools import reduce

import numpy as np
import torch

from geomrecon._kernels.cpu import Array
from geomrecon.geometry.normal_checks import estimate_white_level

_MAX_STRAY_FRACTION = 0.05  # Less transparency than this does not make an image a cut-out.
_DARK, _BRIGHT = 0.15, 0.85  # The mid-tones lie between these fractions of white.
_MIN_RAMP_LEVEL_COUNT = 32  # A matte with more mid-tones may have plateaus near black and white.


class AmbiguousMaskError(ValueError):
    """The message is the reason."""


def infer_mask(values: Array, alpha: Array | None, is_lossy: bool) -> Array:
    """(H, W) booleans from (H, W) numbers or (H, W, 3) uint8 colours."""
    if not values.size:
        return np.zeros(values.shape[:2], bool)
    opaque = None if alpha is None else threshold_alpha(alpha)
    if opaque is None or opaque.all():
        return _infer_from_values(values, is_lossy)
    is_cut_out = opaque.mean() < 1 - _MAX_STRAY_FRACTION
    try:
        mask = opaque & _infer_from_values(
            values * (opaque[..., None] if values.ndim == 3 else opaque), is_lossy
        )
    except AmbiguousMaskError:
        if is_cut_out:
            return opaque
        raise
    if not is_cut_out:
        if mask.any():
            return mask
        raise AmbiguousMaskError("its colours show no object, and its alpha an almost full image")
    if (
        not mask.any()
        or mask.sum() > 0.9 * opaque.sum()
        or not _is_mostly_black(values[opaque & ~mask])
    ):
        return opaque
    raise AmbiguousMaskError("its alpha channel and its colours show different regions")


def threshold_alpha(alpha: Array) -> Array:
    """Relative to the maximum, since an overlay is translucent where it is inside."""
    return np.asarray(alpha > alpha.max(initial=0) / 2)


def get_white_level(values: Array) -> int:
    return estimate_white_level(torch.tensor(float(values.max(initial=0))))


def pack_colours(colours: Array) -> Array:
    """(..., 3) uint8 to 0xRRGGBB."""
    red, green, blue = np.moveaxis(colours, -1, 0).astype(np.uint32)
    return np.asarray(red << 16 | green << 8 | blue)


def _is_mostly_black(values: Array) -> bool:
    return bool(np.median(values) <= 0.05 * get_white_level(values))


def _are_float_labels(values: Array, low: float, high: float) -> bool:
    """Integers with an ignore label of -1, or small 8-bit labels that were divided by 255."""
    if low == -1:
        return bool((values % 1 == 0).all())
    if low != 0 or not 0 < high < _DARK:
        return False
    return bool(high > 0.5 / 255 and (abs(values * 255 - (values * 255).round()) < 1e-3).all())


def _infer_from_values(values: Array, is_lossy: bool) -> Array:
    values = values if values.ndim == 2 else _reduce_colours(values, is_lossy)
    low, high = float(values.min()), float(values.max())
    is_float = values.dtype.kind == "f" and not _are_float_labels(values, low, high)
    white = get_white_level(values)
    # Resampling undershoots 0 by a small fraction of the range, and logits by more.
    if is_float and (low < -0.25 * high or (low < -0.5 and high < 128)):
        return values > 0
    if is_float and white == 1:
        return values > 0.5
    at_maximum = values == values.max()
    if low == high:
        return at_maximum if high > 0 else ~at_maximum
    if (at_maximum | (values == values.min())).all():
        if low <= 0 < high or low <= white / 2 < high:
            return at_maximum
        raise AmbiguousMaskError("neither of its two values is a background")
    if high < 64 or (low < 0 and not is_float):
        raise AmbiguousMaskError("it has several labels")
    is_full_range = high > 0.75 * white
    # A foreground of 128, as in a red mask, has its edge at 64. Lossy codecs overshoot it.
    peak = float(np.median(values[values > high / 2])) if is_lossy else high
    levels = values.astype(np.float32) / (white if is_full_range else peak)
    contrast = _compute_local_contrast(levels)
    if not is_lossy and _has_label_plateaus(levels, contrast, 0.03 if is_full_range else 0):
        raise AmbiguousMaskError("it has several labels")
    if _has_mid_tone_regions(levels, contrast):
        raise AmbiguousMaskError("it has regions of mid-tones, as a label image or a photo does")
    return levels > 0.5


def _reduce_colours(colours: Array, is_lossy: bool) -> Array:
    """(H, W) brightness, if the foreground has one hue."""
    brightness = np.maximum(np.maximum(colours[..., 0], colours[..., 1]), colours[..., 2])
    foreground = brightness > brightness.max() / 2
    hues = colours[foreground] / brightness[foreground, None].astype(np.float32)
    deviation = np.abs(hues - np.median(hues, axis=0)).max(1) if len(hues) else np.zeros(1)
    # Chroma subsampling shifts the hue along an edge.
    tolerance, max_outlier_fraction = (0.3, 0.02) if is_lossy else (0.05, 0)
    if (deviation > tolerance).mean() > max_outlier_fraction:
        raise AmbiguousMaskError("it has several colours, as a label image or a photo does")
    return np.asarray(brightness)


def _get_neighbours(levels: Array) -> tuple[Array, Array, Array, Array]:
    """The pixels above, below, to the left and to the right."""
    padded = np.pad(levels, 1, mode="edge")
    return padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]


def _compute_local_contrast(levels: Array) -> Array:
    neighbourhood = (levels, *_get_neighbours(levels))
    return np.asarray(reduce(np.maximum, neighbourhood) - reduce(np.minimum, neighbourhood))


def _has_label_plateaus(levels: Array, contrast: Array, tolerance: float) -> bool:
    """Whether uniform regions have other levels than one dark one and the maximum."""
    unique_levels, counts = np.unique(levels, return_counts=True)
    if ((unique_levels > _DARK) & (unique_levels < _BRIGHT)).sum() >= _MIN_RAMP_LEVEL_COUNT:
        return False
    # A thin object inside a void border has no uniform region. A soft edge would have mid-tones,
    # and compression noise more levels.
    has_only_dark_labels = len(unique_levels) <= 6 and unique_levels[-2] <= _DARK
    if has_only_dark_labels and counts[1:-1].sum() > max(counts[-1] / 10, 8):
        return True
    flat_levels, flat_counts = np.unique(levels[contrast == 0], return_counts=True)
    plateaus = flat_levels[flat_counts > 0.2 * counts[np.searchsorted(unique_levels, flat_levels)]]
    others = plateaus[plateaus < unique_levels[-1] - tolerance]
    return len(others) > 1 or bool((others > _DARK).any())


def _has_mid_tone_regions(levels: Array, contrast: Array) -> bool:
    """In a matte, mid-tones are ramps or sharp edges between the background and the foreground."""
    above, below, left, right = _get_neighbours(levels)
    is_ramp = ((levels - above) * (below - levels) > 0) | ((levels - left) * (right - levels) > 0)
    is_mid_tone = (levels > _DARK) & (levels < _BRIGHT)
    mid_tone_fraction, outside_fraction = is_mid_tone.mean(), (levels <= 0.5).mean()
    # JPEG ringing reaches the mid-tones in isolated pixels only.
    is_interior = reduce(np.logical_and, _get_neighbours(is_mid_tone), is_mid_tone)
    region_fraction = (is_interior & ~is_ramp & (contrast < 0.25)).mean()
    negligible_fraction = 0.02 * min(outside_fraction, 1 - outside_fraction)
    lacks_background = outside_fraction > 0.05 and (levels <= _DARK).mean() < outside_fraction / 3
    return bool(
        mid_tone_fraction > 0.6
        or lacks_background
        or region_fraction > max(0.1 * mid_tone_fraction, negligible_fraction)
    )
