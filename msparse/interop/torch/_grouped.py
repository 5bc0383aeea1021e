"""Grouped products as operators. The gradients of each are grouped products again."""

from collections.abc import Sequence

import numpy as np

from msparse._base.devices import CPU
from msparse._core.handles import DenseLike, wrap
from msparse._dense.products import grouped, grouped_arrays
from msparse._exchange.torch_tensors import array_of
from msparse.interop.torch._gpu import as_pytorch, device_of_tensor
from msparse.interop.torch._library import Context, Tensor, operator, require_dense, torch
from msparse.interop.torch._operands import common_dtype, operand, result

_Gradients = Sequence[Tensor | None]


def segment_mm(x: Tensor, offsets: Tensor | DenseLike, weights: Tensor) -> Tensor:
    """Rows `offsets[g]:offsets[g + 1]` of `x`, times `weights[g]`, for each segment `g`.

    `x` is (N, K), `weights` is (G, K, M), and the G + 1 offsets rise from 0 to N. They may be a
    list, an array or a tensor, and are read on the host.
    """
    require_dense(getattr(x, "device", None), "x", x=x, weights=weights)
    if isinstance(offsets, Tensor):
        bounds = offsets.to("cpu", copy=True)
    elif isinstance(offsets, list | tuple) and torch.compiler.is_compiling():
        bounds = torch.tensor(offsets)
    else:
        bounds = torch.from_numpy(grouped.host_offsets(offsets).astype("int64"))
    return _segment_mm(x, bounds, weights)


def grouped_mm(list_of_a: Sequence[Tensor], list_of_b: Sequence[Tensor]) -> list[Tensor]:
    """`[a @ b for a, b in zip(list_of_a, list_of_b)]` for float matrices, in one launch.

    The backward pass takes two launches.
    """
    sides = {"list_of_a": list(list_of_a), "list_of_b": list(list_of_b)}
    lefts, rights = sides.values()
    if len(lefts) != len(rights):
        raise ValueError(f"list_of_a has {len(lefts)} matrices, but list_of_b has {len(rights)}")
    if not lefts:
        return []
    named = {f"{name}[{at}]": it for name, side in sides.items() for at, it in enumerate(side)}
    require_dense(getattr(lefts[0], "device", None), "list_of_a[0]", **named)
    return _grouped_mm(lefts, rights)


def _multiply_segments(x: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    dtype = common_dtype(x, weights)
    with as_pytorch(device_of_tensor(x)):
        arrays = operand(x, dtype), array_of(offsets, "offsets"), operand(weights, dtype)
        return result(grouped.segment_mm(*map(wrap, arrays))._array, dtype)


def _sum_segments(x: Tensor, offsets: Tensor, y: Tensor) -> Tensor:
    """`x[rows].T @ y[rows]` for the rows of each segment."""
    if not (x.ndim == y.ndim == 2 and len(x) == len(y)):
        raise ValueError(f"x and y must be matrices of equal height, not {x.shape} and {y.shape}")
    dtype = common_dtype(x, y)
    bounds = grouped.checked_offsets(array_of(offsets, "offsets"), len(offsets) - 1, len(x))
    with as_pytorch(device_of_tensor(x)), np.errstate(all="ignore"):
        left, right = operand(x, dtype), operand(y, dtype)
        return result(grouped_arrays.weights_gradient(right, bounds, left), dtype)


def _multiply_pairs(lefts: list[Tensor], rights: list[Tensor]) -> list[Tensor]:
    dtypes = list(map(common_dtype, lefts, rights))
    with as_pytorch(device_of_tensor(lefts[0]) if lefts else CPU):
        sides = (
            [wrap(operand(*it)) for it in zip(side, dtypes, strict=True)]
            for side in (lefts, rights)
        )
        products = zip(grouped.grouped_mm(*sides), dtypes, strict=True)
        return [result(product._array, dtype) for product, dtype in products]


def _empty(first: Tensor, second: Tensor, *shape: int) -> Tensor:
    return first.new_empty(shape, dtype=common_dtype(first, second))


_segment_mm = operator(
    "segment_mm(Tensor x, Tensor offsets, Tensor weights) -> Tensor",
    _multiply_segments,
    lambda x, _, weights: _empty(x, weights, x.shape[0], weights.shape[-1]),
)
_segment_sums = operator(
    "segment_sums(Tensor x, Tensor offsets, Tensor y) -> Tensor",
    _sum_segments,
    lambda x, offsets, y: _empty(x, y, offsets.shape[0] - 1, x.shape[1], y.shape[1]),
)
_grouped_mm = operator(
    "grouped_mm(Tensor[] lefts, Tensor[] rights) -> Tensor[]",
    _multiply_pairs,
    lambda *sides: [_empty(a, b, a.shape[0], b.shape[-1]) for a, b in zip(*sides, strict=True)],
)


def _save_segments(ctx: Context, inputs: Sequence[Tensor], output: Tensor) -> None:
    (first, offsets, second), needs = inputs, ctx.needs_input_grad
    ctx.save_for_backward(first if needs[2] else None, offsets, second if needs[0] else None)


def _segment_mm_backward(ctx: Context, gradient: Tensor) -> _Gradients:
    (x, offsets, weights), gradient = ctx.saved_tensors, gradient.to_dense()
    of_x = None if weights is None else _segment_mm(gradient, offsets, weights.mT)
    return of_x, None, None if x is None else _segment_sums(x, offsets, gradient)


def _segment_sums_backward(ctx: Context, gradient: Tensor) -> _Gradients:
    x, offsets, y = ctx.saved_tensors
    of_x = None if y is None else _segment_mm(y, offsets, gradient.mT)
    return of_x, None, None if x is None else _segment_mm(x, offsets, gradient)


def _save_pairs(ctx: Context, inputs: Sequence[list[Tensor]], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[0], *inputs[1])


def _grouped_mm_backward(ctx: Context, gradients: list[Tensor]) -> tuple[_Gradients, ...]:
    transposed, count = [each.mT for each in ctx.saved_tensors], len(gradients)
    gradients = [each.to_dense() for each in gradients]
    calls = (gradients, transposed[count:]), (transposed[:count], gradients)
    return tuple(
        _grouped_mm(*call) if any(needs) else [None] * count
        for call, needs in zip(calls, ctx.needs_input_grad, strict=True)
    )


torch.library.register_autograd(_segment_mm, _segment_mm_backward, setup_context=_save_segments)
torch.library.register_autograd(_segment_sums, _segment_sums_backward, setup_context=_save_segments)
torch.library.register_autograd(_grouped_mm, _grouped_mm_backward, setup_context=_save_pairs)
