"""Moving rows of values, with their gradients."""

from msparse._base import dtypes
from msparse._base.arrays import Array, as_rows
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import Dense, Tensor, wrap


def placed(values: Dense, slots: Array, count: int) -> Tensor:
    """`count` rows of zeros, but for `values` in the distinct `slots`."""
    array = kernels_of(slots).scatter(values._array, slots, count)
    return record(wrap(array), (values, _scatter_gradient, slots))


def picked(values: Dense, slots: Array) -> Tensor:
    """The rows of `values` in the distinct `slots`."""
    array = kernels_of(slots).gather(values._array, slots)
    return record(wrap(array), (values, rearrangement_gradient, slots, None, len(values._array)))


@gradient_rule
def _scatter_gradient(gradient: Array, slots: Array) -> Array:
    return kernels_of(slots).gather(gradient, slots)


def gathered(values: Dense, entries: Array) -> Tensor:
    """`values[entries]`, where entries may repeat."""
    result = wrap(kernels_of(entries).gather(values._array, entries))
    return record(result, (values, gather_gradient, entries, len(values._array)))


@gradient_rule
def gather_gradient(gradient: Array, entries: Array, count: int) -> Array:
    kernels, shape = kernels_of(gradient), (count, *gradient.shape[1:])
    if not gradient.size:
        return kernels.zeros(shape, gradient.dtype)
    terms = in_dtype(as_rows(gradient), dtypes.arithmetic_dtype(gradient.dtype))
    one_row = CSRIndex(kernels.xp.asarray([0, len(entries)]), entries, count)
    return kernels.column_sums(one_row, terms, terms.dtype).reshape(shape)


def rows_of(matrix: CSRIndex, values: Dense, rows: Array) -> tuple[CSRIndex, Tensor]:
    """The matrix of `rows`, which may repeat, and its values."""
    csr, taken = kernels_of(rows).take_rows(matrix, as_rows(values._array), rows)
    result = wrap(taken.reshape(csr.nnz, *values._array.shape[1:]))
    return csr, record(result, (values, _take_rows_gradient, matrix, rows))


@gradient_rule
def _take_rows_gradient(gradient: Array, matrix: CSRIndex, rows: Array) -> Array:
    kernels = kernels_of(gradient)
    _, entries = kernels.take_rows(matrix, kernels.xp.arange(matrix.nnz)[:, None], rows)
    return gather_gradient(gradient, entries.reshape(-1), matrix.nnz)


def rearranged_values(values: Array, order: Array, merging: CSRIndex | None) -> Array:
    """`values[order]`, added up in the rows of `merging`."""
    kernels = kernels_of(values)
    if merging is None:
        return kernels.gather(values, order)
    addends = in_dtype(as_rows(values), dtypes.arithmetic_dtype(values.dtype))
    sums = kernels.row_sums(merging, addends, order, addends.dtype)
    return in_dtype(sums, values.dtype).reshape(merging.rows, *values.shape[1:])


@gradient_rule
def rearrangement_gradient(
    gradient: Array, order: Array, merging: CSRIndex | None, count: int
) -> Array:
    """Each duplicate gets the gradient of its sum, and an entry that was dropped gets 0."""
    kernels = kernels_of(gradient)
    if merging is not None:
        gradient = kernels.gather(gradient, kernels.expand_rows(merging))
    return kernels.scatter(gradient, order, count)
