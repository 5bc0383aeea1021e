"""Remembering the pattern of a sparse product, so that a repeat computes only its values."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.lazy import lazy
from msparse._base.plans import planned
from msparse._core.handles import Sparse
from msparse._core.patterns.pattern import CSRPattern, Pattern

_BYTES_PER_OPERAND_BYTE = 3
_SMALL_BYTES = 1 << 18  # a plan of this size is kept whatever its operands
_ROW_BYTES = 8  # the back end's running total of the work


class Factors(NamedTuple):
    """Two matrices as the kernels see them. None stands for the order that the values have."""

    left: CSRIndex
    right: CSRIndex
    right_order: Array | None = None


@dataclass
class ProductPlan:
    """All of a product but its values. It refers to neither operand's pattern."""

    factors: Factors
    product: CSRIndex
    pattern: Pattern
    spare_bytes: int = 0

    @lazy
    def multiply(self) -> Callable[[Array, Array], Array]:
        left, right, _ = self.factors
        return self.pattern.kernels.bind_spgemm(left, right, self.product, self.spare_bytes)


class _Latest:
    """A pattern's latest right operand, and their plan or a weak reference to their result."""

    entry: Any = None


@planned
def _latest(left: Pattern) -> _Latest:
    return _Latest()


def recall(left: Pattern, right: Pattern) -> ProductPlan | CSRPattern | None:
    """The plan of this product, or else the pattern of an earlier result that is still in use."""
    entry = _latest(left).entry
    if not _concerns(entry, right):
        return None
    return entry[1] if isinstance(entry[1], ProductPlan) else entry[1] and entry[1]()


def remember(left: Sparse, right: Sparse, plan: ProductPlan) -> None:
    """Keep the plan once the same operands have come twice, if it is in proportion to them."""
    latest, result = _latest(left._pattern), plan.pattern
    size = sum(each._pattern.nbytes + each._values.nbytes for each in (left, right))
    held = plan.product.nbytes + _ROW_BYTES * plan.product.rows
    if not (isinstance(result, CSRPattern) and isinstance(left._pattern, CSRPattern)):
        held += 8 * len(result.shape) * result.nnz  # its coordinates
    plan.spare_bytes = max(_BYTES_PER_OPERAND_BYTE * size, _SMALL_BYTES) - held
    known: Any = weakref.ref(result) if isinstance(result, CSRPattern) else None
    is_repeat = _concerns(latest.entry, right._pattern)
    if is_repeat and plan.spare_bytes >= 0 and left._pattern.adopt(result):
        known = plan
    # The entry goes with the right operand. Python code in that callback could swallow a Ctrl-C.
    forget = functools.partial(setattr, weakref.proxy(latest), "entry")
    latest.entry = weakref.ref(right._pattern, forget), known


def _concerns(entry: Any, right: Pattern) -> bool:
    return isinstance(entry, tuple) and entry[0]() is right
