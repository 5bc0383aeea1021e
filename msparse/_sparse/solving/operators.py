"""Matrices and preconditioners, as functions of a contiguous vector that they leave unchanged."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.grad_mode import no_grad
from msparse._core.backends import contiguous_in, device_of, in_dtype, kernels_of
from msparse._core.handles import CSRTensor, wrap
from msparse._core.operands import as_dense
from msparse._core.scoping import call_back
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving.krylov import Operator
from msparse._sparse.solving.magnitudes import is_moderate, norm_of, unit_for
from msparse._sparse.solving.systems import Space
from msparse._sparse.solving.triangular import Sweep

_PRODUCTS_BEFORE_OPTIMIZING = 70  # about what it takes a new layout to repay its cost


class Transposable(Protocol):
    def __call__(self, x: Array) -> Array: ...

    def transposed(self) -> Operator | None:
        """The transposed operator, or None if that is unknown."""


class Solving(Protocol):
    """An operator of msparse's own, which also takes a matrix of columns, in any layout."""

    def __call__(self, x: Array) -> Array: ...

    def transposed(self) -> "Solving": ...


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


class Foreign:
    """A user's function of tensors, or a `LinearOperator` of arrays. It is given a copy of `x`."""

    def __init__(self, function: Any, takes_arrays: bool) -> None:
        self._function, self._takes_arrays = function, takes_arrays

    def __call__(self, x: Array) -> Array:
        with no_grad():
            returned = call_back(self._function, x.copy() if self._takes_arrays else wrap(x.copy()))
            result = as_dense(returned, "the result of M", device_of(x), x.dtype)._array
        if result.shape != x.shape:
            raise ValueError(f"M must return a vector of shape {x.shape}, not {result.shape}")
        if not dtypes.can_cast(result.dtype, x.dtype):
            raise TypeError(f"M returned {result.dtype} in a {x.dtype} solve: make b complex")
        return contiguous_in(result, x.dtype)

    def transposed(self) -> Operator | None:
        """The transposed operator, or None if the function has no `rmatvec`."""
        if not self._takes_arrays:
            return None
        try:  # SciPy has no other way to tell
            self._function.rmatvec(np.zeros(self._function.shape[0], self._function.dtype))
        except NotImplementedError:
            return None
        return conjugated(Foreign(self._function.rmatvec, takes_arrays=True))


class Identity:
    def __call__(self, x: Array) -> Array:
        return x

    def transposed(self) -> "Identity":
        return self


def conjugated(operator: Operator) -> Operator:
    return lambda x: operator(x.conj()).conj()


def moderated(A: Product, M: Operator) -> tuple[Operator, Operator, float]:
    """`A / scale`, a multiple of `M`, and `scale`, such that squares of their products fit.

    A Krylov method takes the same steps for any multiple of `M`. Most systems are left as they are.
    """
    dtype, size, scale = A.values.dtype, A.norm / math.sqrt(A.csr.rows or 1), 1.0
    if not is_moderate(size, dtype):
        scale = unit_for(size, dtype)
        A, size = Product(A.csr, A.values / scale), size / scale
    if isinstance(M, Identity):
        return A, M, scale
    divisor = None

    def precondition(x: Array) -> Array:
        nonlocal divisor
        result = M(x)
        if divisor is None:  # the first x has a norm near 1
            gain = size * norm_of(result)
            divisor = 1.0 if is_moderate(gain, dtype) else unit_for(gain, dtype)
        return result if divisor == 1 else result / divisor

    return A, precondition, scale
