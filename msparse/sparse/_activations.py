"""Paddle's activations."""

import math

from msparse._core.handles import AnySparse, Sparse
from msparse._core.operands import require_format
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table
from msparse._dense.pointwise.promotion import as_real
from msparse._sparse.pointwise import mapped
from msparse._sparse.softmax import softmax as stored_softmax
from msparse.sparse._paddle import unary

relu = unary(table.RELU)
relu6 = unary(table.RELU6)


@scoped
def leaky_relu(x: AnySparse, negative_slope: float = 0.01, name: str | None = None) -> AnySparse:
    """Each stored value, times `negative_slope` if it is negative."""
    slope = as_real(negative_slope, "negative_slope")
    if not math.isfinite(slope):
        raise ValueError(f"negative_slope must be finite, not {slope}")
    return mapped(table.LEAKY_RELU, x, slope)


@scoped
def softmax(x: AnySparse, axis: int = -1, name: str | None = None) -> AnySparse:
    """The softmax of the stored entries along `axis`. Absent entries take no part.

    Args:
        x: A sparse tensor.
        axis: A negative one counts back from the last sparse axis, if there are two or more. So
            with shape (M, N, H) and values of shape (nnz, H), each of the H heads is normalised
            along each row.
        name: Ignored.

    Returns:
        A coalesced tensor in the format of `x`.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[5.0, 0.0], [2.0, 2.0]]).to_csr()
        >>> ms.sparse.nn.functional.softmax(A).to_dense().tolist()
        [[1.0, 0.0], [0.5, 0.5]]
    """
    require_format(Sparse, x=x)
    return stored_softmax(x, axis)
