"""Voxel grids as binvox, npy or npz."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from geomrecon._checks import check_grid_sides, check_tensor
from geomrecon._files import PathLike, write_atomically
from geomrecon._kernels.cpu import Array, array
from geomrecon.io.arrays import as_float_tensor, check_key, read_array, write_npy
from geomrecon.io.errors import reading, suffix_of

VOXEL_SUFFIXES = (".binvox", ".npy")

_LONGEST_RUN = 255


def load_voxels(path: PathLike, *, key: str | None = None) -> Tensor:
    """Read a .binvox, .npy or .npz grid.

    A binvox file's axes are put in our order. Its `translate` and `scale` are not applied: the
    grid fills the voxel cube. An array must already be indexed [z, y, x].

    Args:
        path: An array has shape (D, H, W) or (B, D, H, W). It may also have a channel axis, as
            (B, 1, D, H, W), (B, D, H, W, 1) or (N, N, N, 1).
        key: The array to read from an .npz file that has several.

    Returns:
        (B, D, H, W) in float32, or float64 if the file is. B is 1 unless the file has a batch.

    Example:
        >>> import tempfile, torch
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_voxels(f"{directory}/block.binvox", torch.ones(1, 2, 3, 4))
        ...     load_voxels(f"{directory}/block.binvox").shape
        torch.Size([1, 2, 3, 4])
    """
    suffix = suffix_of(path, (*VOXEL_SUFFIXES, ".npz"))
    check_key(path, key)
    with reading(path) as file:
        grid = _decode_binvox(file.read_bytes()) if suffix == ".binvox" else read_array(file, key)
        grid = _remove_channel_axis(grid)
        if grid.ndim not in (3, 4):
            raise ValueError(f"its shape must be (D, H, W) or (B, D, H, W), but is {grid.shape}")
        if grid.dtype.kind == "f" and not np.isfinite(grid).all():
            raise ValueError("it holds a NaN or an infinity")
        return as_float_tensor(grid[None] if grid.ndim == 3 else grid)


def save_voxels(
    path: PathLike,
    voxels: Tensor,
    *,
    threshold: float = 0.5,
    centre: Sequence[float] = (0.0, 0.0, 0.0),
    side: float = 1.0,
) -> None:
    """Write (B, D, H, W) voxels, indexed [z, y, x].

    Args:
        path: .npy keeps the values and their type. .binvox holds one grid of zeros and ones.
        voxels: Of any real type, on any device.
        threshold: For binvox, a cell is occupied if its value is above this.
        centre: For binvox, the x, y and z at which other programs should centre the grid's cube.
        side: For binvox, the length of that cube's side.

    Example:
        >>> import tempfile, torch
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_voxels(f"{directory}/row.binvox", torch.tensor([[[[0.2, 0.7]]]]))
        ...     load_voxels(f"{directory}/row.binvox")
        tensor([[[[0., 1.]]]])
    """
    suffix = suffix_of(path, VOXEL_SUFFIXES)
    check_tensor("voxels", voxels, ("B" if suffix == ".npy" else 1, "D", "H", "W"))
    values = array(voxels.float() if voxels.dtype == torch.bfloat16 else voxels)
    if not np.isfinite(values).all():
        raise ValueError(f"cannot write {path}: voxels hold a NaN or an infinity")
    if len(centre) != 3 or not all(map(math.isfinite, centre)) or not 0 < side < math.inf:
        raise ValueError(f"centre must be 3 numbers and side positive, got {centre} and {side}")
    if suffix == ".npy":
        write_npy(path, voxels)
    else:
        check_grid_sides("voxels", voxels.shape[1:])
        write_atomically(path, _encode_binvox(values[0] > threshold, centre, side))


def _remove_channel_axis(grid: Array) -> Array:
    if grid.ndim == 5 and grid.shape[1] == 1:
        return grid[:, 0]
    is_cube = grid.ndim == 4 and grid.shape[0] == grid.shape[1] == grid.shape[2] > 2
    return grid[..., 0] if (is_cube or grid.ndim == 5) and grid.shape[-1] == 1 else grid


def _decode_binvox(data: bytes) -> Array:
    """Pairs of a value and a count, with y running fastest, then z, then x."""
    end = re.search(rb"\ndata\r?\n", data)
    sides = re.search(rb"\ndim +(\d+) +(\d+) +(\d+)", data[: end.start()]) if end else None
    if not (data.startswith(b"#binvox") and end and sides):
        raise ValueError("its header must have the lines #binvox, dim and data")
    shape = [int(side) for side in sides.groups()]
    runs = np.frombuffer(data, np.uint8, offset=end.end())
    counts = runs[1::2]
    claimed, held = math.prod(shape), int(counts.sum(dtype=np.int64))
    if claimed != held:
        raise ValueError(f"its header claims {claimed} cells, but it holds {held}")
    check_grid_sides("it", shape)  # A small file can hold a vast grid.
    return np.repeat(runs[: 2 * len(counts) : 2] != 0, counts).reshape(shape).transpose(1, 2, 0)


def _encode_binvox(grid: Array, centre: Sequence[float], side: float) -> bytes:
    grid = grid.transpose(2, 0, 1)
    cells = grid.ravel()
    begins = np.ones(len(cells), bool)
    np.not_equal(cells[1:], cells[:-1], out=begins[1:])
    begins[::_LONGEST_RUN] = True
    starts = np.flatnonzero(begins)
    runs = np.stack([cells[starts], np.diff(starts, append=len(cells))], 1).astype(np.uint8)
    header = b"#binvox 1\ndim %d %d %d\ntranslate %.17g %.17g %.17g\nscale %.17g\ndata\n"
    return header % (*grid.shape, *(value - side / 2 for value in centre), side) + runs.tobytes()
