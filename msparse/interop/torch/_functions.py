"""The nodes of PyTorch's graph. They save torch tensors, which PyTorch guards and frees."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from msparse._base.arrays import Array
from msparse._core.autograd.grad_mode import no_grad
from msparse._core.autograd.graph import history_of
from msparse._core.backends import device_of, working_on
from msparse._core.handles import Dense, wrap, wrap_sparse
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._core.scoping import scoped
from msparse._dense.products import grouped_arrays
from msparse._dense.products.grouped import segment_mm
from msparse._exchange.torch_tensors import array_of, load_torch, tensor_of
from msparse._sparse.entries import rearrangement_gradient
from msparse._sparse.products.batching import as_matrices, product_batches
from msparse._sparse.products.gradients import dense_gradient, values_gradient
from msparse._sparse.products.sddmm import sampled_product

if TYPE_CHECKING:
    import torch
else:
    torch = load_torch()

Gradients = tuple[Array | None, ...]


def _dense(tensor: Any) -> Any:
    return tensor if isinstance(tensor, Dense) else wrap(array_of(tensor, "an operand"))


def _on_arrays(rules: Callable[..., Gradients]) -> Callable[..., tuple[Any, ...]]:
    """A `backward` from `rules(ctx, gradient, *saved)`, which works on arrays as msparse's do.

    Complex gradients travel conjugated. PyTorch undoes any broadcasting and casting.
    """

    @functools.wraps(rules)
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        # PyTorch's own `once_differentiable` can drop second derivatives in silence.
        if torch.is_grad_enabled():
            raise RuntimeError("msparse's gradients are first order: create_graph=True cannot work")
        incoming = array_of(gradient.to_dense().conj(), "the gradient")
        saved = [None if each is None else _dense(each)._array for each in ctx.saved_tensors]
        with working_on(device_of(incoming)):
            arrays = scoped(rules)(ctx, wrap(incoming), *saved)
        return tuple(map(_outgoing, arrays, ctx.is_complex))

    return backward


def _outgoing(array: Array | None, is_complex: bool) -> Any:
    if array is None:
        return None
    gradient = tensor_of(array)
    return gradient.conj_physical() if is_complex else gradient.real


def _save(ctx: Any, first: Any, second: Any) -> None:
    """Keep each of two factors if the gradient of the other needs it."""
    factors = [each if isinstance(each, torch.Tensor) else None for each in (first, second)]
    ctx.is_complex = [each is not None and each.is_complex() for each in factors] + [False]
    needs_first, needs_second, _ = ctx.needs_input_grad
    ctx.save_for_backward(factors[0] if needs_second else None, factors[1] if needs_first else None)


def _canonical(pattern: Pattern) -> CSRPattern:
    return cast(CSRPattern, rearrange.compression(rearrange.coalescing(pattern).pattern).pattern)


def _as_stored(canonical_values: Array, pattern: Pattern) -> Array:
    """A value for each stored entry of `pattern`, in its order: duplicates get the same one."""
    _, order, merging = rearrange.coalescing(pattern)
    if order is None:
        return canonical_values
    return rearrangement_gradient(canonical_values, order, merging, pattern.nnz)


class SparseProduct(torch.autograd.Function):  # type: ignore[misc]
    """`values` is a torch tensor, or else an msparse Tensor, which counts as a constant."""

    @staticmethod
    def forward(ctx: Any, values: Any, x: Any, pattern: Pattern) -> Any:
        with no_grad():
            product = wrap_sparse(pattern, _dense(values)) @ _dense(x)
        _save(ctx, values, x)
        ctx.pattern, ctx.x_shape = pattern, tuple(x.shape)
        if isinstance(values, Dense):
            ctx.constant, ctx.writes = values, history_of(values).version.writes
        return tensor_of(product._array)

    @staticmethod
    @_on_arrays
    def backward(ctx: Any, gradient: Dense, values: Array, x: Array) -> Gradients:
        pattern, shape = ctx.pattern, ctx.x_shape
        batches = product_batches(pattern.shape, shape if len(shape) > 1 else (*shape, 1))
        of_values = of_x = None
        if ctx.needs_input_grad[0]:
            found = values_gradient(gradient._array, _canonical(pattern), batches, x)
            of_values = _as_stored(found, pattern)
        if ctx.needs_input_grad[1]:
            stored = _unchanged_constant(ctx) if values is None else values
            matrices = as_matrices(wrap_sparse(pattern, wrap(stored)))
            of_x = dense_gradient(
                gradient._array, matrices._pattern, batches, matrices._values._array, shape
            )
        return of_values, of_x, None


def _unchanged_constant(ctx: Any) -> Array:
    if history_of(ctx.constant).version.writes != ctx.writes:
        raise RuntimeError("the values of A were changed in place after spmm used them")
    return ctx.constant._array


class SampledProduct(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, y: Any, pattern: Pattern) -> Any:
        with working_on(pattern.device):
            mask = wrap_sparse(pattern, wrap(None))  # the values of a mask are never read
            product = scoped(sampled_product)(_dense(x), _dense(y), mask)
            values = _as_stored(product._values._array, pattern)
        _save(ctx, x, y)
        ctx.pattern = pattern
        return tensor_of(values)

    @staticmethod
    @_on_arrays
    def backward(ctx: Any, gradient: Dense, x: Array, y: Array) -> Gradients:
        sparse = as_matrices(wrap_sparse(ctx.pattern, gradient))
        of_x = None if y is None else (sparse @ wrap(y.swapaxes(-1, -2)))._array
        of_y = None if x is None else (wrap(x.swapaxes(-1, -2)) @ sparse)._array
        return of_x, of_y, None


class SegmentProduct(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, weights: Any, offsets: Array) -> Any:
        product = segment_mm(_dense(x), wrap(offsets), _dense(weights))
        _save(ctx, x, weights)
        ctx.offsets = offsets.astype("int64")
        return tensor_of(product._array)

    @staticmethod
    @_on_arrays
    def backward(ctx: Any, gradient: Dense, x: Array, weights: Array) -> Gradients:
        known = gradient._array, ctx.offsets
        of_x = None if weights is None else grouped_arrays.rows_gradient(*known, weights)
        of_weights = None if x is None else grouped_arrays.weights_gradient(*known, x)
        return of_x, of_weights, None
