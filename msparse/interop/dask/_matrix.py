"""The client's handle on a distributed matrix."""

import copy
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from msparse import kernels_cpu
from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import CPU
from msparse._base.imports import import_extra
from msparse._base.shapes import as_axes, as_integer
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import in_dtype
from msparse._core.handles import DenseLike, wrap
from msparse._core.operands import as_dense
from msparse._tensors.dense import Tensor
from msparse.interop.dask import _blocks
from msparse.interop.dask._cluster import PlacedBlocks, require_connected, worker_threads

if TYPE_CHECKING:
    from distributed import Client


def distribute(
    matrix: object, client: "Client", *, blocks: int | None = None
) -> "DistributedMatrix":
    """Put a copy of a sparse matrix on the workers of a `dask.distributed.Client`, in row blocks.

    A 2-D sparse tensor or SciPy array is cut into at most `blocks` blocks of equal work, by
    default one for each worker thread. A list gives the blocks themselves, from top to bottom:
    paths for `msparse.load`, or delayed objects or futures of sparse matrices. Workers build
    these, and they never reach the client.
    """
    distributed = import_extra("distributed", "dask")
    if not isinstance(client, distributed.Client):
        raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    if client.asynchronous:
        raise ValueError("client is asynchronous, but products wait for their results")
    require_connected(client)

    if isinstance(matrix, list | tuple):
        if blocks is not None:
            raise TypeError("blocks= cuts one matrix, but a list holds the blocks already")
        lazy = import_extra("dask.delayed", "dask").Delayed, distributed.Future
        sources = _checked_sources(matrix, lazy)
    elif _blocks.is_sparse(matrix):
        if blocks is not None and (blocks := as_integer(blocks, "blocks")) < 1:
            raise ValueError(f"blocks must be at least 1, not {blocks}")
        whole = _blocks.checked_matrix(matrix, "the matrix")
        sources = _blocks.split(whole, blocks or sum(worker_threads(client).values()))
    else:
        raise TypeError(
            f"distribute takes a sparse matrix or a list of blocks, not {type(matrix).__name__}"
        )
    return DistributedMatrix._of(PlacedBlocks(client, sources))


def _checked_sources(sources: Sequence[Any], lazy: tuple[type, ...]) -> Sequence[object]:
    if not sources:
        raise ValueError("the list of blocks is empty")
    for index, source in enumerate(sources):
        if not isinstance(source, (str, os.PathLike, *lazy)):
            raise TypeError(
                f"block {index} must be a path, a delayed object or a future, "
                f"not {type(source).__name__}"
            )
    return [each if isinstance(each, lazy) else Path(each).absolute() for each in sources]


class DistributedMatrix:
    """A sparse matrix on Dask workers, made by `distribute`. It is a SciPy linear operator.

    Dense operands and results are in the client's memory. Leaving a `with` block closes it.
    """

    __module__ = "msparse.interop.dask"
    __slots__ = ("_is_transposed", "_placed", "_starts")
    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to __rmatmul__
    _is_transposed: bool
    _placed: PlacedBlocks
    _starts: list[int]  # the first row of each block, and then the number of rows

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("a DistributedMatrix is made by distribute(matrix, client)")

    @classmethod
    def _of(cls, placed: PlacedBlocks) -> Self:
        first = placed.outlines[0]
        for index, outline in enumerate(placed.outlines):
            if (outline.shape[1], outline.dtype) != (first.shape[1], first.dtype):
                placed.close()
                error = TypeError if outline.shape[1] == first.shape[1] else ValueError
                raise error(
                    f"block {index} has {outline.shape[1]} columns of {outline.dtype}, "
                    f"but block 0 has {first.shape[1]} columns of {first.dtype}"
                )
        self = object.__new__(cls)
        self._placed, self._is_transposed = placed, False
        self._starts = [0, *itertools.accumulate(outline.shape[0] for outline in placed.outlines)]
        return self

    @property
    def shape(self) -> Shape:
        """The shape of the whole matrix."""
        shape = self._starts[-1], self._placed.outlines[0].shape[1]
        return shape[::-1] if self._is_transposed else shape

    @property
    def ndim(self) -> int:
        """Always 2."""
        return 2

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self._placed.outlines[0].dtype

    @property
    def T(self) -> Self:
        """The transpose. It shares the blocks, so it is free, and closing either closes both."""
        transposed = copy.copy(self)
        transposed._is_transposed = not self._is_transposed
        return transposed

    def nnz(self) -> int:
        """The number of stored entries, after duplicates are added up."""
        return sum(outline.nnz for outline in self._placed.outlines)

    def mv(self, dense_vector: DenseLike) -> Tensor:
        """`self @ dense_vector`. Shape (N,) gives (M,), and shape (N, 1) gives (M, 1)."""
        vector = self._operand(dense_vector)
        if vector.shape[1:] not in ((), (1,)):
            raise ValueError(f"mv takes a vector of shape (N,) or (N, 1), not {vector.shape}")
        return wrap(self._times(vector))

    def mm(self, matrix: DenseLike) -> Tensor:
        """`self @ matrix`, for a dense matrix."""
        dense = self._operand(matrix)
        if dense.ndim != 2:
            raise ValueError(f"mm takes a matrix, not shape {dense.shape}: use mv for a vector")
        return wrap(self._times(dense))

    def __matmul__(self, other: DenseLike) -> Tensor:
        return wrap(self._times(self._operand(other)))

    def __rmatmul__(self, other: DenseLike) -> Tensor:
        dense = self._operand(other)
        if dense.shape[-1] != self.shape[0]:
            raise ValueError(f"cannot multiply shapes {dense.shape} and {self.shape}")
        return wrap(self.T._times(dense.T).T)

    def matvec(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.mv(x).asnumpy()

    def matmat(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.mm(x).asnumpy()

    def rmatvec(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        return _conjugate(self.T.matvec(_conjugate(self._operand(x))))

    def rmatmat(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        return _conjugate(self.T.matmat(_conjugate(self._operand(x))))

    def sum(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Dense sums along `axis`, which stays with size 1 unless `keepdims` is False.

        With no axis the result has none. Bools and integers give int64.
        """
        self._placed.require_open()
        axes = as_axes(axis, 2)
        if not axes:
            raise ValueError("a sum along no axes would make the whole matrix dense")
        kept = [each for each in range(2) if each not in axes]
        dtype = dtypes.widest_dtype(self.dtype)
        sums = kernels_cpu.zeros(tuple(self.shape[each] for each in kept), dtype)
        stored_axes = tuple(self._stored(each) for each in axes)
        parts = self._placed.map(_blocks.sum_along, stored_axes, bytes_per_row=dtype.itemsize)
        for index, part in parts:
            self._add(sums, part, index, kept[0] if kept else None)
        if keepdims and axis is not None:
            sums = sums.reshape([self.shape[each] if each in kept else 1 for each in range(2)])
        return wrap(in_dtype(sums, dtypes.sum_dtype(self.dtype)))

    def close(self) -> None:
        """Free the blocks now, rather than when the last reference to them goes."""
        self._placed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a DistributedMatrix stays on its workers, and cannot become an array")

    def __repr__(self) -> str:
        blocks = "closed" if self._placed.is_closed else f"blocks={len(self._placed.outlines)}"
        contents = f"shape={self.shape}, dtype={self.dtype}, nnz={self.nnz()}"
        return f"DistributedMatrix({contents}, {blocks})"

    def _operand(self, data: DenseLike) -> Array:
        dense = as_dense(data, "the dense operand", CPU, self.dtype)
        if is_recording(dense):
            raise RuntimeError(
                "the dense operand requires grad, which workers cannot give: call .detach()"
            )
        if dense.ndim not in (1, 2):
            raise ValueError(f"the dense operand must have 1 or 2 axes, not shape {dense.shape}")
        return dense._array

    def _times(self, dense: Array) -> Array:
        self._placed.require_open()
        if len(dense) != self.shape[1]:
            raise ValueError(f"cannot multiply shapes {self.shape} and {dense.shape}")
        dtype = dtypes.promote(self.dtype, dense.dtype)
        working = dtypes.arithmetic_dtype(dtype)
        product = kernels_cpu.zeros((self.shape[0], *dense.shape[1:]), working)

        def needed_rows(index: int) -> Array:
            selection, rows = self._facing(dense, index, axis=1)
            return selection.take(rows)

        if product.size:
            for index, part in self._placed.map(
                _blocks.multiply,
                self._is_transposed,
                working,
                bytes_per_row=math.prod(dense.shape[1:]) * working.itemsize,
                operand=needed_rows,
            ):
                self._add(product, part, index, axis=0)
        return in_dtype(product, dtype)

    def _stored(self, axis: int) -> int:
        """The axis of the blocks that is this matrix's `axis`."""
        return 1 - axis if self._is_transposed else axis

    def _facing(self, array: Array, index: int, axis: int) -> tuple[_blocks.Selection, Array]:
        """For an array that runs along `axis`: a block's selection, and the view it applies to."""
        stored = self._stored(axis)
        selection = self._placed.outlines[index].used[stored]
        return selection, array if stored else array[self._starts[index] :]

    def _add(self, total: Array, part: Array, index: int, axis: int | None) -> None:
        with np.errstate(all="ignore"):
            if axis is None:
                total += part
            else:
                selection, rows = self._facing(total, index, axis)
                selection.add(rows, part)


def _conjugate(array: Array) -> Array:
    return array.conj() if array.dtype.kind == "c" else array
