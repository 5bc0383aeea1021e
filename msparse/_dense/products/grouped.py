"""Grouped products of ordinary tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, first_true
from msparse._base.devices import CPU, Device
from msparse._core.autograd.graph import record
from msparse._core.autograd.views import deliver
from msparse._core.backends import device_of, require_device, to_host, working_on
from msparse._core.construction import as_input, device_of_parts
from msparse._core.handles import Dense, DenseLike, Operand, Tensor, wrap
from msparse._core.operands import as_dense, is_python_data
from msparse._core.scoping import scoped
from msparse._dense.pointwise.promotion import as_tensors
from msparse._dense.products import grouped_arrays as products
from msparse._dense.products.blas import as_list
from msparse._dense.products.single import matmul

__all__ = ["bmm", "grouped_mm", "segment_mm"]


@scoped
def grouped_mm(list_of_a: Sequence[DenseLike], list_of_b: Sequence[DenseLike]) -> list[Tensor]:
    """`[a @ b for a, b in zip(list_of_a, list_of_b)]` for float matrices, in one launch.

    Each pair has shapes (M, K) and (K, N) of its own.

    Examples:
        >>> import msparse as ms
        >>> lefts, rights = [ms.ones(1, 2), ms.ones(2, 3)], [ms.ones(2, 2), ms.ones(3, 1)]
        >>> [product.tolist() for product in ms.grouped_mm(lefts, rights)]
        [[[2.0, 2.0]], [[3.0], [3.0]]]
    """
    lefts, rights = as_list(list_of_a, "list_of_a"), as_list(list_of_b, "list_of_b")
    if len(lefts) != len(rights):
        raise ValueError(f"list_of_a has {len(lefts)} matrices, but list_of_b has {len(rights)}")
    if not lefts:
        return []
    device = device_of_parts(*lefts, *rights)
    by_dtype: dict[DType, list[int]] = {}
    for index, (left, right) in enumerate(zip(lefts, rights, strict=True)):
        if not (isinstance(left, Dense) and isinstance(right, Dense)):
            named = (f"list_of_a[{index}]", left), (f"list_of_b[{index}]", right)
            left, right = lefts[index], rights[index] = as_tensors(named, device)
        by_dtype.setdefault(_pair_dtype(left._array, right._array, index, device), []).append(index)

    results: list[Any] = [None] * len(lefts)
    for dtype, chosen in by_dtype.items():
        _require_floats(dtype)
        sides = [lefts[at]._array for at in chosen], [rights[at]._array for at in chosen]
        with working_on(device):
            for index, product in zip(chosen, products.pairwise(*sides, dtype), strict=True):
                results[index] = _recorded(product, lefts[index], rights[index])
    return results


def _pair_dtype(left: Array, right: Array, index: int, device: Device) -> DType:
    if not device_of(left) is device_of(right) is device:
        require_device(left, device, f"list_of_a[{index}]")
        require_device(right, device, f"list_of_b[{index}]")
    if not left.ndim == right.ndim == 2 or left.shape[1] != len(right):
        raise ValueError(f"pair {index}: cannot multiply matrices {left.shape} and {right.shape}")
    return left.dtype if left.dtype is right.dtype else dtypes.promote(left.dtype, right.dtype)


@scoped
def bmm(input: Operand, mat2: DenseLike, *, out: Tensor | None = None) -> Tensor:
    """The products of two batches of matrices, of shapes (B, M, K) and (B, K, N)."""
    left, right, dtype = _operands({"input": input, "mat2": mat2})
    if not left.ndim == right.ndim == 3 or left.shape[::2] != right.shape[:2]:
        raise ValueError(
            f"bmm takes shapes (B, M, K) and (B, K, N), not {left.shape}, {right.shape}"
        )
    if dtype.kind != "f":
        return matmul(left, right, out=out)
    result = wrap(products.batched(left._array, right._array, dtype))
    edges = (left, products.left_gradient, right), (right, products.right_gradient, left)
    return deliver(record(result, *edges), out)


@scoped
def segment_mm(x: DenseLike, offsets: DenseLike, weights: DenseLike) -> Tensor:
    """Rows `offsets[g]:offsets[g + 1]` of `x`, times `weights[g]`, for each segment `g`.

    Args:
        x: Dense floats of shape (N, K).
        offsets: G + 1 integers that rise from 0 to N. They are read on the host, wherever they lie.
        weights: Dense floats of shape (G, K, M).

    Returns:
        A Tensor of shape (N, M).

    Examples:
        >>> import msparse as ms
        >>> x, weights = ms.tensor([[1.0], [2.0], [3.0]]), ms.tensor([[[10.0]], [[100.0]]])
        >>> ms.segment_mm(x, [0, 2, 3], weights).tolist()
        [[10.0], [20.0], [300.0]]
    """
    rows, matrices, dtype = _operands({"x": x, "weights": weights})
    if (rows.ndim, matrices.ndim) != (2, 3) or rows.shape[1] != matrices.shape[1]:
        found = f"{rows.shape} and {matrices.shape}"
        raise ValueError(f"x must have shape (N, K) and weights (G, K, M), not {found}")
    _require_floats(dtype)
    bounds = checked_offsets(offsets, len(matrices), len(rows))
    with working_on(rows.device):
        result = wrap(products.segmented(rows._array, bounds, matrices._array, dtype))
    return record(
        result,
        (rows, products.rows_gradient, bounds, matrices),
        (matrices, products.weights_gradient, bounds, rows),
    )


def _operands(named: dict[str, object]) -> tuple[Tensor, Tensor, DType]:
    """Two tensors on one device, and their common dtype."""
    left, right = as_tensors([*named.items()], device_of_parts(*named.values()))
    return left, right, dtypes.promote(left.dtype, right.dtype)


def _require_floats(dtype: DType) -> None:
    if dtype.kind != "f":
        raise TypeError(f"grouped products need float16, float32 or float64, not {dtype}")


def _recorded(product: Array, left: Tensor, right: Tensor) -> Tensor:
    result = wrap(product)
    if left._history or right._history:
        record(
            result, (left, products.left_gradients, right), (right, products.right_gradients, left)
        )
    return result


def host_offsets(offsets: DenseLike) -> Array:
    given = as_dense(offsets, "offsets", CPU) if is_python_data(offsets) else as_input(offsets)
    bounds = to_host(given._array)
    if bounds.dtype.kind not in "iu":
        raise TypeError(f"offsets must hold integers, not {bounds.dtype}")
    return bounds


def checked_offsets(offsets: DenseLike, segments: int, rows: int) -> Array:
    bounds = host_offsets(offsets)
    if bounds.shape != (segments + 1,):
        raise ValueError(
            f"{segments} weights need {segments + 1} offsets, not shape {bounds.shape}"
        )
    if (bounds[0], bounds[-1]) != (0, rows):
        raise ValueError(f"offsets must run from 0 to {rows}, not from {bounds[0]} to {bounds[-1]}")
    if (position := first_true(bounds[1:] < bounds[:-1])) is not None:
        position += 1
        raise ValueError(f"offsets[{position}] is {bounds[position]}, less than the one before it")
    return bounds.astype(np.int64)
