"""`spread_to_pixels` and `sum_over_faces` in PyTorch."""

import torch
from torch import Tensor


def spread(
    values: Tensor, face_index: Tensor, masks: Tensor | None, known: Tensor | None, images: Tensor
) -> None:
    table = torch.cat([values, values.new_zeros(1, 3)])
    images.copy_(table[_rows(face_index, masks, known, len(values))].movedim(3, 1))


def total(
    images: Tensor, face_index: Tensor, masks: Tensor | None, known: Tensor | None, num_faces: int
) -> tuple[Tensor, Tensor]:
    rows = _rows(face_index, masks, known, num_faces).flatten()
    # Leaving the rest out is far quicker than many threads adding to one spare row.
    pixels = (rows < num_faces).nonzero()[:, 0]
    vectors = images.movedim(1, 3).expand(*face_index.shape, 3).reshape(-1, 3)[pixels].double()
    sums = vectors.new_zeros(num_faces, 3).index_add_(0, rows[pixels], vectors)
    return sums, torch.bincount(rows[pixels], minlength=num_faces)


def _rows(face_index: Tensor, masks: Tensor | None, known: Tensor | None, num_faces: int) -> Tensor:
    """Each pixel's face, or `num_faces` where it takes no part."""
    part = (face_index >= 0) & (face_index < num_faces)
    if masks is not None:
        part &= masks
    if known is not None:
        part &= known.any(1)
    return torch.where(part, face_index, num_faces)
