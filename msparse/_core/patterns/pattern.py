"""Where a sparse tensor stores entries. Patterns are valid, immutable and freely shared."""

import abc
import math
from typing import Self

from msparse._base.arrays import Array, DType, Shape, position_dtype
from msparse._base.csr_index import CSRIndex, is_in_proportion
from msparse._base.devices import Device
from msparse._base.dtypes import index_dtype_for, int64
from msparse._base.lazy import lazy
from msparse._base.plans import PlanCache, planned
from msparse._core.backends import device_of, kernels_of, transfer
from msparse._core.patterns.coordinates import Coordinates, is_increasing, ravel, unravel

_MAX_ANCESTORS = 8  # without a limit, `B = B.T` in a loop would keep every pattern alive


class Pattern(PlanCache, abc.ABC):
    """The first `sparse_ndim` axes of `shape` are indexed; each entry is dense along the rest.

    Indices are held in the width that kernels want. `index_dtype` is what users see.
    """

    def __init__(self, shape: Shape, sparse_ndim: int, index_dtype: DType, indices: Array) -> None:
        super().__init__(indices)
        self.shape = shape
        self.sparse_ndim = sparse_ndim
        self.sparse_shape, self.entry_shape = shape[:sparse_ndim], shape[sparse_ndim:]
        self.index_dtype = index_dtype
        self.nnz = len(indices)
        self.device = device_of(indices)
        self.kernels = kernels_of(indices)
        self.ancestors = 0  # the length of the chain of patterns whose plans hold this one

    @classmethod
    @abc.abstractmethod
    def from_sorted(cls, coordinates: Coordinates, shape: Shape, index_dtype: DType) -> Self:
        """The pattern of sorted, distinct coordinates, with `index_dtype` widened if need be."""

    @abc.abstractmethod
    def coordinates(self) -> Coordinates:
        """The position of each entry along each sparse axis."""

    @property
    @abc.abstractmethod
    def nbytes(self) -> int:
        """The size of the indices."""

    @abc.abstractmethod
    def to(self, device: Device) -> Self:
        """A copy on another device."""

    @lazy
    def is_canonical(self) -> bool:
        """Whether the entries are sorted and distinct."""
        return is_increasing(self.coordinates())

    @lazy
    def plain_matrix(self) -> CSRIndex | None:
        """The CSR index, if this is one matrix that kernels can read as it stands."""
        return None

    def known_canonical(self, is_canonical: bool = True) -> Self:
        """Record that this pattern is sorted and distinct, so that it need not be checked."""
        if is_canonical:
            self.is_canonical = True
        return self

    def adopt(self, derived: "Pattern") -> bool:
        """Count `derived` as kept alive by a plan of this pattern, unless the chain is too long."""
        if self.ancestors == _MAX_ANCESTORS:
            return False
        derived.ancestors = self.ancestors + 1
        return True

    def _admits(self, plan: object) -> bool:
        rows = self.csr.rows if isinstance(self, CSRPattern) else 0
        derived = getattr(plan, "pattern", plan)
        if not is_in_proportion(plan, self.nnz + rows):
            return False
        return not isinstance(derived, Pattern) or self.adopt(derived)


class COOPattern(Pattern):
    """A list of coordinates."""

    def __init__(self, coordinates: Coordinates, shape: Shape, index_dtype: DType) -> None:
        super().__init__(shape, len(coordinates), index_dtype, coordinates[0])
        self._coordinates = [
            self.kernels.contiguous(positions.astype(position_dtype(extent), copy=False))
            for positions, extent in zip(coordinates, self.sparse_shape, strict=True)
        ]

    @classmethod
    def from_sorted(cls, coordinates: Coordinates, shape: Shape, index_dtype: DType) -> Self:
        return cls.widened(coordinates, shape, index_dtype).known_canonical()

    @classmethod
    def widened(cls, coordinates: Coordinates, shape: Shape, index_dtype: DType) -> Self:
        largest = max(shape[: len(coordinates)]) - 1
        return cls(coordinates, shape, index_dtype_for(largest, index_dtype))

    def coordinates(self) -> Coordinates:
        return self._coordinates

    @property
    def nbytes(self) -> int:
        return sum(positions.nbytes for positions in self._coordinates)

    def to(self, device: Device) -> Self:
        moved = [transfer(positions, device) for positions in self._coordinates]
        return type(self)(moved, self.shape, self.index_dtype)

    @property
    @planned
    def public_indices(self) -> Array:
        """One row for each entry."""
        return self.kernels.xp.stack(self._coordinates, axis=1).astype(self.index_dtype, copy=False)


class RowPattern(COOPattern):
    """A list of rows: coordinates along the first axis alone."""


class CSRPattern(Pattern):
    """Compressed rows. The matrices of a batch are stacked in one tall `csr`."""

    def __init__(self, csr: CSRIndex, shape: Shape, sparse_ndim: int, index_dtype: DType) -> None:
        super().__init__(shape, sparse_ndim, index_dtype, csr.indices)
        self.csr = csr

    @classmethod
    def from_sorted(cls, coordinates: Coordinates, shape: Shape, index_dtype: DType) -> Self:
        *row_shape, columns = shape[: len(coordinates)]
        kernels = kernels_of(coordinates[0])
        rows = flat_rows(coordinates, shape)
        indptr = kernels.compress_rows(rows, math.prod(row_shape))
        csr = CSRIndex(indptr, coordinates[-1], columns)
        return cls.widened(csr, shape, len(coordinates), index_dtype).known_canonical()

    @classmethod
    def widened(cls, csr: CSRIndex, shape: Shape, sparse_ndim: int, index_dtype: DType) -> Self:
        largest = max(csr.nnz, csr.columns - 1)
        return cls(csr, shape, sparse_ndim, index_dtype_for(largest, index_dtype))

    def coordinates(self) -> Coordinates:
        rows = self.kernels.expand_rows(self.csr)
        return [*unravel(rows, self.sparse_shape[:-1]), self.csr.indices]

    @property
    def nbytes(self) -> int:
        return self.csr.nbytes

    def to(self, device: Device) -> Self:
        indptr, indices = self.csr.indptr, self.csr.indices
        moved = CSRIndex(transfer(indptr, device), transfer(indices, device), self.csr.columns)
        return type(self)(moved, self.shape, self.sparse_ndim, self.index_dtype)

    @lazy
    def is_canonical(self) -> bool:
        return self.kernels.has_increasing_rows(self.csr)

    @lazy
    def plain_matrix(self) -> CSRIndex | None:
        return self.csr if len(self.shape) == 2 and self.is_canonical else None

    @property
    @planned
    def public_indices(self) -> Array:
        return self.csr.indices.astype(self.index_dtype, copy=False)

    @property
    @planned
    def public_indptr(self) -> Array:
        """Row pointers that restart at 0 for each matrix of a batch."""
        indptr = self.csr.indptr
        if self.sparse_ndim == 2:
            return indptr.astype(self.index_dtype, copy=False)
        matrices, rows = math.prod(self.sparse_shape[:-2]), self.sparse_shape[-2]
        restarting = self.kernels.zeros((matrices, rows + 1), self.index_dtype)
        if rows:
            restarting[:, 1:] = indptr[1:].reshape(matrices, rows) - indptr[:-1:rows, None]
        return restarting.reshape(-1)


def flat_rows(coordinates: Coordinates, shape: Shape) -> Array:
    """Each entry's row, counted through the whole batch. Raises if row pointers cannot fit."""
    row_shape = shape[: len(coordinates) - 1]
    kernels_of(coordinates[0]).require_room((math.prod(row_shape) + 1,), int64)
    return ravel(coordinates[:-1], row_shape)
