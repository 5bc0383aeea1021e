"""The public sparse products, which bring their operands into the operators' shapes.

The compiler traces this code, so it reads tensors and patterns and computes nothing on them.
"""

import math

from msparse._core.autograd.graph import Version, history_of, is_recording
from msparse._core.backends import copied
from msparse._core.handles import Dense
from msparse._exchange.torch_tensors import is_dense, stored_values
from msparse._sparse.products.batching import product_batches, require_axes
from msparse._sparse.products.options import Messages
from msparse._tensors.sparse import SparseTensor
from msparse.interop.torch import _operators, _patterns
from msparse.interop.torch._library import Tensor, is_traced, kind_of, require_dense, torch
from msparse.interop.torch._patterns import Indices, must_run_eagerly


def spmm(
    A: SparseTensor | Tensor, x: Tensor, values: Tensor | None = None, *, reduce: str = "sum"
) -> Tensor:
    """`A @ x`, where `A` is a CSR or COO tensor of msparse or of PyTorch. Batches broadcast.

    `values` takes the place of the values of `A`, in their shape and order. With values of shape
    (nnz, H) for H heads, `x` is (H, N, K) or (N, K), and the result is (H, M, K). `reduce` may also
    be "mean", "max" or "min". Gradients reach `x`, `values`, and an `A` of PyTorch's.
    """
    if must_run_eagerly(A):
        return torch.compiler.disable(spmm)(A, x, values, reduce=reduce)
    if reduce != "sum":
        Messages(reduce).check()
    if values is None and isinstance(A, Tensor) and _has_gradient_only_once_coalesced(A):
        A = A.coalesce()
    indices, own = _parts(A)
    require_dense(indices.columns.device, "A", x=x)
    if values is not None:
        return _broadcast_product(indices, _for_entries(indices, values=values), x, reduce)
    if not isinstance(own, Dense):
        flat = own.flatten(0, indices.columns.ndim - 1) if own.ndim > 1 else own
        return _broadcast_product(indices, flat, x, reduce)
    if own._history is not None and is_recording(own) and torch.is_grad_enabled():
        raise RuntimeError(
            "A requires grad in msparse, where PyTorch's gradients would not reach it: "
            "pass A.detach(), or a torch tensor as values"
        )
    values = _patterns.lent(own._array)
    if not is_traced():
        product = _broadcast_product(indices, values, x, reduce)
        if product.requires_grad:
            version = history_of(own).version
            _guard_against_writes(product, version, version.writes)
        return product
    # A trace cannot hold that guard, so its backward pass gets a copy of the values.
    if torch.compiler.is_exporting():
        values = _patterns.lent(copied(own._array))
    elif x.requires_grad and torch.is_grad_enabled():
        values = _operators.snapshot(values)
    return _broadcast_product(indices, values, x, reduce)


def sddmm(A: SparseTensor | Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x @ y` at each entry that `A` stores, as the `values` that `spmm` takes for `A`.

    `A` is (*, M, N), `x` is (*, M, K) and `y` is (*, K, N). The values of `A` are not read.
    For one matrix, (H, M, K) and (H, K, N) give H heads, of shape (nnz, H).
    """
    if must_run_eagerly(A):
        return torch.compiler.disable(sddmm)(A, x, y)
    indices, _ = _parts(A)
    require_dense(indices.columns.device, "A", x=x, y=y)
    *batch, rows, columns = indices.shape
    lead = tuple(batch) if batch else x.shape[:-2][:1]
    if x.ndim < 2 or (x.shape, y.shape) != (
        (*lead, rows, x.shape[-1]),
        (*lead, x.shape[-1], columns),
    ):
        raise ValueError(
            "sddmm takes shapes (*, M, N), (*, M, K) and (*, K, N), but A has shape "
            f"{tuple(indices.shape)}, x {tuple(x.shape)} and y {tuple(y.shape)}"
        )
    return _as_stored(indices, _operators.sddmm(indices, x, y.mT, "sum", None))


def edge_softmax(A: SparseTensor | Tensor, scores: Tensor) -> Tensor:
    """The softmax of `scores` over each row of `A`, whose values are not read.

    `scores` has the shape and order of those values, or is (nnz, H) for H heads. Each stored entry
    takes part by itself, even if it repeats a position.
    """
    if must_run_eagerly(A):
        return torch.compiler.disable(edge_softmax)(A, scores)
    indices, _ = _parts(A)
    scores = _for_entries(indices, scores=scores)
    return _as_stored(indices, _operators.edge_softmax(indices, scores))


def _broadcast_product(indices: Indices, values: Tensor, x: Tensor, reduce: str) -> Tensor:
    shape = tuple(values.shape)[1:] + indices.shape
    if tuple(x.shape)[:-1] == (*shape[:-2], shape[-1]):
        return _operators.spmm(indices, values, x, reduce, None)
    require_axes(tuple(x.shape))
    batches = product_batches(shape, tuple(x.shape) if x.ndim > 1 else (*x.shape, 1))
    if x.ndim == 1:
        return _broadcast_product(indices, values, x[:, None], reduce).squeeze(-1)
    batch, width = batches.result, x.shape[-1]
    folded_width = width * math.prod([batch[axis] for axis in batches.folded])
    right = batches.fold(x.expand(*batch, -1, -1), batch)
    right = right.reshape(*shape[:-2], shape[-1], folded_width)
    product = _operators.spmm(indices, values, right, reduce, None)
    return batches.unfold(product, batch, (*batch, shape[-2], width)).contiguous()


def _parts(A: SparseTensor | Tensor) -> tuple[Indices, Dense | Tensor]:
    """The indices of `A`, and its values as a tensor of its own library."""
    if isinstance(A, SparseTensor):
        shape, sparse_ndim = A._pattern.shape, A._pattern.sparse_ndim
    elif isinstance(A, Tensor) and not is_dense(A) and not A.is_nested:
        shape, sparse_ndim = tuple(A.shape), A.ndim - A.dense_dim()
    else:
        raise TypeError(f"A must be a sparse tensor of msparse or PyTorch, not {kind_of(A)}")
    if sparse_ndim < 2 or len(shape) > max(sparse_ndim, 3):
        raise ValueError(
            f"A must be a matrix, one with heads, or a batch with no dense axes, not shape {shape} "
            f"with {len(shape) - sparse_ndim} dense axes"
        )
    if isinstance(A, SparseTensor):
        return _patterns.lent_indices(A._pattern), A._values
    return _patterns.torch_indices(A), stored_values(A)


def _for_entries(indices: Indices, **named: Tensor) -> Tensor:
    """Check a tensor that has a number for each entry, and flatten its batch axes."""
    require_dense(indices.columns.device, "A", **named)
    ((name, values),) = named.items()
    stored, is_matrix = indices.columns.shape, len(indices.shape) == 2
    if values.shape[: 1 if is_matrix and values.ndim == 2 else None] != stored:
        heads = f" or ({stored[0]}, heads)" if is_matrix else ""
        raise ValueError(
            f"{name} must have shape {tuple(stored)}{heads}, not {tuple(values.shape)}"
        )
    return values.flatten() if len(stored) > 1 else values


def _as_stored(indices: Indices, values: Tensor) -> Tensor:
    return values.reshape(indices.columns.shape) if indices.columns.ndim > 1 else values


def _has_gradient_only_once_coalesced(A: Tensor) -> bool:
    return A.is_sparse and A.requires_grad and torch.is_grad_enabled() and not A.is_coalesced()


def _guard_against_writes(result: Tensor, version: Version, writes: int) -> None:
    """Make the backward pass raise if msparse writes to the values, which PyTorch cannot see."""

    def check(gradients: tuple[Tensor | None]) -> tuple[Tensor] | None:
        if version.writes != writes:
            raise RuntimeError("the values of A were changed in place after spmm used them")
        (gradient,) = gradients
        if not (torch.is_grad_enabled() and gradient is not None and gradient.requires_grad):
            return None
        guarded = gradient.clone()  # a derivative of the next order reads the values again
        _guard_against_writes(guarded, version, writes)
        return (guarded,)

    # A view would lose its node, and this hook, if it were changed in place.
    (result if result._base is None else result._base).grad_fn.register_prehook(check)
