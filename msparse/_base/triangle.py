"""One side of a square matrix's diagonal, as the kernels that sweep it take it."""

from typing import NamedTuple

from msparse._base.arrays import Array


class Triangle(NamedTuple):
    """Row `i` has its entries from `indptr[i]` to `edges[i]`, or if upper, from there to its end.

    The diagonal entry lies just beyond the edge. A row depends on the rows that its entries name,
    which all lie in earlier *levels*. Level `k` is `rows[bounds[k] : bounds[k + 1]]`.
    """

    indptr: Array
    indices: Array
    edges: Array
    is_lower: bool
    rows: Array
    bounds: Array
    host_bounds: Array
