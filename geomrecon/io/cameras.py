"""Cameras as JSON, with the arguments of `Camera` for keys."""

import json
from typing import Any

import torch
from torch import Tensor

from geomrecon._checks import check_type
from geomrecon._files import PathLike, write_atomically
from geomrecon.geometry import Camera
from geomrecon.geometry.camera import MAX_FLOAT32_COORDINATE
from geomrecon.io.errors import check_dtype, reading

FORMAT_VERSION = 1

_KEYS = ("format_version", "K", "image_size", "world_to_camera", "orthographic")


def load_camera(path: PathLike, *, dtype: torch.dtype | None = None) -> Camera:
    """Read a camera from JSON.

    The keys are `K` and `image_size` ([H, W]), and optionally `world_to_camera`, `orthographic`
    and `format_version`. Each matrix is a list of rows; a list of matrices gives a batch.
    The matrices are checked as in `Camera`. By default the camera is float32, or float64 if it is
    over 10,000 units from the origin, as a georeferenced camera is.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_camera(f"{folder}/camera.json", Camera.from_fov(90, (48, 64)))
        ...     load_camera(f"{folder}/camera.json").image_size
        (48, 64)
    """
    if dtype is not None:
        check_dtype(dtype)
    with reading(path) as file:
        try:
            fields = json.loads(file.read_bytes())
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON ({error})") from None
        camera = camera_from_fields(fields, dtype or torch.float64)
    if dtype is not None:
        return camera
    # An orthographic camera may hold its position in the principal point instead.
    position = camera.K[:, :2, 2] / camera.K.diagonal(dim1=1, dim2=2)[:, :2]
    coordinates = torch.cat([position, camera.extrinsics()[:, :3, 3]], 1)
    is_far = (coordinates.abs() > MAX_FLOAT32_COORDINATE).any()
    return camera if is_far else camera.to(torch.float32)


def save_camera(path: PathLike, camera: Camera) -> None:
    """Write a camera, or a batch of them, as JSON that `load_camera` reads back exactly.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_camera(f"{folder}/camera.json", Camera.from_fov(90, (48, 64)))
        ...     list(json.loads(pathlib.Path(folder, "camera.json").read_text()))
        ['format_version', 'K', 'image_size', 'world_to_camera', 'orthographic']
    """
    check_type("camera", camera, Camera)
    K, extrinsics = (
        None if matrices is None else matrices.squeeze(0).tolist()
        for matrices in (camera.K, camera.world_to_camera)
    )
    values = FORMAT_VERSION, K, list(camera.image_size), extrinsics, camera.orthographic
    fields = dict(zip(_KEYS, values, strict=True))
    try:
        camera_from_fields(fields, torch.float64)
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from None
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in fields.items())
    write_atomically(path, f"{{\n{lines}\n}}\n".encode())


def camera_from_fields(fields: Any, dtype: torch.dtype) -> Camera:
    if not isinstance(fields, dict):
        raise ValueError("it must be a JSON object with the keys K and image_size")
    version = fields.get("format_version", 1)
    # Many JSON writers give whole numbers as 1.0.
    if type(version) not in (int, float) or version % 1 != 0 or version < 1:
        raise ValueError(f"format_version must be a positive integer, got {json.dumps(version)}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format_version is {version!r}, but this geomrecon reads up to {FORMAT_VERSION}; "
            "a newer file needs a newer geomrecon"
        )
    # A misspelt key, or a lens distortion, must not pass unnoticed.
    if unknown := [key for key in fields if key not in _KEYS]:
        raise ValueError(f"it has the unknown key {unknown[0]!r}; the keys are {', '.join(_KEYS)}")
    if missing := [key for key in ("K", "image_size") if key not in fields]:
        raise ValueError(f"it lacks {' and '.join(missing)}")

    K = _matrices("K", fields["K"], 3, dtype)
    extrinsics = fields.get("world_to_camera")
    if extrinsics is not None:
        extrinsics = _matrices("world_to_camera", extrinsics, 4, dtype)
    size = fields["image_size"]
    if isinstance(size, list):
        size = [int(side) if isinstance(side, float) and side % 1 == 0 else side for side in size]
    try:
        return Camera(K, size, extrinsics, fields.get("orthographic", False))
    except TypeError as error:
        raise ValueError(str(error)) from None


def _matrices(name: str, rows: Any, side: int, dtype: torch.dtype) -> Tensor:
    expected = f"{name} must be {side} rows of {side} finite numbers, or a list of such matrices"
    try:
        matrices = torch.tensor(rows, dtype=dtype)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(expected) from None
    if matrices.ndim > 3 or matrices.shape[-2:] != (side, side) or not matrices.isfinite().all():
        raise ValueError(expected)
    return matrices.reshape(-1, side, side)
