"""The client's handle on a distributed matrix."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msparse._base import dtypes
from msparse._base.arrays import DType, Shape
from msparse._base.devices import CPU
from msparse._base.imports import import_extra, is_instance_if_loaded
from msparse._base.shapes import as_axes, as_integer
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import in_dtype
from msparse._core.handles import DenseLike, wrap
from msparse._core.operands import as_dense
from msparse._tensors.dense import Tensor
from msparse.interop.dask import _blocks, _cluster
from msparse.interop.dask._graph import lazy_product

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from distributed import Client

Operand: TypeAlias = "DenseLike | DaskArray"
Product: TypeAlias = "Tensor | DaskArray"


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
    _cluster.require_connected(client)

    if isinstance(matrix, list | tuple):
        if blocks is not None:
            raise TypeError("blocks= cuts one matrix, but a list holds the blocks already")
        lazy = import_extra("dask.delayed", "dask").Delayed, distributed.Future
        sources = _checked_sources(matrix, lazy)
    else:
        if blocks is not None and (blocks := as_integer(blocks, "blocks")) < 1:
            raise ValueError(f"blocks must be at least 1, not {blocks}")
        whole = _blocks.checked_matrix(matrix, "the matrix")
        sources = _blocks.split(whole, blocks or sum(_cluster.worker_threads(client).values()))
    handle = object.__new__(DistributedMatrix)
    handle._placed, handle._axis = _cluster.PlacedBlocks(client, sources), 1
    return handle


def _checked_sources(sources: Sequence[Any], lazy: tuple[type, ...]) -> Sequence[object]:
    if not sources:
        raise ValueError("the list of blocks is empty")
    for index, source in enumerate(sources):
        if not isinstance(source, (str, os.PathLike, *lazy)):
            kinds = "a path, a delayed object or a future"
            raise TypeError(f"block {index} must be {kinds}, not {type(source).__name__}")
    return [each if isinstance(each, lazy) else Path(each).absolute() for each in sources]


class DistributedMatrix:
    """A sparse matrix on Dask workers, made by `distribute`. It is a SciPy linear operator.

    A product with a `dask.array` is a lazy one, with a chunk beside each block. Any other product
    is a Tensor in the client's memory. Leaving a `with` block closes the matrix.
    """

    __module__ = "msparse.interop.dask"
    __slots__ = ("_axis", "_placed")
    __array_ufunc__ = None  # so that NumPy and Dask leave `array @ self` to __rmatmul__
    _axis: int  # the axis of the blocks along which the columns run: 0 in a transpose
    _placed: _cluster.PlacedBlocks

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("a DistributedMatrix is made by distribute(matrix, client)")

    @property
    def shape(self) -> Shape:
        """The shape of the whole matrix."""
        return self._placed.shape if self._axis else self._placed.shape[::-1]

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
        transposed._axis = 1 - self._axis
        return transposed

    def nnz(self) -> int:
        """The number of stored entries, after duplicates are added up."""
        return sum(outline.nnz for outline in self._placed.outlines)

    def mv(self, dense_vector: Operand) -> Product:
        """`self @ dense_vector`. Shape (N,) gives (M,), and shape (N, 1) gives (M, 1)."""
        if (vector := self._operand(dense_vector)).shape[1:] not in ((), (1,)):
            raise ValueError(f"mv takes a vector of shape (N,) or (N, 1), not {vector.shape}")
        return self._times(vector)

    def mm(self, matrix: Operand) -> Product:
        """`self @ matrix`, for a dense matrix."""
        if (dense := self._operand(matrix)).ndim != 2:
            raise ValueError(f"mm takes a matrix, not shape {dense.shape}: use mv for a vector")
        return self._times(dense)

    def __matmul__(self, other: Operand) -> Product:
        return self._times(self._operand(other))

    def __rmatmul__(self, other: Operand) -> Product:
        if (dense := self._operand(other)).shape[-1] != self.shape[0]:
            raise ValueError(f"cannot multiply shapes {dense.shape} and {self.shape}")
        return self.T._times(dense.T).T

    def matvec(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.mv(np.asarray(self._operand(x))).asnumpy()

    def matmat(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.mm(np.asarray(self._operand(x))).asnumpy()

    def rmatvec(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        return self.T.matvec(np.asarray(self._operand(x)).conj()).conj()

    def rmatmat(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        return self.T.matmat(np.asarray(self._operand(x)).conj()).conj()

    def sum(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Dense sums along `axis`, which stays with size 1 unless `keepdims` is False.

        With no axis the result has none. Bools and integers give int64.
        """
        self._placed.require_open()
        if not (axes := as_axes(axis, 2)):
            raise ValueError("a sum along no axes would make the whole matrix dense")
        stored = tuple(at if self._axis else 1 - at for at in axes)
        shape = tuple(self.shape[at] for at in range(2) if at not in axes)
        targets = self._placed.used(1 - stored[0]) if shape else [...] * len(self._placed.futures)
        wide = dtypes.widest_dtype(self.dtype)  # so that the client rounds only once
        shares = self._placed.shares(lambda _: (_blocks.sums, stored, wide), targets, wide.itemsize)
        sums = in_dtype(_blocks.added(shape, wide, shares), dtypes.sum_dtype(self.dtype))
        return wrap(np.expand_dims(sums, axes) if keepdims and axis is not None else sums)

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
        blocks = f"blocks={len(self._placed.futures)}" if self._placed.futures else "closed"
        contents = f"shape={self.shape}, dtype={self.dtype}, nnz={self.nnz()}"
        return f"DistributedMatrix({contents}, {blocks})"

    def _operand(self, data: Any) -> Any:
        """A NumPy array, or a dask.array of them."""
        if not is_instance_if_loaded(data, "dask.array", "Array"):
            if is_recording(dense := as_dense(data, "the dense operand", CPU, self.dtype)):
                raise RuntimeError(f"the dense operand {_blocks.NO_GRADIENTS}")
            data = dense._array
        elif type(data._meta) is not np.ndarray:
            found = type(data._meta).__name__
            raise TypeError(f"the dense operand's chunks must be NumPy arrays, not {found}")
        elif np.isnan(float(data.size)):
            raise ValueError("the operand's chunk sizes are unknown: call compute_chunk_sizes()")
        if data.ndim not in (1, 2):
            raise ValueError(f"the dense operand must have 1 or 2 axes, not shape {data.shape}")
        return data

    def _times(self, dense: Any) -> Product:
        placed, axis = self._placed, self._axis
        placed.require_open()
        if len(dense) != self.shape[1]:
            raise ValueError(f"cannot multiply shapes {self.shape} and {dense.shape}")
        dtype = dtypes.promote(self.dtype, dtypes.as_dtype(dense.dtype))
        if not isinstance(dense, np.ndarray):
            return lazy_product(placed, axis, dense, dtype)
        needed, targets = placed.used(axis), placed.used(1 - axis)
        call, row_bytes = (_blocks.multiply, axis, dtype), dense[:1].size * dtype.itemsize
        shares = placed.shares(lambda at: (*call, dense[needed[at]]), targets, row_bytes)
        return wrap(_blocks.added((self.shape[0], *dense.shape[1:]), dtype, shares))
