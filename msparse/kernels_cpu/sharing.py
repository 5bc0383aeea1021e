"""Sharing NumPy's work on large arrays among the threads, each of which takes some of the rows.

Small arrays, and those on a GPU, go to the function whole. It must treat each row alone, so that
the cuts cannot change a bit, and it must accept no rows at all, which shows the result's dtype.
"""

import math
from collections.abc import Callable, Sequence
from time import perf_counter, thread_time
from typing import TypeAlias

import numpy as np

from msparse._base.arrays import Array, DType, Shape
from msparse.kernels_cpu.compiler.callbacks import call_each
from msparse.kernels_cpu.compiler.jit import worker_count
from msparse.kernels_cpu.compiler.threads import pool
from msparse.kernels_cpu.storage import empty

Function: TypeAlias = Callable[..., Array]

LARGE_BYTES = 4 << 20  # a single pass over less is done before the threads have taken the GIL
_TILE_BYTES = 1 << 20  # the least for a thread. The temporaries of so much stay in the cache
_WHOLE_VECTORS = 512  # elements. NumPy's vector loops have no remainder between such cuts
_BLOCK, _LEAST_BLOCK_ROWS = 1 << 14, 32  # the elements and rows behind each partial result
_LEAST_SORTED = 1 << 13  # keys for a thread
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def is_large(array: object, times: int = 1) -> bool:
    return type(array) is np.ndarray and array.nbytes >= times * LARGE_BYTES


def by_rows(function: Function, array: Array, *others: object) -> Array:
    """`function(array, *others)`, whose row `i` follows from row `i` of each operand.

    Numbers, and arrays that NumPy would broadcast along the first axis, are passed whole.
    """
    if not (is_large(array) and _can_share(operands := (array, *others), None)):
        return function(array, *others)
    return _shared(lambda *parts, out: function(*parts), operands, array.shape, None)


def elementwise(function: Function, *operands: Array, out: Array = None) -> Array:
    """`function(*operands, out=out)`, for arrays and numbers that it broadcasts together.

    The function returns its result, and is free to ignore `out`.
    """
    if out is not None:  # it is likely to be cached, which makes its pass quicker
        is_worth_it = is_large(out, 2)
    elif is_worth_it := any(map(is_large, operands)):
        is_worth_it = function not in _COMPARISONS or any(is_large(it, 4) for it in operands)
    if not (is_worth_it and _can_share(operands, out)):
        return _written(function, operands, out)
    shapes = {np.shape(it) for it in (*operands, out)} - {()}
    shape = np.broadcast_shapes(*shapes)
    if len(shapes) > 1:
        return _shared(function, operands, shape, out)
    *flat, flat_out = (it.reshape(-1) if np.ndim(it) else it for it in (*operands, out))
    result = _shared(function, flat, (math.prod(shape),), flat_out)
    return result.reshape(shape) if out is None else out


def assign(out: Array, source: Array) -> Array:
    """`out[...] = source`, which may be a number. The result is `out`."""
    if is_large(out):
        return elementwise(_same, source, out=out)
    out[...] = source
    return out


def _same(source: Array, out: Array) -> Array:
    return source


def reduced(ufunc: np.ufunc, array: Array, axes: Shape, dtype: DType | None = None) -> Array:
    """`ufunc.reduce` of a NumPy array over `axes`, which are kept. Rows join in fixed blocks."""

    def reduce(part: Array, axes: Shape = axes) -> Array:
        return ufunc.reduce(part, axes, dtype, keepdims=True)

    if 0 not in axes:
        return by_rows(reduce, array)
    if is_large(array, 2) and array.flags.c_contiguous:
        if len(axes) == array.ndim > 1:
            return reduced(ufunc, array.reshape(-1), (0,), dtype).reshape((1,) * array.ndim)
        length = max(_BLOCK * len(array) // array.size, _LEAST_BLOCK_ROWS)
        if count := (len(array) - 1) // length:
            blocks = array[: count * length].reshape(count, length, *array.shape[1:])
            partial = by_rows(reduce, blocks, tuple(axis + 1 for axis in axes))
            return reduce(np.concatenate([partial[:, 0], reduce(array[count * length :])]))
    return reduce(array)


def extreme_of(array: Array, name: str) -> Array:
    """`array.max()` or `array.min()`, which are too quick to share unless the array is huge."""
    if not is_large(array, 4):
        return getattr(array, name)()
    return reduced(getattr(np, f"{name}imum"), array, tuple(range(array.ndim))).reshape(())


def sort_within(keys: Array, span: int) -> None:
    """Sort keys in place, of which `keys // span` is sorted already."""
    parts = min(worker_count(len(keys)), len(keys) // _LEAST_SORTED)
    if parts < 2 or type(keys) is not np.ndarray or not _can_share([keys], None):
        return keys.sort()
    firsts = keys[np.arange(1, parts) * len(keys) // parts] // span * span
    runs = [run for run in np.split(keys, keys.searchsorted(firsts)) if len(run)]
    return call_each(lambda part: runs[part].sort(), len(runs), 20 * len(keys))


def _can_share(operands: Sequence[object], out: Array | None) -> bool:
    """NumPy would lay out the result like other operands, and copy those that overlap `out`."""
    arrays = [it for it in (*operands, out) if isinstance(it, np.ndarray)]
    return (
        worker_count(LARGE_BYTES) > 1
        and perf_counter() > pool.gil_busy_until
        and all(it.flags.c_contiguous for it in arrays)
        and (out is None or all(it is out or not np.may_share_memory(it, out) for it in arrays))
    )


def _written(function: Function, operands: Sequence[object], out: Array | None) -> Array:
    result = function(*operands, out=out)
    if out is None or result is out:
        return result
    out[...] = result
    return out


def _shared(function: Function, operands: Sequence[Array], shape: Shape, out: Array) -> Array:
    rows, unit = shape[0], _WHOLE_VECTORS if len(shape) == 1 else 2
    arrays = [it for it in (*operands, out) if isinstance(it, np.ndarray)]
    nbytes = max(it.nbytes for it in arrays)
    parts = min(worker_count(nbytes), nbytes // _TILE_BYTES, rows // unit)
    has_temporaries = not (isinstance(function, np.ufunc) or function is _same)
    # NumPy swaps two factors to reuse a large temporary, which changes a complex product's bits.
    if parts < 2 or (has_temporaries and any(it.dtype.kind == "c" for it in arrays)):
        return _written(function, operands, out)
    bounds = [rows // unit * part // parts * unit for part in range(parts)] + [rows]
    tile = math.ceil(rows * _TILE_BYTES / nbytes / unit) * unit if has_temporaries else rows
    is_cut = [getattr(it, "ndim", 0) == len(shape) and len(it) == rows for it in operands]

    def cut(start: int, stop: int) -> list[object]:
        return [it[start:stop] if yes else it for it, yes in zip(operands, is_cut, strict=True)]

    def fill(part: int) -> None:
        start, end, step = bounds[part], bounds[part + 1], tile
        while start < end:
            stop = start + step if start + step + unit <= end else end
            began = perf_counter(), thread_time()
            _written(function, cut(start, stop), out[start:stop])
            if pool.note_waiting(*began):
                step = rows  # or each tile would wait again
            start = stop

    if out is None:
        sample = function(*cut(0, 0), out=None)
        out = empty((rows, *sample.shape[1:]), sample.dtype)
    call_each(fill, parts, nbytes // 8)
    return out
