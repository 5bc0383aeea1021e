"""PyTorch's tensors as arrays and patterns, and back. PyTorch is imported on first use."""

from __future__ import annotations

import math
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from msparse._base.arrays import Array, Shape
from msparse._base.devices import CPU
from msparse._base.dtypes import VALUE_DTYPES, int32, int64
from msparse._base.imports import import_extra
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import copied, device_of, working_on
from msparse._core.dlpack import from_dlpack, lendable
from msparse._core.handles import Dense, Sparse, wrap, wrap_sparse
from msparse._core.operands import is_copy_wanted
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._core.patterns.validation import checked_coo, checked_csr
from msparse._sparse import formats

if TYPE_CHECKING:
    from torch import Tensor as TorchTensor

_DTYPE_NAMES = frozenset(f"torch.{dtype.name}" for dtype in VALUE_DTYPES)


def load_torch() -> ModuleType:
    return sys.modules.get("torch") or import_extra("torch", "torch")


def array_of(tensor: TorchTensor, what: str, *, is_kept: bool = False) -> Array:
    """The memory of a dense torch tensor, or a copy if PyTorch has yet to compute its elements.

    Pass `is_kept` if the array outlives this operation: PyTorch then refuses to resize that memory.
    Without it, the array must only be read.
    """
    if str(tensor.dtype) not in _DTYPE_NAMES:
        raise TypeError(f"{what} has dtype {tensor.dtype}, which msparse lacks: convert it first")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"{what} is on {tensor.device}, but msparse runs on the CPU and on CUDA")
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if not tensor.data_ptr() and tensor.numel():
        if not tensor._is_zerotensor():  # some gradients are zeros with no memory
            raise ValueError(f"{what} has no memory of its own that msparse could read")
        tensor = tensor.clone()
    if tensor.is_cpu:
        return tensor.detach().numpy() if is_kept else np.from_dlpack(_Exported(tensor))
    with load_torch().cuda.device(tensor.device):
        return from_dlpack(tensor.detach())


class _Exported(NamedTuple):
    """Skips the checks in a tensor's own `__dlpack__`, which cost more than a small product."""

    tensor: TorchTensor

    def __dlpack__(self, **_: object) -> Any:
        return load_torch().to_dlpack(self.tensor)


def tensor_of(array: Array) -> TorchTensor:
    """A torch tensor in the memory of `array`, or in a copy if that cannot be lent."""
    torch, array, device = load_torch(), lendable(array), device_of(array)
    if device is CPU:
        return torch.from_numpy(array)
    with working_on(device):
        return torch.from_dlpack(array)


def is_dense(tensor: TorchTensor) -> bool:
    return tensor.layout == load_torch().strided and not tensor.is_nested


def index_tensors(sparse: TorchTensor, what: str) -> list[TorchTensor]:
    """The row pointers and columns of a CSR torch tensor, or the coordinates of a COO one."""
    if sparse.is_sparse:
        return [sparse._indices()]  # `indices()` refuses a tensor that is not coalesced
    if sparse.layout != load_torch().sparse_csr:
        layout = "nested" if sparse.is_nested else sparse.layout
        raise TypeError(f"{what} has the layout {layout}: convert it to sparse CSR or COO")
    return [sparse.crow_indices(), sparse.col_indices()]


def stored_values(sparse: TorchTensor) -> TorchTensor:
    """The values of a sparse torch tensor. Those of COO have no gradient unless it is coalesced."""
    return sparse._values() if sparse.is_sparse and not sparse.is_coalesced() else sparse.values()


def flat_values_shape(sparse: TorchTensor) -> Shape:
    """The shape of the stored values with one row for each entry of the whole batch."""
    shape = stored_values(sparse).shape
    entry_ndim = len(shape) - sparse.dense_dim()
    return math.prod(shape[:entry_ndim]), *shape[entry_ndim:]


def pattern_of(sparse: TorchTensor, what: str) -> Pattern:
    """A checked copy of the indices of a sparse torch tensor, in their order."""
    indices = index_tensors(sparse, what)
    if not sparse.sparse_dim():
        raise ValueError(f"{what} has no sparse axis, and msparse needs one: call to_dense() first")
    shapes = tuple(sparse.shape), flat_values_shape(sparse)
    if sparse.is_sparse:
        return checked_coo(array_of(indices[0], what), *shapes, by_axis=True)
    return checked_csr(*(array_of(each.reshape(-1), what) for each in indices), *shapes)


def dense_to_torch(dense: Dense) -> TorchTensor:
    _refuse_lost_gradient(dense)
    return tensor_of(dense._array)


def sparse_to_torch(sparse: Sparse) -> TorchTensor:
    """The indices are copies, since nothing stops a write to a torch tensor."""
    torch = load_torch()
    _refuse_lost_gradient(sparse._values)
    if isinstance(sparse._pattern, CSRPattern):
        return _csr_to_torch(formats.coalesced(sparse))  # PyTorch's CSR is sorted and distinct
    pattern, kernels = sparse._pattern, sparse._pattern.kernels
    return torch.sparse_coo_tensor(
        tensor_of(kernels.xp.stack(pattern.coordinates()).astype(int64, copy=False)),
        tensor_of(kernels.contiguous(sparse._values._array)),
        pattern.shape,
        is_coalesced=bool(pattern.is_canonical),
        check_invariants=False,
    )


def _csr_to_torch(sparse: Sparse) -> TorchTensor:
    pattern = cast(CSRPattern, sparse._pattern)
    *batch, rows, _ = pattern.sparse_shape
    pointers = pattern.public_indptr.reshape(*batch, rows + 1)
    count = pattern.nnz // max(math.prod(batch), 1)
    if batch and (pointers[..., -1] != count).any():
        raise ValueError(
            "PyTorch's CSR needs equally many entries in each matrix of a batch: "
            "use to_coo().to_torch()"
        )
    dtype = np.promote_types(pattern.index_dtype, int32)
    indices = pointers, pattern.csr.indices.reshape(*batch, count)
    values = pattern.kernels.contiguous(sparse._values._array)
    return load_torch().sparse_csr_tensor(
        *(tensor_of(pattern.kernels.cast(each, dtype)) for each in indices),
        tensor_of(values.reshape(*batch, count, *pattern.entry_shape)),
        pattern.shape,
        check_invariants=False,
    )


def _refuse_lost_gradient(dense: Dense) -> None:
    if is_recording(dense):
        raise RuntimeError(
            "this tensor requires grad, and PyTorch's gradients would not reach it: "
            "use detach().to_torch()"
        )


def from_torch(tensor: TorchTensor, copy: bool | None = True) -> Any:
    """A Tensor, CSRTensor or COOTensor with the values of a torch tensor, on its device.

    Gradients do not cross, so a tensor that requires grad must be detached first:
    `msparse.interop.torch` has the products that work inside PyTorch's autograd.

    Args:
        tensor: A dense, CSR or COO torch tensor. Its indices are checked and copied.
        copy: With False the result shares the values, or ValueError is raised. PyTorch must not
            then move them, as its `share_memory_()` does.
    """
    torch = load_torch()
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"from_torch takes a torch.Tensor, not {type(tensor).__name__}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            "the tensor requires grad, and msparse's gradients would not reach it: "
            "pass tensor.detach(), or use msparse.interop.torch"
        )
    if is_dense(tensor):
        return _values_from(tensor, tensor.shape, copy)
    pattern = pattern_of(tensor, "the tensor")
    values = _values_from(stored_values(tensor), (pattern.nnz, *pattern.entry_shape), copy)
    return wrap_sparse(pattern, values)


def _values_from(tensor: TorchTensor, shape: Shape, copy: bool | None) -> Dense:
    shaped = tensor.reshape(shape)
    if is_copy_wanted(copy):
        return wrap(copied(array_of(shaped, "the tensor")))
    if tensor.is_conj() or tensor.is_neg() or shaped.data_ptr() != tensor.data_ptr():
        raise ValueError(
            "copy=False cannot share values with a pending conj() or a scattered batch"
        )
    return wrap(array_of(shaped, "the tensor", is_kept=True))
