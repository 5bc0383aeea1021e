"""The few operations on vectors and matrices of which multigrid is made."""

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._core.backends import kernels_of
from msparse._sparse.products.times_sparse import Factor
from msparse.kernels_cpu.sharing import by_rows


def times_vector(
    A: Factor, x: Array, out: Array | None = None, alpha: float = 1, beta: float = 1
) -> Array:
    """`A @ x`, or else `alpha * A @ x + beta * out` in `out`."""
    kernels, number = kernels_of(x), x.dtype.type
    scale = None if out is None else (number(alpha), number(beta))
    out = kernels.empty((A.csr.rows,), x.dtype) if out is None else out
    kernels.mv(A.csr, A.values, None, x, out, scale)
    return out


def times_matrix(left: Factor, right: Factor, known: CSRIndex | None) -> Factor:
    """`left @ right`, which takes a quarter of the time if its pattern is `known`."""
    kernels = kernels_of(left.values)
    if known is None:
        return Factor(*kernels.spgemm(*left, *right, left.values.itemsize + 8))
    multiply = kernels.bind_spgemm(left.csr, right.csr, known, 0)
    return Factor(known, multiply(left.values, right.values))


def reciprocals(numbers: Array, is_used: Array) -> Array:
    """`1 / numbers`, but 0 for those that are not used."""
    where = kernels_of(numbers).xp.where
    return by_rows(lambda number, used: used / where(used, number, 1), numbers, is_used)


def scaled_vector(factors: Array, x: Array, dtype: DType) -> Array:
    """`factors * x`, converted in the same pass."""
    kernels = kernels_of(x)
    out = kernels.empty(x.shape, dtype)
    kernels.for_each(_scale_element, len(x), None, len(x), factors, kernels.contiguous(x), out)
    return out


def _scale_element(at: int, factors: Array, x: Array, out: Array) -> None:
    out[at] = factors[at] * x[at]


def scaled_matrix(left: Array, A: Factor, right: Array, added: Array, dtype: DType) -> Factor:
    """`diag(left) @ A @ diag(right) + diag(added)`, on the pattern of `A`."""
    csr, kernels = A.csr, kernels_of(A.values)
    out = kernels.empty((csr.nnz,), dtype)
    operands = csr.indptr, csr.indices, A.values, left, right, added, out
    kernels.for_each(_scale_row, csr.rows, csr.indptr, 2 * csr.nnz, *operands)
    return Factor(csr, out)


def _scale_row(
    row: int,
    indptr: Array,
    columns: Array,
    values: Array,
    left: Array,
    right: Array,
    added: Array,
    out: Array,
) -> None:
    factor, addend = left[row], added[row]
    for entry in range(indptr[row], indptr[row + 1]):
        scaled = factor * values[entry] * right[columns[entry]]
        out[entry] = scaled + addend if columns[entry] == row else scaled
