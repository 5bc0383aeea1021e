"""One side of a square matrix's diagonal, as the kernels that sweep it take it."""

from typing import NamedTuple

from msparse._base.arrays import Array


class Triangle(NamedTuple):
    """The rows in an order that solves them: each depends only on those of earlier *levels*.

    Level `k` has the slots from `bounds[k]` to `bounds[k + 1]`. Row `rows[slot]` has its entries
    from `starts[slot]` to `ends[slot]`, and its diagonal after them, or if upper, before them.
    """

    indptr: Array
    indices: Array
    is_lower: bool
    rows: Array
    starts: Array
    ends: Array
    bounds: Array
