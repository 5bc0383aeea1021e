"""Moving entries, in NumPy."""

import numpy as np

from msparse._base.arrays import Array, enumerate_runs, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import afford
from msparse.kernels_cpu.storage import zeros

PASS, SORT = 5, 100  # nanoseconds for each element


def row_numbers(matrix: CSRIndex) -> Array:
    return np.arange(matrix.rows, dtype=position_dtype(matrix.rows)).repeat(np.diff(matrix.indptr))


def pointers(rows: Array, row_count: int) -> Array:
    indptr = zeros((row_count + 1,), position_dtype(len(rows)))
    np.cumsum(np.bincount(rows.astype(np.intp), minlength=row_count), out=indptr[1:])
    return indptr


def cells_of(rows: Array, indices: Array, shape: tuple[int, int]) -> tuple[CSRIndex, Array, Array]:
    """The sorted pattern of some entries, their stable order, and each cell's start in that."""
    order = np.lexsort((indices, rows))
    rows, indices, is_new = rows[order], indices[order], np.ones(len(order) + 1, bool)
    is_new[1:-1] = (rows[1:] != rows[:-1]) | (indices[1:] != indices[:-1])
    bounds = np.flatnonzero(is_new)
    cells = CSRIndex(pointers(rows[bounds[:-1]], shape[0]), indices[bounds[:-1]], shape[1])
    return cells, order, bounds


def cast(values: Array, out: Array) -> None:
    afford(len(out))
    out[:] = values


def expand_rows(matrix: CSRIndex) -> Array:
    afford(PASS * (matrix.nnz + matrix.rows))
    return row_numbers(matrix)


def compress_rows(rows: Array, row_count: int) -> Array:
    afford(PASS * (len(rows) + row_count))
    return pointers(rows, row_count)


def sort_by_key(keys: Array, key_count: int) -> tuple[Array, Array]:
    afford(SORT * len(keys) + PASS * key_count)
    return pointers(keys, key_count), keys.argsort(kind="stable").astype(position_dtype(len(keys)))


def transpose(matrix: CSRIndex, values: Array | None) -> tuple[CSRIndex, Array]:
    indptr, order = sort_by_key(matrix.indices, matrix.columns)
    moved = order if values is None else values[order]
    return CSRIndex(indptr, row_numbers(matrix)[order], matrix.rows), moved


def has_increasing_rows(matrix: CSRIndex) -> bool:
    afford(matrix.nnz + PASS * matrix.rows)
    rises = np.ones(matrix.nnz + 1, bool)
    rises[1:-1] = matrix.indices[1:] > matrix.indices[:-1]
    rises[matrix.indptr] = True
    return bool(rises.all())


def gather(values: Array, order: Array, out: Array) -> None:
    afford(PASS * out.size)
    out[:] = values[order]


def scatter(values: Array, order: Array, out: Array) -> None:
    afford(PASS * values.size)
    out[order] = values


def to_dense(matrix: CSRIndex, values: Array) -> Array:
    afford(2 * PASS * (values.size + matrix.rows))
    out = zeros((matrix.rows, matrix.columns, values.shape[1]), values.dtype)
    out[row_numbers(matrix), matrix.indices] = values
    return out


def from_dense(dense: Array) -> tuple[CSRIndex, Array]:
    afford(2 * PASS * (dense.size + len(dense)))
    rows, columns = dense.nonzero()
    matrix = CSRIndex(pointers(rows, len(dense)), columns.copy(), dense.shape[1])
    return matrix, dense[rows, columns]


def take_rows(matrix: CSRIndex, values: Array, rows: Array) -> tuple[CSRIndex, Array]:
    afford(4 * PASS * len(rows))
    starts = matrix.indptr[rows]
    lengths = matrix.indptr[1:][rows] - starts
    afford(4 * PASS * (len(rows) + int(lengths.sum()) * max(values.shape[1], 1)))
    owners, places = enumerate_runs(lengths)
    entries = starts[owners] + places
    taken = CSRIndex(pointers(owners, len(rows)), matrix.indices[entries], matrix.columns)
    return taken, values.take(entries, axis=0)


def merge(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> tuple[CSRIndex, Array]:
    afford(2 * SORT * (left.nnz + right.nnz) + PASS * left.rows)
    rows = np.concatenate([row_numbers(left), row_numbers(right)])
    indices = np.concatenate([left.indices, right.indices])
    union, order, bounds = cells_of(rows, indices, (left.rows, left.columns))
    values = np.concatenate([left_values, right_values])[order]
    sums, is_shared = values[bounds[:-1]], np.diff(bounds) > 1
    sums[is_shared] += values[bounds[:-1][is_shared] + 1]
    return union, sums


def true_positions(mask: Array) -> Array:
    afford(len(mask))
    return np.flatnonzero(mask).astype(position_dtype(len(mask)))


def trues_before(mask: Array, positions: Array) -> Array:
    afford(PASS * (len(mask) + len(positions)))
    return np.cumulative_sum(mask, dtype=position_dtype(len(mask)), include_initial=True)[positions]


def look_up(matrix: CSRIndex, values: Array, rows: Array | range, columns: Array | range) -> Array:
    afford(3 * SORT * (matrix.nnz + len(rows)) + PASS * matrix.rows)
    stored = zip(row_numbers(matrix).tolist(), matrix.indices.tolist(), strict=True)
    entries = {cell: entry for entry, cell in enumerate(stored)}
    found = [entries.get(cell, -1) for cell in zip(rows, columns, strict=True)]
    return np.append(values, values.dtype.type(0))[found]


def top_mask(indptr: Array, values: Array, k: int, largest: bool) -> Array:
    afford(2 * SORT * len(values) + PASS * len(indptr))
    rows, ranks = enumerate_runs(np.diff(indptr))
    if largest:  # sorted backwards, so that ties still go to the earlier
        order = len(values) - 1 - values[::-1].argsort(kind="stable")[::-1]
    else:
        order = values.argsort(kind="stable")
    mask = np.empty(len(values), bool)
    mask[order[rows[order].argsort(kind="stable")]] = ranks < k
    return mask
