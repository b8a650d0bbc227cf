"""Quaternion arithmetic that PyTorch3D lacks or is slow at. Quaternions are wxyz."""

import torch
from torch import Tensor

from geomrecon.geometry.affine import matmul, to_planes

# Each entry of |q|²·R, row by row, and then |q|² itself, as a sum of products of two components.
_QUADRATIC_FORMS = (
    {"ww": 1, "xx": 1, "yy": -1, "zz": -1},
    {"xy": 2, "wz": -2},
    {"xz": 2, "wy": 2},
    {"xy": 2, "wz": 2},
    {"ww": 1, "xx": -1, "yy": 1, "zz": -1},
    {"yz": 2, "wx": -2},
    {"xz": 2, "wy": -2},
    {"yz": 2, "wx": 2},
    {"ww": 1, "xx": -1, "yy": -1, "zz": 1},
    {"ww": 1, "xx": 1, "yy": 1, "zz": 1},
)
# Integers, so that every use makes a fresh copy: this module may load under inference mode.
_COEFFICIENTS = torch.tensor(
    [[form.get(a + b, 0) for a in "wxyz" for b in "wxyz"] for form in _QUADRATIC_FORMS],
    dtype=torch.int8,
    device="cpu",
)


def quaternion_to_matrix(quaternions: Tensor) -> Tensor:
    """(B, 4), of any length but zero, to (B, 3, 3), in a handful of tensor operations."""
    planes = to_planes(quaternions)
    products = (planes.unsqueeze(1) * planes).flatten(0, 1)
    coefficients = _COEFFICIENTS.to(quaternions, non_blocking=True)
    entries, squared_norm = matmul(coefficients, products).split([9, 1])
    return (entries / squared_norm).unflatten(0, (3, 3)).permute(2, 0, 1).contiguous()
