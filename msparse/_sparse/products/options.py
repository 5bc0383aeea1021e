"""The keyword arguments of `mv` and `mm`, and their checks."""

from typing import NamedTuple, TypeVar

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import DType, Scale, Shape
from msparse._base.devices import Device
from msparse._core.autograd.views import require_own_elements
from msparse._core.backends import kernels_of
from msparse._core.handles import Dense, Tensor
from msparse._core.operands import as_dense, as_number, number_dtype
from msparse._sparse.products.core import EXTREMES

_DType = TypeVar("_DType")


class Messages(NamedTuple):
    """How each entry combines with its dense row, and how a row's results become one."""

    reduce: str = "sum"
    combine: str = "mul"
    duplicates: str | None = None
    empty: complex | None = None

    @property
    def finds_paths(self) -> bool:
        """Whether the product is min-plus or max-plus."""
        return self.combine == "add" and self.reduce in EXTREMES

    @property
    def adds_duplicates(self) -> bool:
        """A sum of products always adds them. In a search for paths they are rival edges."""
        if self.reduce == "sum" and self.combine == "mul":
            return True
        return not self.finds_paths if self.duplicates is None else self.duplicates == "add"

    @property
    def is_plain_sum(self) -> bool:
        return self.reduce == "sum" and self.combine == "mul" and not self.empty

    def usual_empty(self, dtype: DType) -> complex:
        """What the kernels give a row that stores nothing."""
        is_max = self.reduce == "max"
        return dtypes.extreme_identity(dtype, is_max).item() if self.finds_paths else 0

    def check(self) -> None:
        _require_choice("reduce", self.reduce, ("sum", "mean", "max", "min"))
        _require_choice("combine", self.combine, ("mul", "add"))
        if self.duplicates is not None:
            _require_choice("duplicates", self.duplicates, ("add", "keep"))
        if self.empty is not None:
            as_number(self.empty, "empty")


class Update(NamedTuple):
    """`out = alpha * product + beta * out`, with the arguments as the caller gave them."""

    out: object = None
    alpha: complex = 1
    beta: complex = 0

    def checked(
        self, shape: Shape, dtype: DType, device: Device
    ) -> tuple[Tensor | None, DType, Scale]:
        """The output tensor if there is one, the result's dtype, and the scale for the kernels."""
        alpha, beta = as_number(self.alpha, "alpha"), as_number(self.beta, "beta")
        for number in (alpha, beta):
            if number not in (0, 1):  # these two suit any dtype
                dtype = dtypes.promote_scalar(dtype, number_dtype(number))
        out = None
        if self.out is not None:
            out = _checked_out(self.out, shape, dtype, device)
            dtype = out._array.dtype
        elif beta != 0:
            raise ValueError(f"beta is {beta}, but there is no `out` for it to scale")
        if alpha == 1 and beta == 0:
            return out, dtype, None
        working = dtypes.arithmetic_dtype(dtype)
        return out, dtype, (_in_dtype(alpha, working), _in_dtype(beta, working))


def reduced_dtype(reduce: str, promoted: _DType, kind: str, default_float: _DType) -> _DType:
    """The dtype of a product, in NumPy or in PyTorch. `kind` is NumPy's letter for `promoted`."""
    if kind == "c" and reduce in EXTREMES:
        raise TypeError(f"{reduce} needs numbers that have an order, not {promoted}")
    return default_float if reduce == "mean" and kind not in "fc" else promoted


def _require_choice(name: str, choice: object, choices: tuple[str, ...]) -> None:
    if not isinstance(choice, str):
        raise TypeError(f"{name} must be a string, not {type(choice).__name__}")
    if choice not in choices:
        listed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"{name} must be {listed} or {choices[-1]!r}, not {choice!r}")


def _in_dtype(number: complex, dtype: DType) -> np.generic:
    """Integers wrap, as the products that they scale do."""
    if number in (0, 1):
        return dtype.type(number == 1)
    if dtype.kind in "iu":
        return np.uint64(int(number.real) % 2**64).astype(dtype)
    try:
        with np.errstate(over="ignore"):
            return dtype.type(number)
    except OverflowError as error:
        raise ValueError(f"alpha or beta does not fit in {dtype}: {error}") from None


def _checked_out(out: object, shape: Shape, dtype: DType, device: Device) -> Tensor:
    if not isinstance(out, Dense | np.ndarray):
        raise TypeError(f"out must be a Tensor or a NumPy array, not {type(out).__name__}")
    tensor = as_dense(out, "out", device)
    if isinstance(out, np.ndarray) and not out.dtype.isnative:
        raise ValueError(f"out must have this machine's byte order, not {out.dtype.str!r}")
    array = tensor._array
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, but the result has shape {shape}")
    if dtypes.promote(dtype, array.dtype) != array.dtype:
        raise TypeError(f"out has dtype {array.dtype}, which cannot hold a {dtype} result")
    if not kernels_of(array).is_writable(array):
        raise ValueError("out is read-only")
    require_own_elements(array, "out")
    return tensor
