"""How NumPy's functions and operators treat a sparse tensor."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from msparse._core.handles import Sparse
from msparse._core.operands import as_dense
from msparse._devices import CPU
from msparse._grad_mode import no_grad
from msparse._tensors.dense_numpy import REFLECTED


def _ufunc(sparse: Any, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    """Serve `array + sparse` and its kin, `array += sparse` and `array -= sparse`."""
    left, outputs = inputs[0], keywords.pop("out", ())
    if method != "__call__" or keywords or not isinstance(left, np.ndarray | np.generic):
        return NotImplemented
    if not outputs:
        reflected = getattr(sparse, REFLECTED.get(ufunc, ""), None)
        return NotImplemented if reflected is None else reflected(left)
    if ufunc not in (np.add, np.subtract) or outputs[0] is not left:
        raise TypeError(f"{ufunc.__name__} in place needs a dense operand: call to_dense()")
    if not left.dtype.isnative:
        raise ValueError(f"the array must have this machine's byte order, not {left.dtype.str!r}")
    target = as_dense(left, "the array", CPU)
    (target.add_ if ufunc is np.add else target.sub_)(sparse.detach())
    return left


class _UfuncsForNumPyAlone:
    """NumPy asks the class. CuPy and masked arrays ask the instance, and defer when told None."""

    def __get__(self, sparse: Sparse | None, owner: type | None = None) -> Any:
        return _ufunc if sparse is None else None


def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    terms = a if dtype is None else a.astype(dtype)
    return _reduced(terms.sum, axis, keepdims).astype(np.zeros(0, a.dtype).sum(dtype=dtype).dtype)


def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_inexact(a, dtype).mean, axis, keepdims)


def _var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    return _reduced(_inexact(a, dtype).var, axis, keepdims, correction=ddof)


def _std(*arguments: Any, **keywords: Any) -> Any:
    return np.sqrt(_var(*arguments, **keywords))


def _max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(a.max, axis, keepdims)


def _min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(a.min, axis, keepdims)


def _inexact(sparse: Any, dtype: Any) -> Any:
    """NumPy averages integers in float64."""
    return sparse.to(dtype=np.float64 if dtype is None and sparse.dtype.kind in "biu" else dtype)


def _reduced(method: Any, axis: Any, keepdims: bool, **options: Any) -> Any:
    axes = tuple(range(method.__self__.ndim)) if axis is None else axis
    return np.asarray(method(axes, keepdims, **options))[()]


_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.mean: _mean,
    np.var: _var,
    np.std: _std,
    np.max: _max,
    np.amax: _max,
    np.min: _min,
    np.amin: _min,
}


class SparseNumPyMembers(Sparse):
    __slots__ = ()

    __array_ufunc__: Any = _UfuncsForNumPyAlone()

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        """Reductions by NumPy's rules, which keep no axis and divide a variance by n."""
        if function not in _REDUCTIONS:  # NumPy's own code, which may need only the shape or dtype
            return np.empty(0).__array_function__(function, (), arguments, keywords)
        with no_grad():
            return _REDUCTIONS[function](*arguments, **keywords)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} does not densify unasked: call to_dense()")
