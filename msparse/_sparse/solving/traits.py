"""What `solve` finds out about its matrix. Each trait is computed only if a method asks for it."""

import functools
from typing import NamedTuple

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._core.backends import in_dtype, kernels_for, kernels_of
from msparse._core.handles import CSRTensor, wrap, wrap_matrix
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving.foreign import Foreign
from msparse._sparse.solving.operators import Product
from msparse._sparse.solving.systems import Space, solution_dtype

_LARGEST_BLOCK = 6  # the unknowns at a node of a shell
_LEAST_IN_BLOCKS = 0.8  # the share of the nodes whose rows must be alike. The rest may be fixed


class Traits:
    """Of a matrix-free operator, whose `space` has the dtype of the solution."""

    def __init__(self, A: Product | Foreign, space: Space) -> None:
        self.A, self.space, self.kernels = A, space, kernels_for(space.device)
        self._rounding = float(np.finfo(space.dtype).eps)

    @functools.cached_property
    def sizes(self) -> Array:
        """A positive number for each row, in the units of its diagonal element."""
        return self.kernels.xp.ones(self.space.size, np.finfo(self.space.dtype).dtype)

    @property
    def is_hermitian(self) -> bool:
        """Rounding in the assembly does not count."""
        return self.asymmetry <= self._rounding**0.7

    @functools.cached_property
    def asymmetry(self) -> float:
        """From 0 if the scaled matrix is Hermitian, to 2 if it is skew. It takes two products."""
        noise = self.kernels.from_host(np.random.default_rng(0).random(self.space.size) - 0.5)
        first = in_dtype(noise / self.kernels.xp.sqrt(self.sizes), self.space.dtype)
        image = self.A(first)
        second = image / self.sizes
        one = self.kernels.inner_products(first, self.A(second)).item()
        other = self.kernels.inner_products(image, second).item()
        return abs(one - other) / (abs(other) or 1)


class MatrixTraits(Traits):
    """Of a matrix, which is solved in double precision whatever its dtype."""

    A: Product

    def __init__(self, csr: CSRIndex, values: Array, space: Space) -> None:
        self.csr, wide = csr, dtypes.widest_dtype(space.dtype)
        self._values = in_dtype(values, dtypes.widest_dtype(solution_dtype(values.dtype)))
        super().__init__(Product(csr, in_dtype(self._values, wide)), space._replace(dtype=wide))
        self._rounding = float(np.finfo(space.dtype).eps)

    @property
    def matrix(self) -> CSRTensor:
        return wrap_matrix(self.csr, wrap(self._values))

    @functools.cached_property
    def diagonal(self) -> Array:
        return Factor(self.csr, self.A.values).diagonal()

    @functools.cached_property
    def sizes(self) -> Array:
        """Where the diagonal is 0, as at a saddle point, elimination would leave about this."""
        sizes, xp = abs(self.diagonal), self.kernels.xp
        if sizes.min() > 0:
            return sizes
        left = Product(self.csr, abs(self.A.values))(xp.where(sizes > 0, sizes**-0.5, 0)) ** 2
        return xp.where(sizes > 0, sizes, xp.where((left > 0) & xp.isfinite(left), left, 1))


class Band(NamedTuple):
    """How far the entries reach from the diagonal."""

    below: int
    above: int


@planned
def band(matrix: CSRIndex) -> Band:
    """An empty row may widen it."""
    if not matrix.nnz:
        return Band(0, 0)
    firsts = _columns_at(matrix, matrix.indptr[:-1])
    lasts = _columns_at(matrix, matrix.indptr[1:] - 1)
    rows = kernels_of(firsts).xp.arange(matrix.rows, dtype=firsts.dtype)
    return Band(max((rows - firsts).max().item(), 0), max((lasts - rows).max().item(), 0))


@planned
def block_size(matrix: CSRIndex) -> int:
    """The unknowns at each node of a mesh, whose rows have the same length and first column."""
    if not matrix.nnz:
        return 1
    lengths = matrix.indptr[1:] - matrix.indptr[:-1]
    firsts = _columns_at(matrix, matrix.indptr[:-1])
    is_like_next = (lengths[:-1] == lengths[1:]) & (firsts[:-1] == firsts[1:])
    for size in range(_LARGEST_BLOCK, 1, -1):
        least = _LEAST_IN_BLOCKS * matrix.rows / size
        if matrix.rows % size == 0 and all(
            is_like_next[place::size].sum() >= least for place in range(size - 1)
        ):
            return size
    return 1


def _columns_at(matrix: CSRIndex, entries: Array) -> Array:
    return kernels_of(entries).gather(matrix.indices, entries.clip(0, matrix.nnz - 1))
