"""The conjugate of a tensor, and its real and imaginary parts."""

from msparse._base.arrays import Array
from msparse._core.autograd.graph import gradient_rule, record, unchanged
from msparse._core.backends import kernels_of
from msparse._core.handles import Dense, Tensor, wrap
from msparse._core.scoping import scoped


@scoped
def conj(tensor: Dense) -> Tensor:
    """A copy with each imaginary part negated."""
    return record(wrap(_conjugated(tensor._array)), (tensor, _conjugated))


@gradient_rule
def _conjugated(array: Array) -> Array:
    return kernels_of(array).xp.asarray(array.conj()) if array.dtype.kind == "c" else array.copy()


def real_part(tensor: Dense) -> Tensor:
    """A copy of the real parts."""
    return record(wrap(tensor._array.real.copy()), (tensor, unchanged))


def imaginary_part(tensor: Dense) -> Tensor:
    """A copy of the imaginary parts, or zeros for a real tensor."""
    return record(
        wrap(tensor._array.imag.copy()), (tensor, _imaginary_gradient, tensor._array.dtype.kind)
    )


@gradient_rule
def _imaginary_gradient(gradient: Array, kind: str) -> Array:
    if kind == "c":
        return gradient * -1j
    return kernels_of(gradient).zeros(gradient.shape, gradient.dtype)
