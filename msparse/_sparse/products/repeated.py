"""Remembering the pattern of a sparse product, so that a repeat computes only its values."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.lazy import lazy
from msparse._core.handles import Sparse
from msparse._core.patterns.pattern import CSRPattern, Pattern

_BYTES_PER_OPERAND_BYTE = 3
_SMALL_BYTES = 1 << 18  # a plan of this size is kept whatever its operands
_ROW_BYTES = 8  # the back end keeps a running total of the work for each row


class FactorIndexes(NamedTuple):
    """The indexes of two matrices. The right one holds `values[right_order]`, if that is given."""

    left: CSRIndex
    right: CSRIndex
    right_order: Array | None = None


@dataclass
class ProductPlan:
    """All of a product but its values. It refers to neither operand's pattern."""

    factors: FactorIndexes
    product: CSRIndex
    pattern: Pattern
    spare_bytes: int = 0

    @lazy
    def multiply(self) -> Callable[[Array, Array], Array]:
        left, right, _ = self.factors
        return self.pattern.kernels.bind_spgemm(left, right, self.product, self.spare_bytes)


class _Earlier(NamedTuple):
    """What is known of a product that has been computed before."""

    right: weakref.ref[Pattern]
    result: weakref.ref[CSRPattern] | None
    plan: ProductPlan | None


class _Latest:
    """Holds the latest product in which a pattern was the left operand."""

    product: object = None  # an `_Earlier` for as long as the right operand lives


def _earlier(left: Pattern, right: Pattern) -> _Earlier | None:
    product = getattr(left.kept(_Latest), "product", None)
    return product if isinstance(product, _Earlier) and product.right() is right else None


def recall(left: Pattern, right: Pattern) -> ProductPlan | CSRPattern | None:
    """The plan of this product, or else the pattern of an earlier result that is still in use."""
    earlier = _earlier(left, right)
    if earlier is None:
        return None
    if earlier.plan is not None:
        return earlier.plan
    return None if earlier.result is None else earlier.result()


def remember(left: Sparse, right: Sparse, plan: ProductPlan) -> None:
    """Keep the plan once the same operands have come twice, if it is in proportion to them."""
    latest, result = _Latest(), plan.pattern
    size = sum(each._pattern.nbytes + each._values.nbytes for each in (left, right))
    held = plan.product.nbytes + _ROW_BYTES * plan.product.rows
    if not (isinstance(result, CSRPattern) and isinstance(left._pattern, CSRPattern)):
        held += 8 * len(result.shape) * result.nnz  # the result also has coordinates
    plan.spare_bytes = max(_BYTES_PER_OPERAND_BYTE * size, _SMALL_BYTES) - held
    is_repeat = _earlier(left._pattern, right._pattern) is not None
    keeps_plan = is_repeat and plan.spare_bytes >= 0 and left._pattern.adopt(result)
    # When the right operand dies, its dead reference overwrites the record. A callback written in
    # Python could swallow a Ctrl-C.
    forget = functools.partial(setattr, weakref.proxy(latest), "product")
    latest.product = _Earlier(
        right=weakref.ref(right._pattern, forget),
        result=weakref.ref(result) if isinstance(result, CSRPattern) else None,
        plan=plan if keeps_plan else None,
    )
    left._pattern.replace(latest, _Latest)
