"""Matrices and preconditioners, as functions of a contiguous vector that they leave unchanged."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from msparse._base.arrays import Array, DType
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import CSRTensor
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving.foreign import Foreign
from msparse._sparse.solving.krylov import Operator
from msparse._sparse.solving.magnitudes import is_moderate, norm_of, unit_for
from msparse._sparse.solving.systems import Space
from msparse._sparse.solving.triangular import Sweep

_PRODUCTS_BEFORE_OPTIMIZING = 70  # about what it takes a new layout to repay its cost


class Solving(Protocol):
    """An operator of msparse's own, which also takes a matrix of columns, in any layout."""

    def __call__(self, x: Array) -> Array: ...

    def transposed(self) -> "Solving": ...


Transposable: TypeAlias = "Solving | Product | Foreign"


class Inverse(Protocol):
    """What a `Preconditioner` holds."""

    space: Space

    def operator(self, dtype: DType) -> Solving:
        """For vectors of `dtype`, which is at least as wide as its own."""

    def details(self) -> str:
        """What follows the shape and the dtype in a `repr`."""


class Product:
    """Multiplication by a matrix, which switches to an optimized layout in a long solve."""

    def __init__(self, csr: CSRIndex, values: Array, optimized_mv: BoundMV | None = None) -> None:
        self._kernels, self.csr, self._uses = kernels_of(values), csr, 0
        self.values, self._optimized_mv = self._kernels.contiguous(values), optimized_mv

    @classmethod
    def of(cls, matrix: CSRTensor, dtype: DType) -> "Product":
        optimized_mv = matrix._optimized_mv if matrix.dtype == dtype else None
        return cls(matrix._pattern.csr, in_dtype(matrix._values._array, dtype), optimized_mv)

    def __call__(self, x: Array) -> Array:
        out = self._kernels.empty(x.shape, x.dtype)
        if self._optimized_mv:
            self._optimized_mv(x, out, None)
            return out
        self._kernels.mv(self.csr, self.values, None, x, out, None)
        self._uses += 1
        if self._uses == _PRODUCTS_BEFORE_OPTIMIZING:
            self._optimized_mv = self._kernels.optimized_mv(self.csr, self.values)
        return out

    def transposed(self) -> "Product":
        return Product(*Factor(self.csr, self.values).transposed())

    @functools.cached_property
    def norm(self) -> float:
        """The Frobenius norm."""
        return norm_of(self.values)


class Substitution:
    """Division by a product of triangular factors, whose pivots are known not to be 0."""

    def __init__(self, sweeps: Sequence[Sweep]) -> None:
        self._sweeps = sweeps

    def __call__(self, x: Array) -> Array:
        for sweep in self._sweeps:
            if sweep.is_unit or sweep.csr.nnz > sweep.csr.rows or x.ndim > 1:
                x, _ = sweep.run(x)
            else:
                x = kernels_of(x).divide(kernels_of(x).contiguous(x), sweep.values)
        return x

    def transposed(self) -> "Substitution":
        return Substitution([sweep.transposed() for sweep in reversed(self._sweeps)])


class Identity:
    def __call__(self, x: Array) -> Array:
        return x

    def transposed(self) -> "Identity":
        return self


def conjugated(operator: Operator) -> Operator:
    return lambda x: operator(x.conj()).conj()


def moderated(
    A: Operator, M: Operator, dtype: DType
) -> tuple[Operator, Operator, Callable[[], float]]:
    """`A / scale`, a multiple of `M`, and `scale`, such that squares of their products fit.

    A Krylov method takes the same steps for any multiple of `M`. Most systems are left as they are.
    The scale of a matrix-free `A` is known only after its first product.
    """
    if not isinstance(A, Product):
        free = _Moderated(A, 1.0)
        return free, M if isinstance(M, Identity) else _Moderated(M, 1.0), lambda: free.divisor
    size, scale = A.norm / math.sqrt(A.csr.rows or 1), 1.0
    if not is_moderate(size, dtype):
        scale = unit_for(size, dtype)
        A, size = Product(A.csr, A.values / scale), size / scale
    return A, M if isinstance(M, Identity) else _Moderated(M, size), lambda: scale


class _Moderated:
    """An operator divided by a power of two, so that its first result times `size` is moderate."""

    def __init__(self, operator: Operator, size: float) -> None:
        self._operator, self._size, self.divisor = operator, size, 0.0

    def __call__(self, x: Array) -> Array:
        result = self._operator(x)
        if not self.divisor:
            gain = self._size * norm_of(result)
            self.divisor = 1.0 if is_moderate(gain, x.dtype) else unit_for(gain, x.dtype)
        return result if self.divisor == 1 else result / self.divisor
