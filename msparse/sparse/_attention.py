"""Paddle's attention."""

from msparse._core.handles import DenseLike
from msparse._core.operands import as_dense, is_python_data, require_format
from msparse._core.scoping import scoped
from msparse._sparse.attention import attention as masked_attention
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor


@scoped
def attention(
    query: DenseLike,
    key: DenseLike,
    value: DenseLike,
    sparse_mask: CSRTensor | COOTensor,
    key_padding_mask: DenseLike | None = None,
    attn_mask: DenseLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`softmax(query @ key.T / sqrt(E)) @ value`, where a query sees only the keys of a mask.

    Args:
        query: Shape (batch, heads, L, E).
        key: Shape (batch, heads, S, E).
        value: Shape (batch, heads, S, V).
        sparse_mask: Shape (L, S), or (batch * heads, L, S) with a matrix for each head. A query
            sees the keys that its row stores, whatever their values.
        key_padding_mask: Shape (batch, S). A zero or False hides that key from its sequence.
        attn_mask: Shape (L, S). A zero or False hides that key from that query.
        name: Ignored.

    Returns:
        Shape (batch, heads, L, V), with zeros for a query that sees no key.

    Examples:
        >>> import msparse as ms
        >>> x, value = ms.ones(1, 1, 2, 4), ms.tensor([[[[2.0], [4.0]]]])
        >>> causal = ms.tensor([[1, 0], [1, 1]]).to_csr()
        >>> ms.sparse.nn.functional.attention(x, x, value, causal).tolist()
        [[[[2.0], [3.0]]]]
    """
    require_format(CSRTensor, COOTensor, sparse_mask=sparse_mask)
    device, operands = sparse_mask.device, {"query": query, "key": key, "value": value}
    arrays = (as_dense(it, what, device) for what, it in operands.items() if not is_python_data(it))
    dtype = next((array.dtype for array in arrays), None)  # which any lists take
    query, key, value = (as_dense(it, what, device, dtype) for what, it in operands.items())
    padding, pairs = (
        None if mask is None else as_dense(mask, what, device)
        for what, mask in (("key_padding_mask", key_padding_mask), ("attn_mask", attn_mask))
    )
    return masked_attention(query, key, value, sparse_mask._pattern, padding, pairs)
