"""`blend_rows` and its adjoints on the CPU, each in one pass."""

import numpy as np
from torch import Tensor

from geomrecon._kernels.cpu import Array, array, jit, jit_unordered


def blend(table: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
    blended = table.new_zeros(len(rows), table.shape[1])
    _add_rows(*map(array, (table, weights, rows, blended)), True)
    return blended


def scatter(values: Tensor, weights: Tensor, rows: Tensor, count: int) -> Tensor:
    table = values.new_zeros(count, values.shape[1])
    _add_rows(*map(array, (values, weights, rows, table)), False)
    return table


def dot(table: Tensor, values: Tensor, rows: Tensor) -> Tensor:
    dots = table.new_empty(rows.shape)
    _dot(*map(array, (table, values, rows, dots)))
    return dots


@jit
def _add_rows(source: Array, weights: Array, rows: Array, target: Array, gathers: bool) -> None:
    for item in range(rows.shape[0]):
        for tap in range(rows.shape[1]):
            row, weight = rows[item, tap], weights[item, tap]
            read, written = (row, item) if gathers else (item, row)
            for channel in range(source.shape[1]):
                target[np.uint64(written), channel] += weight * source[np.uint64(read), channel]


@jit_unordered
def _dot(table: Array, values: Array, rows: Array, dots: Array) -> None:
    for item in range(rows.shape[0]):
        for tap in range(rows.shape[1]):
            row, total = np.uint64(rows[item, tap]), dots.dtype.type(0)
            for channel in range(table.shape[1]):
                total += table[row, channel] * values[item, channel]
            dots[item, tap] = total
