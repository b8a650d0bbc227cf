"""The checks on a camera's values, shared by every constructor and by `load_camera`.

Under `torch.compile`, `torch.export`, `vmap` and on meta tensors they run inside custom ops, which
hide the branch on a value. A matrix that is not finite passes, and gives NaN for its item.
"""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels.registry import kernel

# The rows of one matrix as floats, or of a batch as (B,) arrays. The same arithmetic serves both.
Rows = Any
# Whether a matrix has each kind of error, in order of precedence: bools, or (B,) boolean arrays.
Errors = dict[str, Any]

# The largest entry of |RᵀR − I|. It admits bfloat16, and matrices printed with two decimals.
ROTATION_TOLERANCE = 2e-2
# For the zeros and the 1 of the last row, by whether the matrix is learnable. That row has no
# gradient, but `gradcheck` perturbs it and weight decay shrinks its 1.
_LAST_ROW_TOLERANCES = {False: (2e-4, 2e-4), True: (2e-2, 0.2)}
# In a smaller image, a K in pixels has the same magnitude as one in NDC.
_MIN_SIDE_FOR_UNIT_CHECK = 9
# Up to this batch size, Python floats are faster than NumPy's overhead per call.
_MAX_SCALAR_BATCH_SIZE = 16


def check_camera(
    K: Tensor,
    image_size: tuple[int, int],
    world_to_camera: Tensor | None,
    orthographic: bool,
    names: tuple[str, str] = ("K", "world_to_camera"),
) -> Tensor:
    """Raise `ValueError` for matrices that the ops would misread. It synchronises with a GPU.

    Returns:
        `K`. Use it in place of the argument, or the compiler drops the check.
    """
    options = (
        max(image_size),
        orthographic,
        K.requires_grad,
        world_to_camera is not None and world_to_camera.requires_grad,
        *names,
    )
    if _is_concrete(K) and (world_to_camera is None or _is_concrete(world_to_camera)):
        _check_matrices(K, world_to_camera, *options)
        return K
    extrinsics = None if world_to_camera is None else world_to_camera.detach()
    return _depend_on(K, check_camera_values(K.detach(), extrinsics, *options))


def raise_if_any(is_invalid: Tensor, message: str, result: Tensor) -> Tensor:
    """Raise `ValueError(message)` if any of `is_invalid` is true, or else return `result`."""
    if _is_concrete(is_invalid) and is_invalid.is_cpu and not is_invalid.numpy().any():
        return result
    return _depend_on(result, check_all_false(is_invalid, message))


def _is_concrete(tensor: Tensor) -> bool:
    """Whether Python can read the values. Dispatching an op takes longer than the check itself."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and torch.func.debug_unwrap(tensor, recurse=False) is tensor
    )


def _depend_on(tensor: Tensor, one: Tensor) -> Tensor:
    # In eager mode the tensor is kept, so that a camera follows in-place updates of a parameter.
    return tensor * one if torch.compiler.is_compiling() else tensor


@kernel
def check_camera_values(
    K: Tensor,
    world_to_camera: Tensor | None,
    longer_side: int,
    orthographic: bool,
    is_K_learnable: bool,
    is_world_to_camera_learnable: bool,
    K_name: str,
    world_to_camera_name: str,
) -> Tensor:
    """The op behind `check_camera`. It returns the scalar 1."""
    options = longer_side, orthographic, is_K_learnable, is_world_to_camera_learnable
    _check_matrices(K, world_to_camera, *options, K_name, world_to_camera_name)
    return K.new_ones(())


@kernel
def check_all_false(is_invalid: Tensor, message: str) -> Tensor:
    """The op behind `raise_if_any`. It returns the scalar True."""
    if _is_readable(is_invalid) and is_invalid.any():
        raise ValueError(message)
    return is_invalid.new_ones(())


def _register_check(op: Any) -> None:
    def check_mapped(_: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, None]:
        moved = (
            argument if dim is None else argument.movedim(dim, 0)
            for argument, dim in zip(arguments, in_dims, strict=False)
        )
        return op(*moved), None

    torch.library.register_fake(op, lambda first, *_: first.new_empty(()))
    torch.library.register_vmap(op, check_mapped)


_register_check(check_camera_values)
_register_check(check_all_false)


def _is_readable(tensor: Tensor) -> bool:
    """Nothing can be read while a CUDA graph is captured. Its warm-up runs are checked."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _check_matrices(
    K: Tensor,
    world_to_camera: Tensor | None,
    longer_side: int,
    orthographic: bool,
    is_K_learnable: bool,
    is_world_to_camera_learnable: bool,
    K_name: str,
    world_to_camera_name: str,
) -> None:
    if not _is_readable(K):
        return
    _check_items(K_name, K, _find_intrinsics_errors, is_K_learnable, longer_side, orthographic)
    if world_to_camera is not None:
        is_learnable = is_world_to_camera_learnable
        _check_items(world_to_camera_name, world_to_camera, _find_extrinsics_errors, is_learnable)


def _check_items(
    name: str, matrices: Tensor, find_errors: Callable[..., Errors], *options: Any
) -> None:
    """Raise for the first finite matrix for which `find_errors(rows, *options)` has an error."""
    matrices = matrices if matrices.ndim == 3 else matrices.flatten(0, -3)  # `vmap` adds axes.
    items: Iterable[tuple[int, Rows]]
    if matrices.shape[0] <= _MAX_SCALAR_BATCH_SIZE:
        items = enumerate(matrices.tolist())
    else:
        entries = matrices.numpy(force=True).transpose(1, 2, 0).astype(np.float64, order="C")
        with np.errstate(all="ignore"):
            is_invalid = reduce(or_, find_errors(entries, *options).values())
        items = ((int(index), entries[..., index].tolist()) for index in is_invalid.nonzero()[0])
    for index, rows in items:
        errors = find_errors(rows, *options)
        if any(errors.values()) and math.isfinite(sum(map(sum, rows))):
            kind = next(kind for kind, has_error in errors.items() if has_error)
            item_name = name if len(matrices) == 1 else f"{name}[{index}]"
            raise ValueError(_describe_error(kind, item_name, np.array(rows)))


def _find_last_row_errors(rows: Rows, is_learnable: bool) -> Errors:
    zero_tolerance, one_tolerance = _LAST_ROW_TOLERANCES[is_learnable]
    *zeros, one = rows[-1]
    is_projective: Any = False
    for zero in zeros:
        is_projective |= abs(zero) > zero_tolerance
    return {"projective": is_projective, "unnormalised": abs(one - 1) > one_tolerance}


def _find_intrinsics_errors(
    rows: Rows, is_learnable: bool, longer_side: int, orthographic: bool
) -> Errors:
    errors = _find_last_row_errors(rows, is_learnable)
    (fx, skew, cx), (slant, fy, cy), _ = rows
    errors["zero focal length"] = (fx * fy == 0) | (fx * fy == skew * slant)
    if not orthographic and longer_side >= _MIN_SIDE_FOR_UNIT_CHECK:
        # In pixels, this would put the optical axis at a corner and the opposite edge 76° or more
        # away. The identity is the usual way to ask for x/z and y/z.
        errors["units"] = (
            (abs(cx) <= 1)
            & (abs(cy) <= 1)
            & (abs(fx) < longer_side / 4)
            & (abs(fy) < longer_side / 4)
            & ((fx != 1) | (fy != 1) | (cx != 0) | (cy != 0))
        )
    return errors


def _find_extrinsics_errors(rows: Rows, is_learnable: bool) -> Errors:
    errors = _find_last_row_errors(rows, is_learnable)
    # x, y and z are the columns of the rotation.
    (x0, y0, z0, _), (x1, y1, z1, _), (x2, y2, z2, _), _ = rows
    # An optimiser moves each entry on its own, so a learnable matrix does not stay orthonormal.
    if not is_learnable:
        errors["scaled"] = (
            (abs(x0 * x0 + x1 * x1 + x2 * x2 - 1) > ROTATION_TOLERANCE)
            | (abs(y0 * y0 + y1 * y1 + y2 * y2 - 1) > ROTATION_TOLERANCE)
            | (abs(z0 * z0 + z1 * z1 + z2 * z2 - 1) > ROTATION_TOLERANCE)
        )
        errors["sheared"] = (
            (abs(x0 * y0 + x1 * y1 + x2 * y2) > ROTATION_TOLERANCE)
            | (abs(y0 * z0 + y1 * z1 + y2 * z2) > ROTATION_TOLERANCE)
            | (abs(z0 * x0 + z1 * x1 + z2 * x2) > ROTATION_TOLERANCE)
        )
    determinant = x0 * (y1 * z2 - y2 * z1) + x1 * (y2 * z0 - y0 * z2) + x2 * (y0 * z1 - y1 * z0)
    errors["mirrored"], errors["singular"] = determinant < 0, determinant == 0
    return errors


def _describe_error(kind: str, name: str, matrix: Rows) -> str:
    if kind in ("projective", "unnormalised"):
        row, column = matrix[-1], matrix[:, -1]
        if kind == "projective":
            is_transposed = abs(column[:-1]).max() < abs(row[:-1]).max() / 100
            cause = "is transposed" if is_transposed else "is projective"
        else:
            cause = f"is not normalised; divide it by {row[-1]:g}" if row[-1] else "is singular"
        return (
            f"the last row of {name} must be {_format_values(np.eye(len(row))[-1])}, "
            f"got {_format_values(row)}: the matrix {cause}"
        )
    if kind == "zero focal length":
        return (
            f"{name} has a focal length of zero or is singular: its first two rows are "
            f"{_format_values(matrix[0])} and {_format_values(matrix[1])}"
        )
    if kind == "units":
        return (
            f"{name} must be in pixels, but its focal lengths "
            f"{_format_values(matrix.diagonal()[:2])} and principal point "
            f"{_format_values(matrix[:2, 2])} are in NDC or normalised units"
        )
    lengths = np.linalg.norm(matrix[:3, :3], axis=0)
    causes = {
        "scaled": f"it scales the axes by {_format_values(lengths)}; scale the scene instead",
        "sheared": "it shears: its axes are not perpendicular",
        "mirrored": "it mirrors; negate two axes to change convention (y and z from OpenGL's), "
        "and mirror a left-handed scene with a Pose",
        "singular": "it is singular",
    }
    return f"{name} must be rigid, but {causes[kind]}"


def _format_values(values: Iterable[float]) -> str:
    return f"({', '.join(f'{value + 0:g}' for value in values)})"
