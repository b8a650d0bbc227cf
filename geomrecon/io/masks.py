"""Masks from images and arrays: their layouts, and selection by label."""

from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np
import torch
from PIL import ImageColor
from torch import Tensor

from geomrecon._files import PathLike
from geomrecon._kernels.cpu import Array
from geomrecon.io.arrays import check_key
from geomrecon.io.errors import reading
from geomrecon.io.mask_inference import (
    AmbiguousMaskError,
    get_white_level,
    infer_mask,
    pack_colours,
    threshold_alpha,
)
from geomrecon.io.pixels import Pixels, read_pixels

type Label = int | str | Iterable[int | str]

_LOSSY_TOLERANCE = 24  # in 8-bit levels
_MAX_LISTED_VALUES = 12


class _Layers(NamedTuple):
    values: Array  # (H, W) as stored, or (H, W, 3) uint8 if the channels differ
    alpha: Array | None
    labels: Array | None  # (H, W): palette indices, or `values` if it has one channel
    is_lossy: bool


def load_mask(path: PathLike, *, label: Label | None = None, key: str | None = None) -> Tensor:
    """Read a mask from an image, rotated as `load_image` rotates it, or from an array.

    Without `label`, a file must show one foreground: the higher of two values, a soft matte above
    half its range (half its peak, if that is a dim integer level), logits above 0, or the opaque
    part of a cut-out. Any other file, such as a label image or a photo, raises a `ValueError` that
    lists its values.

    Args:
        path: An image, or an .npy or .npz array of shape (H, W), with or without a channel axis
            and a batch axis of size 1.
        label: The pixels that are inside. An int is a grey level, an array's value or a palette
            index. A string is a colour, such as `"#800000"`. Several of either select their union.
            Three ints are one RGB colour if the image is RGB, or if its palette shows that colour.
            `"alpha"` selects the opaque pixels. A label that matches no pixel raises `ValueError`.
        key: The array to read from an .npz file that has several.

    Returns:
        (1, H, W) booleans.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     np.save(f"{directory}/instances.npy", [[0, 1, 2]])
        ...     load_mask(f"{directory}/instances.npy", label=2)
        tensor([[[False, False,  True]]])
    """
    labels = None if label is None else _parse_label(label)
    check_key(path, key)
    with reading(path) as file:
        layers = _split_layers(read_pixels(file, key))
        if labels is not None:
            mask = _select_labels(layers, labels)
        else:
            try:
                mask = infer_mask(layers.values, layers.alpha, layers.is_lossy)
            except AmbiguousMaskError as error:
                raise ValueError(
                    f"the mask is ambiguous: {error}. {_describe_values(layers)}. "
                    "Pass the ones that are inside as label"
                ) from None
    return torch.from_numpy(np.ascontiguousarray(mask))[None]


def _parse_label(label: Label) -> list[int | str]:
    labels = list(label) if isinstance(label, Iterable) and not isinstance(label, str) else [label]
    if not labels or not all(isinstance(item, Integral | str) for item in labels):
        raise TypeError(f"label must be 'alpha', or one or more ints or colours, got {label!r}")
    return [item if isinstance(item, str) else int(item) for item in labels]


def _split_layers(pixels: Pixels) -> _Layers:
    values = pixels.values if pixels.is_image else _to_channels_last(pixels.values)
    values = values.astype(np.uint8) if values.dtype == bool else values
    if values.dtype.kind == "f":
        values = np.nan_to_num(values.astype(np.promote_types(values.dtype, np.float32)))
    alpha = None
    if values.ndim == 3:
        if values.shape[2] in (2, 4):
            values, alpha = values[..., :-1], values[..., -1]
        first, *others = np.moveaxis(values, 2, 0)
        if all(np.array_equal(first, other) for other in others):
            values = first
        elif values.dtype != np.uint8:
            values = (values * (255 / get_white_level(values))).round().clip(0, 255)
            values = values.astype(np.uint8)
    labels = pixels.palette_indices
    if labels is None and values.ndim == 2:
        labels = values
    elif labels is not None and not values.any():  # Indices that were saved without a palette.
        values = labels
    return _Layers(values, alpha, labels, pixels.is_lossy)


def _to_channels_last(values: Array) -> Array:
    shape = values.shape
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    if values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (1, 3, 4)):
        return values
    if values.ndim == 3 and len(values) == 3:
        return values.transpose(1, 2, 0)
    raise ValueError(
        f"the array's shape must be (H, W), (H, W, 1), (H, W, 3) or (H, W, 4), but is {shape}; "
        "save one mask of a stack"
    )


def _select_labels(layers: _Layers, labels: list[int | str]) -> Array:
    numbers = [label for label in labels if isinstance(label, int)]
    names = [label for label in labels if isinstance(label, str)]
    mask = np.zeros(layers.values.shape[:2], bool)
    if len(numbers) == 3 and layers.values.ndim == 3:
        mask = _match_values(layers.values, numbers, layers.is_lossy)
    if layers.labels is not None and not mask.any():
        if layers.is_lossy:
            for number in numbers:
                mask |= _match_values(layers.labels, [number], is_lossy=True)
        else:
            mask = np.isin(layers.labels, numbers)
    for name in names:
        if name != "alpha":
            mask |= _match_values(layers.values, ImageColor.getrgb(name)[:3], layers.is_lossy)
        elif layers.alpha is None:
            raise ValueError("label is 'alpha', but the file has no alpha channel")
        else:
            mask |= threshold_alpha(layers.alpha)
    if not mask.any() and labels != ["alpha"]:
        raise ValueError(f"no pixel has the label {labels}. {_describe_values(layers)}")
    return mask


def _match_values(values: Array, expected: Iterable[int], is_lossy: bool) -> Array:
    difference = np.abs(np.atleast_3d(values) - np.array(list(expected), np.int32))
    return np.asarray(difference.max(2) <= (_LOSSY_TOLERANCE if is_lossy else 0))


def _describe_values(layers: _Layers) -> str:
    has_labels = layers.labels is not None
    values, counts = np.unique(
        pack_colours(layers.values) if layers.labels is None else layers.labels, return_counts=True
    )
    indices = np.sort(np.argsort(-counts, kind="stable")[:_MAX_LISTED_VALUES])
    listing = ", ".join(
        (f"{values[index]:.10g}" if has_labels else f"#{values[index]:06x}")
        + f" ({counts[index]:,} px)"
        for index in indices
    )
    if len(values) > len(indices):
        listing += f" and {len(values) - len(indices):,} less frequent ones"
    suffix = "" if layers.alpha is None else "; 'alpha' selects its opaque pixels"
    return f"The file's {'values' if has_labels else 'colours'} are {listing}{suffix}"
