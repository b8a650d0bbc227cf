"""Normal maps as images or arrays."""

import struct
import zlib

import numpy as np
import torch
from torch import Tensor

from geomrecon._checks import as_float, check_choice
from geomrecon._files import PathLike, write_atomically
from geomrecon._kernels.cpu import Array, array
from geomrecon.geometry.normal_checks import MIN_SAMPLE_COUNT, sample_known_vectors
from geomrecon.geometry.normal_frames import NORMAL_FRAMES, convert_normals
from geomrecon.io.arrays import check_key, write_npy
from geomrecon.io.errors import reading, suffix_of
from geomrecon.io.normal_encodings import ENCODINGS, MAX_COMPONENT, decode_normals
from geomrecon.io.pixels import ORIENTATIONS, Pixels, read_pixels

NORMAL_MAP_SUFFIXES = (".npy", ".png")


def load_normal_map(
    path: PathLike,
    *,
    frame: str | None = None,
    encoding: str | None = None,
    key: str | None = None,
) -> Tensor:
    """Read a normal map into our camera frame. Lengths are left as they are.

    Colours run from −1 at black to 1 at white. A pixel that is mid-grey, black, white, transparent
    or NaN is unknown, and loads as exactly zero. EXIF orientation rotates the pixels and the
    vectors together.

    Args:
        path: A PNG, JPEG, WebP, TIFF or BMP image, or an .npy or .npz array of shape (3, H, W) or
            (H, W, 3), with or without a batch axis. A fourth channel is alpha or a confidence.
        frame: The frame of the file's vectors, as `convert_normals` names it; by default OpenCV's.
            A map that faces away from the camera in its frame raises `ValueError`, except that an
            explicit `"opencv"` accepts any vectors.
        encoding: `"vectors"`, or the range of colours: `"0-1"`, `"0-255"` or `"0-65535"`. By
            default it is the one that gives unit lengths, and a tie raises `ValueError`.
        key: The array to read from an .npz file that has several.

    Returns:
        (B, 3, H, W) in float32, or float64 if the file is. B is 1 unless an array has 4 axes.

    Example:
        >>> import tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     Image.new("RGB", (1, 1), (128, 128, 255)).save(f"{directory}/wall.png")
        ...     load_normal_map(f"{directory}/wall.png", frame="opengl")[0, 2]
        tensor([[-1.]])
    """
    if frame is not None:
        check_choice("frame", frame, tuple(NORMAL_FRAMES))
    if encoding is not None:
        check_choice("encoding", encoding, tuple(ENCODINGS))
    check_key(path, key)
    with reading(path) as file:
        pixels = read_pixels(file, key)
        normals = decode_normals(_to_channels_last(pixels), encoding, pixels.is_lossy)
        normals = convert_normals(normals, frame or "opencv")
        if frame != "opencv":
            for image in normals:
                _check_frame(image, frame)
    return _orient_vectors(normals, pixels.orientation)


def save_normal_map(
    path: PathLike, normal_map: Tensor, *, bits: int = 16, frame: str = "opencv"
) -> None:
    """Write a (B, 3, H, W) normal map that is in our camera frame. Unknown normals stay zero.

    Args:
        path: .npy keeps the values exactly. .png holds one map, as RGB colours.
        normal_map: Components from −1 to 1, on any device.
        bits: 8 or 16 for each channel of a PNG.
        frame: The frame to write the vectors in, as `convert_normals` names it.

    Example:
        >>> import tempfile, torch
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_normal_map(f"{directory}/unknown.png", torch.zeros(1, 3, 2, 2), bits=8)
        ...     load_normal_map(f"{directory}/unknown.png").any()
        tensor(False)
    """
    check_choice("frame", frame, tuple(NORMAL_FRAMES))
    if bits not in (8, 16):
        raise ValueError(f"bits must be 8 or 16, got {bits!r}")
    suffix = suffix_of(path, NORMAL_MAP_SUFFIXES)
    normal_map = as_float("normal_map", normal_map, ("B" if suffix == ".npy" else 1, 3, "H", "W"))
    normal_map = convert_normals(normal_map.detach(), "opencv", frame)
    _check_range(normal_map)
    if suffix == ".npy":
        write_npy(path, normal_map, keep_batch=normal_map.shape[3] == 3)
    elif not normal_map.numel():
        raise ValueError(f"a PNG cannot be empty, but normal_map is {tuple(normal_map.shape)}")
    else:
        colours = normal_map[0].clamp_(-1, 1).add_(1).mul_((2**bits - 1) / 2).round_()
        pixels = array(colours.cpu()).transpose(1, 2, 0).astype(f">u{bits // 8}", order="C")
        write_atomically(path, _encode_png(pixels))


def _check_range(normals: Tensor) -> None:
    largest = float(normals.abs().max()) if normals.numel() else 0.0
    if not largest <= MAX_COMPONENT:
        raise ValueError(f"normal_map must hold components from -1 to 1, but one is ±{largest:g}")


def _to_channels_last(pixels: Pixels) -> Array:
    """(B, H, W, 3 or 4)."""
    values, shape = pixels.values, pixels.values.shape
    if pixels.is_image:
        if values.ndim == 2 or values.shape[-1] < 3:
            raise ValueError("the image is greyscale, but a normal map has three channels")
        return values[None]
    ends = list(shape[-3::2]) if values.ndim in (3, 4) else []
    channel_count = 3 if 3 in ends else 4
    if channel_count not in ends:
        raise ValueError(f"the array's shape must be (3, H, W) or (H, W, 3), but is {shape}")
    if values.ndim == 3 and ends[0] == ends[1]:
        raise ValueError(f"either end of {shape} could be the channels; save it as (1, 3, H, W)")
    values = values[None] if values.ndim == 3 else values
    values = values.transpose(0, 2, 3, 1) if ends[0] == channel_count else values
    return values if values[..., 3:].any() else values[..., :3]  # A channel of zeros is padding.


def _check_frame(normals: Tensor, frame: str | None) -> None:
    """Without the view rays, only the sign of z can be tested, on normals that are not grazing."""
    stride = max(min(normals.shape[1:]) // 128, 1)
    vectors, _ = sample_known_vectors(normals[:, ::stride, ::stride])
    if len(vectors) < (MIN_SAMPLE_COUNT if frame else 1):
        return
    z = vectors[:, 2] / vectors.norm(dim=1)
    away, toward = z.clamp(min=0).square().mean(), z.clamp(max=0).square().mean()
    # A few vectors can point away by chance. Of those, only a blue wall is evidence of a frame.
    min_away = 0.1 if len(vectors) >= MIN_SAMPLE_COUNT // 2 else 0.95
    min_ratio = 5 if len(vectors) >= 8 * MIN_SAMPLE_COUNT else 20
    if away > min_away and away > min_ratio * toward:
        z_sign = NORMAL_FRAMES[frame or "opencv"][2]
        candidates = [name for name, signs in NORMAL_FRAMES.items() if signs[2] != z_sign]
        raise ValueError(
            f"the normals face away from the camera in the frame {frame or 'opencv'!r}; the "
            f"frame of this map is likely one of {', '.join(map(repr, candidates))}. Pass it as "
            "frame, or pass frame='opencv' to load the vectors unchanged"
        )


def _orient_vectors(normals: Tensor, orientation: int) -> Tensor:
    """The vectors refer to the stored rows and columns, so they rotate with the pixels."""
    if orientation == 1:
        return normals
    transpose, x_sign, y_sign = ORIENTATIONS[orientation]
    x, y, z = normals.unbind(1)
    x, y = (y, x) if transpose else (x, y)
    return torch.stack([x * x_sign, y * y_sign, z], 1)


def _encode_png(pixels: Array) -> bytes:
    """Big-endian (H, W, 3) samples. Pillow cannot write 16-bit colour."""
    height, width, _ = pixels.shape
    rows = pixels.reshape(height, -1).view(np.uint8)
    minus_row_above, truecolour = 2, 2
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, minus_row_above, axis=1)
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 8 * pixels.itemsize, truecolour),
        b"IDAT" + zlib.compress(filtered.tobytes(), 1),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
