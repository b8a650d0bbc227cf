"""NumPy's .npy and .npz files, without pickles."""

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from geomrecon._files import PathLike, write_atomically
from geomrecon._kernels.cpu import Array, array

ARRAY_SUFFIXES = (".npy", ".npz")
MAX_DECOMPRESSED_BYTES = 4 << 30


def read_array(path: Path, key: str | None = None) -> Array:
    """The array of an npy file, or the array `key` of an npz file, which may omit it for one."""
    if path.suffix.lower() != ".npz":
        return read_npy(path)
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise ValueError("the file is truncated, or is not an npz archive") from None
    with archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        if key is None and len(members) == 1:
            (key,) = members
        if key is None or key not in members:
            raise ValueError(f"key must name one of the arrays {list(members)}, got {key!r}")
        check_decompressed_size(members[key].file_size)
        with archive.open(members[key]) as file:
            return _read_npy_stream(file, members[key].file_size)


def check_key(path: PathLike, key: str | None) -> None:
    if key is not None and Path(path).suffix.lower() != ".npz":
        raise ValueError(f"key={key!r} applies only to an .npz file, got {path}")


def check_decompressed_size(byte_count: int) -> None:
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise ValueError(
            f"the array has {byte_count:,} bytes, which exceeds the limit of "
            f"{MAX_DECOMPRESSED_BYTES >> 30} GiB"
        )


def read_npy(path: Path) -> Array:
    """A real array, in this machine's byte order."""
    with path.open("rb") as file:
        return _read_npy_stream(file, path.stat().st_size)


def _read_npy_stream(file: Any, byte_count: int) -> Array:
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise ValueError(f"the array must hold real numbers, but holds {dtype}")
    if min(shape, default=0) < 0:
        raise ValueError(f"its header claims the shape {shape}")
    if math.prod(shape) * dtype.itemsize > byte_count - file.tell():
        raise ValueError(f"its header claims shape {shape}, but it holds less")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)


def write_npy(path: PathLike, values: Tensor, keep_batch: bool = False) -> None:
    """A batch of one is written without its batch axis, as other programs expect."""
    values = values.float() if values.dtype == torch.bfloat16 else values
    data = io.BytesIO()  # Given a real file, NumPy misses a disk that fills on the last block.
    np.save(data, array((values if keep_batch else values.squeeze(0)).cpu()), allow_pickle=False)
    write_atomically(path, data.getvalue())


def as_float_tensor(values: Array) -> Tensor:
    """float64 stays, and all else becomes float32."""
    dtype = np.float64 if values.dtype == np.float64 else np.float32
    return torch.from_numpy(np.ascontiguousarray(values, dtype))
