"""What the public tensor classes hold, and how lower layers make them without importing them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from msparse._base.arrays import Array, DType, Scale
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int32
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern

if TYPE_CHECKING:
    from msparse._core.autograd.graph import History

_Class = TypeVar("_Class", bound=type)
_public_class: dict[type, Any] = {}
_new = object.__new__


class Dense:
    __slots__ = ("__weakref__", "_array", "_history", "_is_stored")
    _array: Array
    _history: "History | None"
    _is_stored: bool  # set only on the values of a sparse tensor, whose shape must stay


class Sparse:
    """A pattern, and one row of `_values` for each of its entries."""

    __slots__ = ("__weakref__", "_loan", "_optimized_mv", "_pattern", "_values")
    _pattern: Pattern
    _values: "Tensor"
    _optimized_mv: BoundMV | None  # set by optimize()
    _loan: "Loan | None"  # while this is set, `_values` is not


class Loan(NamedTuple):
    """Where a result of `copy_on_demand` finds its values until it has its own."""

    lender: Sparse  # an equal tensor that is never written to
    copies: list[Dense]  # one for each thread that ends the loan; all use the first


# Lower layers return the public classes, and name them in annotations through these aliases.
if TYPE_CHECKING:
    from msparse import COOTensor, CSRTensor, SparseTensor, Tensor
else:
    Tensor = Dense
    SparseTensor = COOTensor = CSRTensor = Sparse

AnyDense = TypeVar("AnyDense", bound=Dense)
AnySparse = TypeVar("AnySparse", bound=Sparse)
# What callers may pass for a dense tensor, and for that or a number.
DenseLike: TypeAlias = Dense | NDArray[Any] | list[Any] | tuple[Any, ...] | range
Operand: TypeAlias = DenseLike | complex | np.generic


def public_class_for(held: type) -> Callable[[_Class], _Class]:
    """Register the public class for `Dense` data, or for a class of pattern."""

    def register(public: _Class) -> _Class:
        _public_class[held] = public
        return public

    return register


def wrap(array: Array) -> Tensor:
    tensor = _new(_public_class[Dense])
    tensor._array, tensor._history = array, None
    return tensor


@overload
def wrap_sparse(pattern: CSRPattern, values: Dense) -> CSRTensor: ...
@overload
def wrap_sparse(pattern: COOPattern, values: Dense) -> COOTensor: ...
@overload
def wrap_sparse(pattern: Pattern, values: Dense) -> SparseTensor: ...
def wrap_sparse(pattern: Pattern, values: Dense) -> SparseTensor:
    """The CSRTensor, COOTensor or RowTensor that goes with `pattern`."""
    tensor = _new(_public_class[type(pattern)])
    tensor._pattern, tensor._values = pattern, values
    tensor._optimized_mv = tensor._loan = None
    values._is_stored = True
    return tensor


def wrap_like(sparse: AnySparse, values: Dense, pattern: Pattern | None = None) -> AnySparse:
    """A tensor in the format of `sparse`, by default with its pattern."""
    return cast(AnySparse, wrap_sparse(pattern or sparse._pattern, values))


def wrap_matrix(csr: CSRIndex, values: Dense, index_dtype: DType = int32) -> CSRTensor:
    """One matrix, whose rows are known to be sorted and free of duplicates."""
    pattern = CSRPattern.widened(csr, (csr.rows, csr.columns), 2, index_dtype)
    return wrap_sparse(pattern.known_canonical(), values)


def copy_on_demand(lender: AnySparse) -> AnySparse:
    """A copy whose `_values` are made by `own_values`, when they are first asked for."""
    tensor = wrap_like(lender, lender._values)
    tensor._loan = Loan(lender, [])
    del tensor._values
    return tensor


def own_values(sparse: Sparse) -> Tensor:
    """End a loan. If threads race, they all get the first copy."""
    if loan := sparse._loan:
        lent = loan.lender._values._array
        copy = wrap(sparse._pattern.kernels.cast(lent, lent.dtype))
        copy._is_stored = True
        loan.copies.append(copy)
        sparse._values, sparse._loan = cast(Tensor, loan.copies[0]), None
    return object.__getattribute__(sparse, "_values")
