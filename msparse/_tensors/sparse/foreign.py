"""What a sparse tensor does for code that takes it for a NumPy array or a SciPy matrix."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from msparse._base.devices import CPU
from msparse._base.shapes import AxesLike
from msparse._core.autograd.grad_mode import no_grad
from msparse._core.handles import Sparse, SparseTensor, own_values
from msparse._core.operands import as_dense
from msparse._tensors.dense.numpy_protocols import REFLECTED, UfuncHandler

_FOR_SCIPY_CODE = (
    "pass A.to_scipy(), and call msparse.interop.scipy.accelerate() to keep msparse's speed"
)
_SPELLINGS = {
    "A.values": "data",
    "A.to_coo().indices": "row col coords",
    "A.to_dense().asnumpy()": "toarray todense A",
    "A.to_csr()": "tocsr",
    "A.to_coo()": "tocoo",
    "A.to_scipy().{name}()": "tocsc tobsr todia todok tolil",
    "A.to_csr() or A.to_coo()": "asformat",
    "A.is_sparse_csr() or A.is_sparse_coo()": "format getformat",
    "A @ x": "dot",
    "A.T": "transpose",
    "A.nnz()": "getnnz",
    "A[i : i + 1]": "getrow",
    "A[:, j : j + 1]": "getcol",
    "A = A.coalesce()": "sum_duplicates sort_indices sorted_indices",
    "A.is_coalesced()": "has_canonical_format has_sorted_indices",
    "A.conj()": "conjugate",
    "A = A.with_diagonal(d)": "setdiag",
    "A**p": "power",
    "msparse.sparse.reshape(A, shape)": "reshape",
    "msparse.sparse.{name}(A)": "sqrt log1p expm1 sin sinh tan tanh deg2rad rad2deg",
}
_OURS = {
    name: ours.format(name=name) for ours, names in _SPELLINGS.items() for name in names.split()
}
_REDUCTIONS: dict[object, str] = {
    np.sum: "sum",
    np.mean: "mean",
    np.var: "var",
    np.std: "var",
    np.max: "max",
    np.amax: "max",
    np.min: "min",
    np.amin: "min",
}


def _ufunc(
    sparse: SparseTensor, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any
) -> Any:
    """Serve operators such as `array + sparse`, and `array += sparse` and `array -= sparse`."""
    left, outputs = inputs[0], keywords.pop("out", ())
    reflected = getattr(sparse, REFLECTED.get(ufunc, ""), None)
    is_operator = (
        method == "__call__" and not keywords and isinstance(left, np.ndarray | np.generic)
    )
    if not (is_operator and reflected):
        raise TypeError(
            f"numpy.{ufunc.__name__} cannot take this {type(sparse).__name__}: "
            "use its own operators and methods, or call to_dense()"
        )
    if not outputs:
        return reflected(left if left.ndim else left[()])  # NumPy wraps the scalar of a comparison
    if ufunc not in (np.add, np.subtract) or outputs[0] is not left:
        raise TypeError(f"{ufunc.__name__} in place needs a dense operand: call to_dense()")
    if not left.dtype.isnative:
        raise ValueError(f"the array must have this machine's byte order, not {left.dtype.str!r}")
    target = as_dense(left, "the array", CPU)
    (target.add_ if ufunc is np.add else target.sub_)(sparse.detach())
    return left


def _reduce(
    function: Callable[..., Any],
    a: SparseTensor,
    axis: AxesLike = None,
    keepdims: bool = False,
    **options: Any,
) -> Any:
    name, dtype = _REDUCTIONS[function], options.pop("dtype", None)
    correction = options.pop("correction", options.pop("ddof", 0))
    if refused := [option for option, value in options.items() if value is not None]:
        raise TypeError(f"numpy.{function.__name__} of a sparse tensor takes no {refused[0]}")
    wanted = function(np.zeros(1, a.dtype), **({} if dtype is None else {"dtype": dtype})).dtype
    if dtype is not None or (name != "sum" and a.dtype.kind not in "fc"):
        a = a.to(dtype=wanted if dtype is None else dtype)
    axes = tuple(range(a.ndim)) if axis is None else axis
    reduced = getattr(a, name)(
        axes, keepdims, **({"correction": correction} if name == "var" else {})
    )
    result = np.asarray(reduced)
    if function is np.std:
        np.sqrt(result, out=result)
    return result.astype(wanted, copy=False)[()]


class ForeignMembers(Sparse):
    __slots__ = ()

    __array_ufunc__: Any = UfuncHandler(_ufunc)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[object, ...],
        keywords: dict[str, Any],
    ) -> Any:
        """Reductions by NumPy's rules, which keep no axis and divide a variance by n."""
        if function not in _REDUCTIONS:  # NumPy's own code, which may need only the shape or dtype
            return np.empty(0).__array_function__(function, (), arguments, keywords)
        named = inspect.signature(function).bind(*arguments, **keywords).arguments
        with no_grad():
            return _reduce(function, **named)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} is no NumPy array and no SciPy matrix. To SciPy or "
            f"scikit-learn, {_FOR_SCIPY_CODE}. For a dense array, call to_dense()"
        )

    if not TYPE_CHECKING:  # or mypy would accept any name

        def __getattr__(self, name: str) -> object:
            if name == "_values":  # unset in a result of `copy_on_demand`
                return own_values(self)
            if name not in _OURS:
                return object.__getattribute__(self, name)  # for Python's own error
            raise AttributeError(
                f"a {type(self).__name__} has no {name!r}, which is SciPy's name: write "
                f"{_OURS[name]}. To code that needs a SciPy matrix, {_FOR_SCIPY_CODE}"
            )
