"""Stored samples to normal vectors: colours or components, and which pixels are unknown."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from geomrecon._kernels.cpu import Array, jit
from geomrecon.geometry.normal_checks import (
    classify_encoding,
    estimate_white_level,
    sample_known_vectors,
)
from geomrecon.io.arrays import as_float_tensor

ENCODINGS = {"vectors": None, "0-1": 1, "0-255": 255, "0-65535": 65535}  # to the value of white
MAX_COMPONENT = 1.1  # Bicubic resizing overshoots a little.

_MID_GREY_TOLERANCE = 1.3 / 255  # Includes the 8-bit levels 127 and 128, also in float16.
_ENCODING_HINT = f"pass encoding as one of {', '.join(map(repr, ENCODINGS))}"


def decode_normals(samples: Array, encoding: str | None, is_lossy: bool) -> Tensor:
    """(B, H, W, 3 or 4) `samples` to (B, 3, H, W) vectors, which are zero where unknown."""
    if is_lossy and encoding in (None, "0-255"):
        channels = as_float_tensor(samples.transpose(0, 3, 1, 2))
        is_opaque = (channels[:, 3:] > 0).all(1, keepdim=True)
        return _remove_compression_artifacts(channels[:, :3] / 127.5 - 1).where(is_opaque, 0)
    is_colour = samples.dtype == np.uint8 or (
        samples.dtype == np.uint16 and samples[..., :3].max(initial=0) > 255
    )
    if is_colour and encoding in (None, f"0-{np.iinfo(samples.dtype).max}"):
        colours = np.require(samples, requirements=["C", "W"])
        return as_float_tensor(_decode_integer_colours(colours, np.iinfo(samples.dtype).max))
    return _decode_numbers(samples, encoding)


@jit
def _decode_integer_colours(colours: Array, white: int) -> Array:
    """(B, H, W, 3 or 4) to (B, 3, H, W)."""
    batch, height, width, channels = colours.shape
    normals, step = np.zeros((batch, 3, height, width), np.float32), np.float32(2 / white)
    for item, row in np.ndindex(batch, height):
        for column in range(width):
            pixel = colours[item, row, column]
            low, high = min(pixel[0], pixel[1], pixel[2]), max(pixel[0], pixel[1], pixel[2])
            # Zero falls between two levels, which are 257 apart in a map widened from 8 bits.
            is_grey = low == high and abs(2 * np.int64(low) - white) == white // 255
            is_grey |= low >= white // 2 and high <= white // 2 + 1
            # No unit vector is black or white.
            if not (is_grey or high == 0 or low == white or (channels == 4 and pixel[3] == 0)):
                for axis in range(3):
                    normals[item, axis, row, column] = pixel[axis] * step - np.float32(1)
    return normals


def _decode_numbers(samples: Array, encoding: str | None) -> Tensor:
    values = as_float_tensor(np.require(samples[..., :3].transpose(0, 3, 1, 2), requirements="W"))
    if not values.numel():
        return values
    unknown = values.amax(1, keepdim=True).isnan()
    if samples.shape[3] == 4:
        unknown |= torch.from_numpy(~(samples[:, None, :, :, 3] > 0))
    values = values.masked_fill(unknown, 0)
    minimum, maximum = map(float, values.aminmax())
    magnitude = max(-minimum, maximum)
    if magnitude == torch.inf:
        raise ValueError("the array holds an infinity; mark unknown pixels with NaN")
    white = ENCODINGS[encoding] if encoding else _infer_white_level(values)
    if white is not None:
        if minimum < -0.25 * white or maximum > 1.5 * white:
            raise ValueError(
                f"colours must run from 0 to {white}, but run from {minimum:g} to {maximum:g}"
            )
        values = (values * (2 / white) - 1).clamp_(-1, 1)
        return values.masked_fill_(unknown | _find_background(values, 0.01), 0)
    if encoding:
        return values
    if magnitude > MAX_COMPONENT:
        raise ValueError(
            f"the values run from {minimum:g} to {maximum:g}, which are neither components from "
            f"-1 to 1 nor the colours of unit vectors; {_ENCODING_HINT}"
        )
    # A program that decoded an image itself has left its background as (±1, ±1, ±1) or ±1/255.
    is_neutral = (values.diff(dim=1) == 0).all(1, keepdim=True)
    return values.masked_fill_(is_neutral & _find_background(values, 0), 0)


def _infer_white_level(values: Tensor) -> int | None:
    """None if `values` are vectors."""
    vectors = torch.cat([sample_known_vectors(image)[0] for image in values])
    if not len(vectors):
        return None
    white = estimate_white_level(vectors)
    encoding = classify_encoding(vectors, white)
    if encoding == "ambiguous" and white == 1:
        raise ValueError(
            f"the values may be vector components or colours from 0 to 1; {_ENCODING_HINT}"
        )
    return None if encoding == "vectors" else white


def _find_background(vectors: Tensor, tolerance: float) -> Tensor:
    """(B, 1, H, W): mid-grey, or within `tolerance` of black or white."""
    low, high = vectors.amin(1, keepdim=True), vectors.amax(1, keepdim=True)
    is_grey = (low >= -_MID_GREY_TOLERANCE) & (high <= _MID_GREY_TOLERANCE)
    return is_grey | (high <= tolerance - 1) | (low >= 1 - tolerance)


def _remove_compression_artifacts(normals: Tensor) -> Tensor:
    """Lossy codecs add noise to the background, and mix its colour into the adjacent normals."""
    # The distance of each pixel from a black, mid-grey and white background.
    distances = [_compute_lengths(normals - level) for level in (-1, 0, 1)]
    distance = max(distances, key=lambda values: int((values < 0.1).sum()))
    if not (distance < 0.1).any():
        return normals
    # Unit vectors are at least √3 - 1 from each background. An edge is halfway up the local step.
    is_interior = max_pool2d(-distance, 3, stride=1, padding=1) < -0.55
    is_edge = (distance > 0.55) & (distance > 0.45 * max_pool2d(distance, 3, stride=1, padding=1))
    return normals.where(is_interior | is_edge, 0)


def _compute_lengths(vectors: Tensor) -> Tensor:
    return vectors.square().sum(1, keepdim=True).sqrt()
