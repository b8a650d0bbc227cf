"""`blend_rows` and its adjoints in PyTorch."""

import torch
from torch import Tensor


def blend(table: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
    blended = table.new_zeros(len(rows), table.shape[1])
    for index, weight in zip(rows.unbind(1), weights.unbind(1), strict=True):
        blended.addcmul_(table[index], weight[:, None])
    return blended


def scatter(values: Tensor, weights: Tensor, rows: Tensor, count: int) -> Tensor:
    table = values.new_zeros(count, values.shape[1])
    for index, weight in zip(rows.unbind(1), weights.unbind(1), strict=True):
        table.index_add_(0, index, values * weight[:, None])
    return table


def dot(table: Tensor, values: Tensor, rows: Tensor) -> Tensor:
    return torch.stack([(table[index] * values).sum(1) for index in rows.unbind(1)], 1)
