"""Row blocks: how they are cut, and what a worker computes with one. Nothing here needs Dask."""

import hashlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.imports import scipy
from msparse._base.lazy import lazy
from msparse._core.backends import in_dtype
from msparse._core.handles import CSRTensor, Sparse, wrap, wrap_sparse
from msparse._core.patterns.pattern import CSRPattern
from msparse._core.scoping import scoped
from msparse._exchange.scipy_arrays import converted
from msparse._io import load
from msparse._sparse import formats
from msparse._sparse.products.batching import require_matrices

_BITS_IN_AN_INDEX = 32


class Selection:
    """Increasing positions, held as a range, a bitmap or a list, whichever is smallest."""

    def __init__(self, positions: Array) -> None:
        self.count = len(positions)
        self._span = slice(int(positions[0]), int(positions[-1]) + 1) if self.count else slice(0, 0)
        self._bitmap = self._offsets = None
        offsets, width = positions - self._span.start, self._span.stop - self._span.start
        if width > _BITS_IN_AN_INDEX * self.count:
            self._offsets = offsets.astype(position_dtype(width))
        elif width > self.count:
            is_selected = np.zeros(width, bool)
            is_selected[offsets] = True
            self._bitmap = np.packbits(is_selected)

    def take(self, array: Array) -> Array:
        """The selected rows of `array`."""
        span, offsets = array[self._span], self._within_span()
        return np.ascontiguousarray(span if offsets is None else span[offsets])

    def add(self, array: Array, rows: Array) -> None:
        """Add `rows` to the selected rows of `array`."""
        if (offsets := self._within_span()) is None:
            array[self._span] += rows
        else:
            array[self._span][offsets] += rows

    def _within_span(self) -> Array | None:
        if self._bitmap is None:
            return self._offsets
        return np.flatnonzero(np.unpackbits(self._bitmap).view(bool))


@dataclass(frozen=True)
class Outline:
    """All that the client knows of a block."""

    shape: Shape
    dtype: DType
    nnz: int
    used: tuple[Selection, Selection]  # the rows and the columns that have entries
    checksum: bytes


@dataclass(frozen=True)
class Block:
    """A copy of some rows, with the empty rows and columns squeezed out."""

    name: str
    outline: Outline
    matrix: CSRTensor

    @lazy
    def transposed(self) -> CSRTensor:
        """A block's values never change, so its transpose can be kept."""
        return self.matrix.T

    def __sizeof__(self) -> int:
        """Dask weighs this when it moves or spills data."""
        return self.matrix._pattern.nbytes + self.matrix.values.nbytes


def is_sparse(candidate: object) -> bool:
    return isinstance(candidate, Sparse) or scipy.sparse.issparse(candidate)


@scoped
def checked_matrix(matrix: Any, name: str) -> CSRTensor:
    """`matrix` as one CSR matrix without duplicates."""
    if not is_sparse(matrix):
        raise TypeError(f"{name} must be a sparse matrix, not a {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ValueError(f"{name} must have two axes to be distributed, not shape {matrix.shape}")
    if not isinstance(matrix, Sparse):
        matrix = converted(matrix)
    require_matrices(matrix)
    if matrix.device is not CPU:
        raise ValueError(f"{name} is on {matrix.device}, but workers use the CPU: call .to('cpu')")
    if matrix.requires_grad:
        raise RuntimeError(f"{name} requires grad, which workers cannot give: call .detach()")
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


def build(source: object, name: str) -> Block:
    """The block in a file, or the one that a task has computed."""
    matrix = checked_matrix(load(source) if isinstance(source, Path) else source, name)
    return _squeezed(matrix, 0, matrix.shape[0], name)


def outline_of(block: Block) -> Outline:
    return block.outline


def multiply(block: Block, checksum: bytes, transpose: bool, dtype: DType, dense: Array) -> Array:
    """The block's share of a product in `dtype`, from the dense rows that it needs."""
    _require_unchanged(block, checksum)
    matrix = block.transposed if transpose else block.matrix
    return (matrix @ wrap(in_dtype(dense, dtype)))._array


def sum_along(block: Block, checksum: bytes, axes: tuple[int, ...]) -> Array:
    """Sums in 64 bits, so that the client rounds only once."""
    _require_unchanged(block, checksum)
    matrix = block.matrix
    if matrix.dtype.kind in "fc":
        matrix = matrix.to(dtype=dtypes.widest_dtype(matrix.dtype))
    return matrix.sum(axes, keepdims=False)._array


def _require_unchanged(block: Block, checksum: bytes) -> None:
    if block.outline.checksum != checksum:
        raise RuntimeError(
            f"{block.name} was lost with its worker and came out different when it was rebuilt: "
            "distribute the matrix again"
        )


def _squeezed(matrix: CSRTensor, start: int, stop: int, name: str) -> Block:
    whole = matrix._pattern.csr
    pointers = whole.indptr[start : stop + 1]
    entries = slice(pointers[0], pointers[-1])
    rows = np.flatnonzero(np.diff(pointers))
    columns, indices = _renumbered(whole.indices[entries])
    indptr = np.append(pointers[rows], pointers[-1]) - pointers[0]
    csr = CSRIndex(indptr, indices, len(columns))
    values = matrix._values._array[entries].copy()
    pattern = CSRPattern.widened(csr, (len(rows), len(columns)), 2, dtypes.int32)

    shape = stop - start, whole.columns
    digest = hashlib.sha256(repr((shape, pattern.shape, values.dtype)).encode())
    for array in (rows, columns, csr.indptr, csr.indices, values):
        digest.update(array.data)
    used = Selection(rows), Selection(columns)
    outline = Outline(shape, values.dtype, len(values), used, digest.digest())
    return Block(name, outline, wrap_sparse(pattern, wrap(values)))


def _renumbered(indices: Array) -> tuple[Array, Array]:
    """The distinct indices, and where each index is among them."""
    if not len(indices) or int(indices.max() - indices.min()) > 4 * len(indices):
        return np.unique(indices, return_inverse=True)
    first = indices.min()  # a table over the span is far quicker than a sort
    offsets = indices - first
    is_used = np.zeros(int(offsets.max()) + 1, bool)
    is_used[offsets] = True
    return np.flatnonzero(is_used) + first, np.cumsum(is_used, dtype=indices.dtype)[offsets] - 1
