"""Weighted sums of a table's rows, and their two adjoints.

Output v is Σ_k weights[v, k] · table[rows[v, k]]. The gradient of each kernel is the other two.
"""

from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.registry import bodies, kernel


@kernel
def blend_rows(table: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
    """From (T, C) and (V, K) to (V, C)."""
    _check(rows, len(table), weights.shape == rows.shape and table.ndim == 2)
    return bodies("blend", table).blend(table, weights, rows)


@kernel
def scatter_rows(values: Tensor, weights: Tensor, rows: Tensor, count: int) -> Tensor:
    """From (V, C) and (V, K) to (count, C)."""
    _check(rows, count, weights.shape == rows.shape and values.shape[:-1] == rows.shape[:1])
    return bodies("blend", values).scatter(values, weights, rows, count)


@kernel
def dot_rows(table: Tensor, values: Tensor, rows: Tensor) -> Tensor:
    """From (T, C) and (V, C) to (V, K)."""
    _check(rows, len(table), table.ndim == 2 and values.shape == (len(rows), table.shape[1]))
    return bodies("blend", table).dot(table, values, rows)


def _check(rows: Tensor, count: int, shapes_fit: bool) -> None:
    if rows.ndim != 2 or not shapes_fit:
        raise ValueError(f"the other arguments do not fit rows {rows.shape}")
    if rows.numel() and not 0 <= rows.min() <= rows.max() < count:
        raise ValueError(f"rows must index a table of {count}")


@torch.library.register_fake(blend_rows)
def _blend_output(table: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
    return table.new_empty(rows.shape[0], table.shape[1])


@torch.library.register_fake(scatter_rows)
def _scatter_output(values: Tensor, weights: Tensor, rows: Tensor, count: int) -> Tensor:
    return values.new_empty(count, values.shape[1])


@torch.library.register_fake(dot_rows)
def _dot_output(table: Tensor, values: Tensor, rows: Tensor) -> Tensor:
    return table.new_empty(rows.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _differentiate_blend(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    table, weights, rows = ctx.saved_tensors
    to_weights = dot_rows(table, upstream, rows) if ctx.needs_input_grad[1] else None
    return scatter_rows(upstream, weights, rows, table.shape[0]), to_weights, None


def _differentiate_scatter(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    values, weights, rows = ctx.saved_tensors
    return blend_rows(upstream, weights, rows), dot_rows(upstream, values, rows), None, None


def _differentiate_dot(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    table, values, rows = ctx.saved_tensors
    return (
        scatter_rows(values, upstream, rows, table.shape[0]),
        blend_rows(table, upstream, rows),
        None,
    )


torch.library.register_autograd(blend_rows, _differentiate_blend, setup_context=_remember)
torch.library.register_autograd(scatter_rows, _differentiate_scatter, setup_context=_remember)
torch.library.register_autograd(dot_rows, _differentiate_dot, setup_context=_remember)
