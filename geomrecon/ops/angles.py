"""The angle between two rotations, for the loss and the metric alike."""

import torch
from torch import Tensor
from torch.linalg import vector_norm


def rotation_angle(first: Tensor, second: Tensor) -> Tensor:
    """Radians, 0 to π, between the rotations of (..., 4) quaternions of any length but zero."""
    # An arccosine would lose half its digits near 0, and have no finite gradient there.
    first, second = (q / vector_norm(q, dim=-1, keepdim=True) for q in (first, second))
    apart, together = vector_norm(first - second, dim=-1), vector_norm(first + second, dim=-1)
    return 4 * torch.atan2(apart.minimum(together), apart.maximum(together))
