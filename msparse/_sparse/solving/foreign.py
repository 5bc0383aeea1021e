"""A user's function or `LinearOperator`, as an operator that a Krylov method can trust."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.backend import Backend
from msparse._base.devices import CPU
from msparse._base.imports import is_instance_if_loaded
from msparse._core.autograd.grad_mode import no_grad
from msparse._core.backends import device_of, kernels_of
from msparse._core.handles import Tensor, wrap
from msparse._core.operands import as_dense
from msparse._core.scoping import call_back


@dataclasses.dataclass
class Foreign:
    """The function gets a copy of `x`, and its result is copied, so it may reuse either's memory.

    Args:
        name: The operand's name, "A" or "M".
        adjoint: Applies the conjugate transpose, as SciPy's `rmatvec` does.
        dtype: What a `LinearOperator` declares.
        takes_tensors: Whether to offer the function a `Tensor` before an array.
    """

    name: str
    size: int
    function: Callable[[Any], Any]
    adjoint: Callable[[Any], Any] | None
    dtype: DType | None = None
    takes_tensors: bool = False
    is_conjugated: bool = False
    _convert: Callable[[Array], object] | None = None  # to the kind of operand that it has taken

    def __call__(self, x: Array) -> Array:
        x = x.conj() if self.is_conjugated else x
        with no_grad():
            # A real operator may refuse complex numbers, or drop their imaginary parts.
            if self.dtype is not None and (self.dtype.kind, x.dtype.kind) == ("f", "c"):
                result = self._copied_product(x.real, x.dtype)
                result += 1j * self._copied_product(x.imag, x.dtype)
            else:
                result = self._copied_product(x, x.dtype)
        return result.conj() if self.is_conjugated else result

    def product(self, x: Array) -> Tensor:
        """What the function returns, with any history that it has recorded."""
        result = as_dense(self._call(x), f"the result of {self.name}", device_of(x), x.dtype)
        if result.shape != x.shape:
            raise ValueError(
                f"{self.name} must return a vector of shape {x.shape}, not {result.shape}"
            )
        return result

    def sample(self, dtype: DType, kernels: Backend) -> Array:
        """The product with a fixed, irregular vector, which shows whether the operator changes."""
        noise = np.random.default_rng(0).normal(size=self.size)
        return self(kernels.from_host(noise.astype(dtype)))

    def conjugated(self) -> "Foreign":
        return dataclasses.replace(self, is_conjugated=not self.is_conjugated)

    def transposed(self) -> "Foreign | None":
        """The transposed operator, or None if it has no `rmatvec`."""
        if self.adjoint is None:
            return None
        if not self.takes_tensors:
            try:  # SciPy has no other way to tell
                self.adjoint(np.zeros(self.size, self.dtype))
            except NotImplementedError:
                return None
        swapped = dataclasses.replace(
            self, function=self.adjoint, adjoint=self.function, _convert=None
        )
        return swapped.conjugated()

    def _copied_product(self, x: Array, dtype: DType) -> Array:
        result = self.product(x)._array
        found = f"{self.name} returned {result.dtype} in a {dtype} solve"
        if not dtypes.can_cast(result.dtype, dtype):
            raise TypeError(f"{found}: make b complex")
        if not dtypes.can_cast(x.dtype, result.dtype):
            raise TypeError(f"{found}, so it is not linear")
        if self.name == "A" and np.finfo(result.dtype).eps > np.finfo(dtype).eps:
            raise TypeError(f"{found}, which has more precision: convert b to {result.dtype}")
        return kernels_of(x).cast(result, dtype)

    def _call(self, x: Array) -> object:
        """The first call finds out whether the function insists on another kind of operand."""
        if self._convert:
            return call_back(self.function, self._convert(x.copy()))
        refusal: Exception | None = None
        for convert in self._conversions(x):
            try:
                result = call_back(self.function, convert(x.copy()))
            except Exception as error:
                if refusal:
                    refusal.add_note(f"A second try, with a NumPy array, raised {error!r}")
                    break
                if not _is_refusal(error):
                    raise
                refusal = error
            else:
                self._convert = convert
                return result
        assert refusal
        raise refusal

    def _conversions(self, x: Array) -> list[Callable[[Array], object]]:
        if self.takes_tensors:
            return [wrap, np.asarray] if device_of(x) is CPU else [wrap]
        if self.dtype is None or self.dtype.kind != x.dtype.kind or self.dtype == x.dtype:
            return [np.asarray]
        return [np.asarray, lambda array: array.astype(self.dtype)]


def _is_refusal(error: Exception) -> bool:
    """Whether a function may have raised `error` because of its operand's type."""
    is_numbas = is_instance_if_loaded(error, "numba", "TypingError")
    return is_numbas or isinstance(error, TypeError | AttributeError)
