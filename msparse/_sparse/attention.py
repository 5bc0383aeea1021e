"""Attention at a mask's entries: a sampled product, a softmax and mm, which bring the gradients."""

import math

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._base.devices import CPU
from msparse._core.handles import Dense, Sparse, Tensor, wrap, wrap_like, wrap_sparse
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import Pattern
from msparse._dense.pointwise import where
from msparse._dense.shapes.joining import cat, stack
from msparse._sparse.products.partial import masked_dense_product
from msparse._sparse.products.times_dense import sparse_times_dense
from msparse._sparse.softmax import softmax

_ENTRIES_FOR_TURNS = 1 << 18  # the scores of smaller heads are cheap to interleave


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Pattern,
    key_padding_mask: Dense | None,
    attn_mask: Dense | None,
) -> Tensor:
    """Hidden entries leave the pattern, so a row without any gives zeros, as in every product."""
    _require_shapes(query.shape, key.shape, value.shape, mask, key_padding_mask, attn_mask)
    dtype = dtypes.promote(dtypes.promote(query.dtype, key.dtype), value.dtype)
    if dtype.kind != "f":
        raise TypeError(f"attention needs real floats, not {dtype}: use astype first")
    batch, heads, length, width = query.shape
    query, key, value = (
        each.to(dtypes.arithmetic_dtype(dtype)).reshape(batch * heads, *each.shape[2:])
        for each in (query, key, value)
    )
    query = query * (1 / math.sqrt(width or 1))  # the queries are far fewer than the scores

    mask = rearrange.compressed(rearrange.coalescing(mask).pattern)
    if attn_mask is not None:
        *_, rows, columns = mask.coordinates()
        mask = _visible(mask, attn_mask._array[rows, columns])
    if key_padding_mask is None or not batch * heads:
        result = _attend(query, key, value, mask)
    elif len(mask.shape) == 3:
        matrices, _, columns = mask.coordinates()
        mask = _visible(mask, key_padding_mask._array[matrices // heads, columns])
        result = _attend(query, key, value, mask)
    else:
        _, columns = mask.coordinates()
        masks = (_visible(mask, keys[columns]) for keys in key_padding_mask._array)
        sequences = (each.split(heads) for each in (query, key, value))
        result = cat(list(map(_attend, *sequences, masks)))
    return result.reshape(batch, heads, length, value.shape[-1]).to(dtype)


def _require_shapes(
    query: Shape,
    key: Shape,
    value: Shape,
    mask: Pattern,
    key_padding_mask: Dense | None,
    attn_mask: Dense | None,
) -> None:
    for name, shape in ("query", query), ("key", key), ("value", value):
        if len(shape) != 4:
            raise ValueError(f"{name} must have shape (batch, heads, length, width), not {shape}")
    (batch, heads, queries, width), keys = query, key[2]
    if key != (batch, heads, keys, width):
        raise ValueError(f"key has shape {key}, which must match query's {query} but for length")
    if value[:3] != key[:3]:
        raise ValueError(f"value has shape {value}, which must match key's {key} but for width")
    shared, stacked = (queries, keys), (batch * heads, queries, keys)
    if mask.shape not in (shared, stacked):
        raise ValueError(f"sparse_mask must have shape {shared} or {stacked}, not {mask.shape}")
    if mask.entry_shape:
        raise ValueError(f"sparse_mask must have no dense axes, but ends in {mask.entry_shape}")
    for name, dense, shape in (
        ("key_padding_mask", key_padding_mask, (batch, keys)),
        ("attn_mask", attn_mask, shared),
    ):
        if dense is not None and dense._array.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {dense._array.shape}")


def _visible(mask: Pattern, flags: Array) -> Pattern:
    """The entries whose flags are not zero."""
    return rearrange.filtering(mask, flags != 0).pattern


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Pattern) -> Tensor:
    """On the CPU, heads that share a large mask take turns, which spares interleaving them."""
    is_shared = len(mask.shape) == 2 and len(query) > 0
    if is_shared and mask.device is CPU and mask.nnz >= _ENTRIES_FOR_TURNS:
        heads = zip(query, key, value, strict=True)
        return stack([_attend_at_once(*head, mask) for head in heads])
    return _attend_at_once(query, key, value, mask)


def _attend_at_once(query: Tensor, key: Tensor, value: Tensor, mask: Pattern) -> Tensor:
    unread_values = wrap(mask.kernels.empty((mask.nnz,), dtypes.bool_))
    scores = masked_dense_product(query, key.transpose(-1, -2), wrap_sparse(mask, unread_values))
    return sparse_times_dense(_weights(scores), value, "mm")


def _weights(scores: Sparse) -> Sparse:
    """The softmax, except that a row whose scores are all -inf gives zeros, as in PyTorch."""
    is_lost = scores._values._array == -math.inf
    if not is_lost.any():
        return softmax(scores, -1)
    lowest = float(np.finfo(scores._values.dtype).min)
    weights = softmax(wrap_like(scores, where(wrap(is_lost), lowest, scores._values)), -1)
    return wrap_like(weights, where(wrap(is_lost), 0, weights._values))
