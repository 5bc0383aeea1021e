"""Row blocks: how they are cut, and what a worker computes with one. Nothing here needs Dask."""

import hashlib
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from msparse import kernels_cpu
from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.imports import scipy
from msparse._base.lazy import lazy
from msparse._core.backends import in_dtype
from msparse._core.handles import CSRTensor, Sparse, wrap, wrap_sparse
from msparse._core.operands import from_array
from msparse._core.patterns.pattern import CSRPattern
from msparse._core.scoping import scoped
from msparse._exchange.scipy_arrays import converted
from msparse._io import load
from msparse._sparse import formats
from msparse._sparse.products.batching import require_matrices

BLOCK, PICK, WANTED = "msparse-block", "msparse-pick", "msparse-wanted"  # how tasks' keys begin
NO_GRADIENTS = "requires grad, which workers cannot give: call .detach()"
_MOST_SPANS = 16


@dataclass(frozen=True)
class Outline:
    """All that the client knows of a block. It is small, whatever the block's size."""

    shape: Shape
    dtype: DType
    nnz: int
    spans: list[list[range]]  # for each axis, a few that cover the rows or columns with entries
    counts: Shape  # of those rows and columns
    checksum: bytes


class Block:
    """A copy of some rows, with the empty rows and columns squeezed out."""

    def __init__(self, name: str, outline: Outline, *arrays: Array) -> None:
        self.name, self.outline = name, outline
        self._arrays = [array.copy() for array in arrays]  # Dask's own buffers may be misaligned
        *self.used, indptr, indices, values = self._arrays
        csr = CSRIndex(indptr, indices, outline.counts[1])
        pattern = CSRPattern.widened(csr, outline.counts, 2, dtypes.int32)
        self.matrix: CSRTensor = wrap_sparse(pattern, wrap(values))

    @lazy
    def transposed(self) -> CSRTensor:
        """A block's values never change, so its transpose can be kept."""
        return self.matrix.T

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain arrays, so that the scheduler runs no kernel to check them."""
        return Block, (self.name, self.outline, *self._arrays)

    def __sizeof__(self) -> int:
        """Dask weighs this when it moves or spills data."""
        return sum(array.nbytes for array in self._arrays)


@scoped
def checked_matrix(matrix: Any, name: str) -> CSRTensor:
    """`matrix` as one CSR matrix without duplicates."""
    if not (isinstance(matrix, Sparse) or scipy.sparse.issparse(matrix)):
        wanted = "distribute takes a sparse matrix, or a list of blocks that each give one"
        raise TypeError(f"{wanted}, but {name} is a {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ValueError(f"{name} must have two axes to be distributed, not shape {matrix.shape}")
    if not isinstance(matrix, Sparse):
        matrix = converted(matrix)
    require_matrices(matrix)
    if matrix.device is not CPU:
        raise ValueError(f"{name} is on {matrix.device}, but workers use the CPU: call .to('cpu')")
    if matrix.requires_grad:
        raise RuntimeError(f"{name} {NO_GRADIENTS}")
    return formats.as_csr(formats.coalesced(matrix))


def split(matrix: CSRTensor, count: int) -> list[Block]:
    """At most `count` blocks of equal work, where an entry and a row with entries cost 1 each."""
    indptr, rows = matrix._pattern.csr.indptr, matrix.shape[0]
    lengths = np.diff(indptr).astype(np.int64)
    work = lengths + (lengths > 0)
    # A row goes to the share that holds its middle, so each cut is at the nearest row.
    middles = np.cumsum(work) - work / 2
    shares = np.linspace(0, work.sum(), min(count, rows) + 1)[1:-1]
    cuts = sorted({*np.searchsorted(middles, shares).tolist()} - {0, rows})
    return [
        _squeezed(matrix, start, stop, f"the block from row {start}")
        for start, stop in itertools.pairwise([0, *cuts, rows])
    ]


def build(source: object, index: int) -> Block:
    """The block in a file, or the one that a task has computed or the client has cut."""
    if isinstance(source, Block):
        return source
    name = f"block {index} ({source})" if isinstance(source, Path) else f"block {index}"
    matrix = checked_matrix(load(source) if isinstance(source, Path) else source, name)
    return _squeezed(matrix, 0, matrix.shape[0], name)


def _squeezed(matrix: CSRTensor, start: int, stop: int, name: str) -> Block:
    whole = matrix._pattern.csr
    pointers = whole.indptr[start : stop + 1]
    entries, shape = slice(pointers[0], pointers[-1]), (stop - start, whole.columns)
    rows = np.flatnonzero(np.diff(pointers))
    columns, indices = _renumbered(whole.indices[entries])
    csr = CSRIndex(np.append(pointers[rows], pointers[-1]) - pointers[0], indices, len(columns))
    kept = [each.astype(position_dtype(max(shape))) for each in (rows, columns)]
    values = np.ascontiguousarray(matrix._values._array[entries])
    arrays, counts = (*kept, csr.indptr, csr.indices, values), (len(rows), len(columns))
    digest = hashlib.sha256(repr((shape, counts, values.dtype)).encode())
    for array in arrays:
        digest.update(array.data)
    outline = Outline(shape, values.dtype, csr.nnz, [*map(_spans, kept)], counts, digest.digest())
    return Block(name, outline, *arrays)


def _spans(positions: Array) -> list[range]:
    """A few ranges that cover the positions, parted at the widest gaps."""
    gaps = np.flatnonzero((steps := np.diff(positions)) > 1)
    widest = np.sort(gaps[np.argsort(-steps[gaps])[: _MOST_SPANS - 1]])
    return [range(run[0], run[-1] + 1) for run in np.split(positions, widest + 1) if len(run)]


def _renumbered(indices: Array) -> tuple[Array, Array]:
    """The distinct indices, and where each index is among them."""
    if not len(indices) or int(indices.max() - indices.min()) > 4 * len(indices):
        return np.unique(indices, return_inverse=True)
    first = indices.min()  # a table over the span is far quicker than a sort
    offsets = indices - first
    is_used = np.zeros(int(offsets.max()) + 1, bool)
    is_used[offsets] = True
    return np.flatnonzero(is_used) + first, np.cumsum(is_used, dtype=indices.dtype)[offsets] - 1


def call(block: Block, checksum: bytes, function: Callable[..., Any], *arguments: object) -> Any:
    if block.outline.checksum != checksum:
        cause = "was lost with its worker and came out different when it was rebuilt"
        raise RuntimeError(f"{block.name} {cause}: distribute the matrix again")
    return function(block, *arguments)


def used(block: Block, axis: int, start: int, stop: int) -> Array | slice:
    """The rows or columns in use from `start` to `stop`, as the smallest index of that range."""
    offsets = block.used[axis][_between(block, axis, start, stop)] - np.int64(start)
    if len(offsets) and offsets[-1] - offsets[0] < len(offsets):
        return slice(int(offsets[0]), int(offsets[-1]) + 1)
    if 4 * len(offsets) <= stop - start:
        return offsets.astype(position_dtype(stop - start))
    return np.bincount(offsets, minlength=stop - start).astype(bool)


def _between(block: Block, axis: int, start: int, stop: int) -> slice:
    ends = np.clip([start, stop], 0, block.outline.shape[axis]).astype(block.used[axis].dtype)
    return slice(*block.used[axis].searchsorted(ends))


def pick(chunk: object, shape: Shape, rows: Array | slice) -> Array:
    """The rows of a chunk that a block multiplies."""
    if (array := from_array(chunk, "a chunk of the dense operand")).shape != shape:
        raise ValueError(f"a chunk of the dense operand has shape {array.shape}, not {shape}")
    return array[rows]


def multiply(block: Block, axis: int, dtype: DType, *pieces: Array) -> Array:
    """The block's part of a product, from the dense rows that it needs along `axis`."""
    dense = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
    matrix = block.matrix if axis else block.transposed
    return (matrix @ wrap(in_dtype(dense, dtypes.arithmetic_dtype(dtype))))._array


def sums(block: Block, axes: Shape, dtype: DType) -> Array:
    matrix = block.matrix.to(dtype=dtype) if dtype.kind in "fc" else block.matrix
    return matrix.sum(axes, keepdims=False)._array


def share(block: Block, axis: int, start: int, stop: int, part: Array) -> tuple[Any, Array]:
    """Where a block adds to a chunk of the result, and the rows of its part that it adds."""
    return used(block, axis, start, stop), part[_between(block, axis, start, stop)]


def chunk(home: Block, shape: Shape, dtype: DType, *shares: tuple[Any, Array]) -> Array:
    """A chunk of the result. `home` only keeps the task on that block's worker."""
    is_complete = len(shares) == 1 and len(shares[0][1]) == shape[0]
    return in_dtype(shares[0][1], dtype) if is_complete else added(shape, dtype, shares)


def added(shape: Shape, dtype: DType, shares: Iterable[tuple[Any, Array]]) -> Array:
    """The sum of the shares in their order, rounded once."""
    total = kernels_cpu.zeros(shape, dtypes.arithmetic_dtype(dtype))
    with np.errstate(all="ignore"):
        for where, rows in shares:
            total[where] += rows
    return in_dtype(total, dtype)
