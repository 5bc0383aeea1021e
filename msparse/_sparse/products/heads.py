"""One pattern with several sets of values: shape (M, N, H), with values of shape (nnz, H).

Kernels see such a tensor as a batch of H matrices.
"""

from msparse._base.arrays import Array, Shape
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse._base.plans import planned
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import kernels_of
from msparse._core.handles import CSRTensor, Dense, Sparse, Tensor, wrap, wrap_sparse
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._sparse import formats


def has_heads(pattern: Pattern) -> bool:
    return pattern.sparse_ndim == 2 and len(pattern.entry_shape) == 1


@planned
def with_heads(pattern: Pattern, heads: int) -> Pattern:
    """The canonical matrix `pattern`, with `heads` values for each entry."""
    shape = (*pattern.shape, heads)
    if isinstance(pattern, CSRPattern):
        return CSRPattern(pattern.csr, shape, 2, pattern.index_dtype).known_canonical()
    return COOPattern(pattern.coordinates(), shape, pattern.index_dtype).known_canonical()


@planned
def repeated(pattern: CSRPattern, heads: int) -> CSRPattern:
    """A batch of `heads` copies of the matrix `pattern`."""
    kernels, matrix = pattern.kernels, pattern.csr
    kernels.require_room((heads, matrix.rows + matrix.nnz), int64)
    indptr = kernels.zeros((heads * matrix.rows + 1,), int64)
    firsts = kernels.xp.arange(heads, dtype=int64)[:, None] * matrix.nnz
    indptr[1:] = (firsts + matrix.indptr[1:]).reshape(-1)
    indices = kernels.empty((heads, matrix.nnz), matrix.indices.dtype)
    indices[...] = matrix.indices
    stacked = CSRIndex(indptr, indices.reshape(-1), matrix.columns)
    shape = (heads, *pattern.sparse_shape)
    return CSRPattern.widened(stacked, shape, 3, pattern.index_dtype).known_canonical(
        pattern.is_canonical
    )


def as_batch(sparse: Sparse) -> CSRTensor:
    """Shape (M, N, H) as a CSR batch of shape (H, M, N)."""
    sparse = formats.as_csr(sparse)
    pattern, values = sparse._pattern, sparse._values
    nnz, heads = values._array.shape
    return wrap_sparse(repeated(pattern, heads), regrouped(values, (nnz, heads), (heads * nnz,)))


def regrouped(values: Dense, table: Shape, shape: Shape) -> Tensor:
    """`values`, read as a `table` of two axes and written column by column in `shape`."""
    result = wrap(_by_columns(values._array, table, shape))
    return record(result, (values, _by_columns, table[::-1], values._array.shape))


@gradient_rule
def _by_columns(array: Array, table: Shape, shape: Shape) -> Array:
    return kernels_of(array).contiguous(array.reshape(table).T).reshape(shape)
