"""The public products, which check their operands and hand them to PyTorch's graph."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from msparse._core.autograd.graph import is_recording
from msparse._core.construction import dense_from
from msparse._core.handles import Dense, Sparse
from msparse._core.patterns.pattern import Pattern
from msparse._exchange.torch_tensors import is_dense, load_torch, stored_values
from msparse.interop.torch._functions import SampledProduct, SegmentProduct, SparseProduct
from msparse.interop.torch._patterns import kept_pattern

if TYPE_CHECKING:
    import torch
else:
    torch = load_torch()

_Product = TypeVar("_Product", bound=Callable[..., Any])


def _never_traced(product: _Product) -> _Product:
    """Keep `torch.compile` out of Numba's kernels, without importing the compiler for others."""

    @functools.wraps(product)
    def call(*arguments: Any, **keywords: Any) -> Any:
        chosen = torch.compiler.disable(product) if torch.compiler.is_compiling() else product
        return chosen(*arguments, **keywords)

    return cast(_Product, call)


@_never_traced
def spmm(A: Any, x: torch.Tensor, values: torch.Tensor | None = None) -> torch.Tensor:
    """`A @ x`, where `A` is a CSR or COO tensor of msparse or of PyTorch. Batches broadcast.

    `values` takes the place of the values of `A`, in their shape and order. Gradients reach `x`,
    `values`, and an `A` of PyTorch's.
    """
    _require_dense(x, "x")
    if values is None and _has_gradient_only_once_coalesced(A):
        A = A.coalesce()
    pattern, own = _parts(A)
    _require_device(pattern.device, "A", x=x)
    if values is not None:
        _require_dense(values, "values")
        _require_device(pattern.device, "A", values=values)
        if values.shape != own.shape:
            raise ValueError(
                f"values must have shape {tuple(own.shape)}, not {tuple(values.shape)}"
            )
    elif is_recording(own) and torch.is_grad_enabled():
        raise RuntimeError(
            "A requires grad in msparse, where PyTorch's gradients would not reach it: "
            "pass A.detach(), or a torch tensor as values"
        )
    stored = own if values is None else values
    return _applied(SparseProduct, stored.reshape(-1) if stored.ndim > 1 else stored, x, pattern)


@_never_traced
def sddmm(A: Any, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`x @ y` at each entry that `A` stores, as the `values` that `spmm` takes for `A`.

    `A` is (*, M, N), `x` is (*, M, K) and `y` is (*, K, N). The values of `A` are not read.
    """
    _require_dense(x, "x")
    _require_dense(y, "y")
    pattern, own = _parts(A)
    _require_device(pattern.device, "A", x=x, y=y)
    if not x.ndim == y.ndim == len(pattern.shape):
        found = f"{pattern.shape}, {tuple(x.shape)} and {tuple(y.shape)}"
        raise ValueError(f"sddmm takes shapes (*, M, N), (*, M, K) and (*, K, N), not {found}")
    values = _applied(SampledProduct, x, y, pattern)
    return values.reshape(own.shape) if own.ndim > 1 else values


@_never_traced
def segment_mm(x: torch.Tensor, offsets: Any, weights: torch.Tensor) -> torch.Tensor:
    """Rows `offsets[g]:offsets[g + 1]` of `x`, times `weights[g]`, for each segment `g`.

    `x` is (N, K), `weights` is (G, K, M), and the G + 1 offsets rise from 0 to N. They may be a
    list, an array or a tensor, and are read on the host.
    """
    _require_dense(x, "x")
    _require_dense(weights, "weights")
    _require_device(x.device, "x", weights=weights)
    listed = offsets.tolist() if isinstance(offsets, torch.Tensor) else offsets
    return _applied(SegmentProduct, x, weights, dense_from(listed, None, "cpu", copy=False)._array)


def _applied(function: Any, first: Any, second: Any, layout: Any) -> torch.Tensor:
    """msparse has no bfloat16, so that is computed in float32."""
    if torch.bfloat16 not in (dtypes := (_torch_dtype(first), _torch_dtype(second))):
        return function.apply(first, second, layout)
    widened = (
        factor.float() if dtype == torch.bfloat16 else factor
        for factor, dtype in zip((first, second), dtypes, strict=True)
    )
    return function.apply(*widened, layout).to(torch.promote_types(*dtypes))


def _torch_dtype(factor: Any) -> torch.dtype:
    dtype: Any = factor.dtype
    return getattr(torch, dtype.name) if isinstance(factor, Dense) else dtype


def _parts(A: Any) -> tuple[Pattern, Any]:
    """The pattern of `A`, and its values as a tensor of its own library."""
    if isinstance(A, Sparse):
        pattern, values = A._pattern, A._values
    elif isinstance(A, torch.Tensor) and not is_dense(A):
        pattern, values = kept_pattern(A, "A"), stored_values(A)
    else:
        raise TypeError(f"A must be a sparse tensor of msparse or PyTorch, not {_kind(A)}")
    if len(pattern.shape) < 2 or pattern.entry_shape:
        raise ValueError(
            f"A must be a matrix or a batch of them, with no dense axes, not shape {pattern.shape} "
            f"with {len(pattern.entry_shape)} dense axes"
        )
    return pattern, values


def _has_gradient_only_once_coalesced(A: Any) -> bool:
    is_coo = isinstance(A, torch.Tensor) and A.is_sparse
    return is_coo and A.requires_grad and torch.is_grad_enabled() and not A.is_coalesced()


def _require_dense(operand: Any, name: str) -> None:
    if not (isinstance(operand, torch.Tensor) and is_dense(operand)):
        raise TypeError(f"{name} must be a dense torch.Tensor, not {_kind(operand)}")


def _require_device(device: Any, owner: str, **operands: Any) -> None:
    for name, operand in operands.items():
        if str(operand.device) != str(device):
            raise ValueError(
                f"{name} is on {operand.device}, but {owner} is on {device}: move it with .to()"
            )


def _kind(operand: Any) -> str:
    if isinstance(operand, torch.Tensor):
        return "a nested one" if operand.is_nested else f"one of layout {operand.layout}"
    return f"{type(operand).__module__}.{type(operand).__name__}"
