"""MindSpore's functions, which check their operands' formats and adapt their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar, cast

from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import first_true
from msparse._base.shapes import as_axis, as_shape
from msparse._core.backends import kernels_for, working_on
from msparse._core.construction import as_input, device_of_parts, index_array
from msparse._core.handles import DenseLike, Sparse, wrap
from msparse._core.operands import as_dense, require_format
from msparse._core.patterns.validation import checked_csr, checked_rows
from msparse._core.scoping import scoped
from msparse._dense.pointwise.table import Operation
from msparse._sparse import arithmetic, formats, operators
from msparse._sparse.pointwise import mapped, published
from msparse._sparse.products.times_sparse import sparse_times_sparse
from msparse._sparse.softmax import softmax
from msparse._sparse.stacking import as_blocks, joined
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.classes import COOTensor, CSRTensor, RowTensor
from msparse.sparse._paddle import sparse_coo_tensor

__all__ = [
    "coalesce", "coo2csr", "coo_add", "coo_concat", "csr2coo", "csr_add", "csr_div", "csr_gather",
    "csr_mm", "csr_mul", "csr_mv", "csr_reduce_sum", "csr_softmax", "csr_to_coo", "csr_to_dense",
    "dense_to_sparse_coo", "dense_to_sparse_csr", "row_tensor_add",
]  # fmt: skip


def csr_add(
    a: CSRTensor, b: CSRTensor, alpha: Tensor | complex, beta: Tensor | complex
) -> CSRTensor:
    """`alpha * a + beta * b`, stored wherever either has an entry."""
    require_format(CSRTensor, a=a)
    return a.add(b, alpha, beta)


def coo_add(x1: COOTensor, x2: COOTensor, thresh: Tensor | float) -> COOTensor:
    """`x1 + x2`, without the entries that both have and whose magnitude is below `thresh`."""
    require_format(COOTensor, x1=x1, x2=x2)
    return x1.add(x2, thresh)


@scoped
def row_tensor_add(x: RowTensor, y: RowTensor) -> RowTensor:
    """`x + y`, with the rows that either has."""
    require_format(RowTensor, x=x, y=y)
    return arithmetic.add(x, y)


@scoped
def csr_mul(x: CSRTensor, y: DenseLike | complex) -> CSRTensor:
    """The stored values of `x` times `y`, which broadcasts to its shape."""
    require_format(CSRTensor, x=x)
    return operators.multiply(x, y)


@scoped
def csr_div(x: CSRTensor, y: DenseLike | complex) -> CSRTensor:
    """The stored values of `x` divided by `y`, which broadcasts to its shape."""
    require_format(CSRTensor, x=x)
    if isinstance(y, Sparse):
        raise TypeError(f"y must be dense or a number, not a {type(y).__name__}")
    return operators.divide(x, y)


@scoped
def csr_gather(
    indptr: DenseLike, indices: DenseLike, dense: DenseLike, sparse_shape: Sequence[int]
) -> Tensor:
    """What `dense` holds at each entry of a CSR pattern, in the order of `indices`."""
    device, shape = device_of_parts(dense, indices, indptr), as_shape(sparse_shape)
    source = as_dense(dense, "dense", device)
    if source.shape != shape:
        raise ValueError(f"dense has shape {source.shape}, but sparse_shape is {shape}")
    pointers = index_array(indptr, "indptr", device)
    columns = index_array(indices, "indices", device)
    return operators.at_pattern(
        source, checked_csr(pointers, columns, shape, (columns.size, *shape[2:]))
    )


def csr_to_coo(tensor: CSRTensor) -> COOTensor:
    """A COO copy with the entries in the same order."""
    require_format(CSRTensor, tensor=tensor)
    return tensor.to_coo()


def csr_to_dense(csr_tensor: CSRTensor) -> Tensor:
    """The dense equivalent, in which duplicates are added up."""
    require_format(CSRTensor, csr_tensor=csr_tensor)
    return csr_tensor.to_dense()


def dense_to_sparse_coo(tensor: DenseLike) -> COOTensor:
    """The elements that are not zero."""
    return as_input(tensor, "tensor").to_coo()


def dense_to_sparse_csr(tensor: DenseLike) -> CSRTensor:
    """The elements that are not zero. Axes before the last two are a batch."""
    return as_input(tensor, "tensor").to_csr()


def csr2coo(indptr: DenseLike, nnz: int) -> Tensor:
    """The row of each of the `nnz` entries that the row pointers cover."""
    device, entries = device_of_parts(indptr), as_shape([nnz])
    with working_on(device):
        pointers, kernels = index_array(indptr, "indptr", device), kernels_for(device)
        rows = max(pointers.size - 1, 0)
        columns = kernels.zeros(entries, dtypes.int16)  # any will do, to have the pointers checked
        pattern = checked_csr(pointers, columns, (rows, 1), entries)
        dtype = dtypes.index_dtype_for(rows - 1, pattern.index_dtype)
        return wrap(kernels.cast(kernels.expand_rows(pattern.csr), dtype))


def coo2csr(row_indices: DenseLike, height: int) -> Tensor:
    """The row pointers of a matrix with `height` rows, from the sorted rows of its entries."""
    device = device_of_parts(row_indices)
    with working_on(device):
        given, kernels = index_array(row_indices, "row_indices", device), kernels_for(device)
        pattern = checked_rows(given, as_shape([height]), given.shape[:1])
        (rows,) = pattern.coordinates()
        if (bad := first_true(rows[1:] < rows[:-1])) is not None:
            raise ValueError(
                f"row_indices must be sorted, but row_indices[{bad + 1}] is less than the one "
                "before it: use COOTensor.to_csr for entries in any order"
            )
        dtype = dtypes.index_dtype_for(pattern.nnz, pattern.index_dtype)
        return wrap(kernels.cast(kernels.compress_rows(rows, pattern.shape[0]), dtype))


@scoped
def coalesce(
    x_indices: DenseLike, x_values: DenseLike, x_shape: DenseLike | Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Sorted, distinct indices of shape (sparse axes, nnz), their summed values, and the shape."""
    shape = as_shape(x_shape)
    merged = sparse_coo_tensor(x_indices, x_values, shape).coalesce()
    indices = merged._pattern.kernels.cast(merged._pattern.public_indices.T, merged.indices.dtype)
    return wrap(indices), merged.values, Tensor(shape, dtypes.int64, device=merged.device)


@scoped
def coo_concat(sp_input: Sequence[COOTensor], concat_dim: int = 0) -> COOTensor:
    """Two or more COO tensors, end to end along `concat_dim`."""
    blocks = as_blocks(sp_input, "sp_input")
    require_format(COOTensor, **{f"sp_input[{at}]": block for at, block in enumerate(blocks)})
    if len(blocks) < 2:
        raise ValueError("sp_input must hold at least two tensors")
    return cast(COOTensor, joined(blocks, (as_axis(concat_dim, sp_input[0].ndim),)))


@scoped
def csr_mm(
    a: CSRTensor,
    b: CSRTensor,
    trans_a: bool = False,
    trans_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> CSRTensor:
    """`a @ b`, with either factor first transposed, or else transposed and conjugated."""
    left, right = _factor("a", a, trans_a, adjoint_a), _factor("b", b, trans_b, adjoint_b)
    return cast(CSRTensor, sparse_times_sparse(left, right))


def _factor(name: str, matrix: CSRTensor, trans: bool, adjoint: bool) -> SparseTensor:
    require_format(CSRTensor, **{name: matrix})
    for kind, flag in (("trans", trans), ("adjoint", adjoint)):
        if not isinstance(flag, bool):
            raise TypeError(f"{kind}_{name} must be a bool, not {flag!r}")
    if trans and adjoint:
        raise ValueError(f"adjoint_{name} transposes already, so trans_{name} must be False")
    return matrix._adjoint() if adjoint else formats.transposed(matrix) if trans else matrix


@scoped
def csr_softmax(logits: CSRTensor, dtype: DTypeLike | None = None) -> CSRTensor:
    """The softmax of each row's stored entries, after a cast to `dtype` if that is given."""
    require_format(CSRTensor, logits=logits)
    return softmax(logits if dtype is None else logits.to(dtype=dtype), -1)


def csr_mv(csr_tensor: CSRTensor, dense: DenseLike) -> Tensor:
    """The product with a dense vector: shape (N, 1) gives (M, 1), and (N,) gives (M,)."""
    require_format(CSRTensor, csr_tensor=csr_tensor)
    return csr_tensor.mv(dense)


def csr_reduce_sum(csr_tensor: CSRTensor, axis: int) -> Tensor:
    """Dense sums along `axis`, which stays with size 1."""
    require_format(CSRTensor, csr_tensor=csr_tensor)
    return csr_tensor.sum(axis)


_Format = TypeVar("_Format", CSRTensor, COOTensor)


class _Unary(Protocol[_Format]):
    def __call__(self, x: _Format) -> _Format: ...


def _on(format: type[_Format], prefix: str, operation: Operation) -> _Unary[_Format]:
    def function(x: _Format) -> _Format:
        require_format(format, x=x)
        return mapped(operation, x)

    return published(function, operation, prefix)


def pair(operation: Operation) -> tuple[_Unary[CSRTensor], _Unary[COOTensor]]:
    """The functions that apply `operation` to each stored value, for CSR and for COO."""
    return _on(CSRTensor, "csr_", operation), _on(COOTensor, "coo_", operation)
