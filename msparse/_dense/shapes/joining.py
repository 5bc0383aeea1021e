"""Cutting a tensor into views, and joining tensors into a new one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._base.shapes import as_axis, as_integer
from msparse._core.autograd.graph import gradient_rule, is_recording, node_of, record
from msparse._core.autograd.views import deliver
from msparse._core.backends import device_of, kernels_of
from msparse._core.construction import as_viewed, device_of_parts
from msparse._core.handles import Dense, DenseLike, Operand, Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.pointwise.promotion import as_tensors
from msparse._dense.shapes.reading import sliced
from msparse._dense.shapes.subscripts import ALL, Key

__all__ = ["cat", "chunk", "split", "stack"]


_SMALL = 4096  # elements


@scoped
def split(
    tensor: DenseLike, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views along `dim`: of one size, where the last may be shorter, or of each size in a list."""
    tensor = as_viewed(tensor, "tensor")
    axis = as_axis(dim, tensor._array.ndim)
    extent = tensor._array.shape[axis]
    if isinstance(split_size_or_sections, list | tuple):
        sizes = [as_integer(size, "each section") for size in split_size_or_sections]
        if sum(sizes) != extent or min(sizes, default=0) < 0:
            raise ValueError(f"sections {sizes} must be sizes that add up to {extent}")
    else:
        size = as_integer(split_size_or_sections, "the split size")
        if size < min(extent, 1):
            raise ValueError(f"the split size must be positive, not {size}")
        sizes = [size] * (-(-extent // size) if extent else 1)
    return tuple(sliced(tensor, key) for key in _keys(axis, sizes))


@scoped
def chunk(input: Operand, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one size along `dim`. The last may be shorter."""
    input = as_viewed(input)
    axis, chunks = as_axis(dim, input._array.ndim), as_integer(chunks, "chunks")
    if chunks < 1:
        raise ValueError(f"chunks must be positive, not {chunks}")
    extent = input._array.shape[axis]
    return split(input, -(-extent // chunks) if extent else [0] * chunks, axis)


def _keys(axis: int, sizes: list[int]) -> list[Key]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [(*[ALL] * axis, slice(start, stop), ...) for start, stop in bounds]


@scoped
def cat(tensors: Sequence[DenseLike], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The tensors end to end along `dim`. As in PyTorch, those of shape (0,) are skipped."""
    if out is None and (joined := _joined_by_numpy(tensors, dim)) is not None:
        return wrap(joined)
    parts = _as_parts(tensors)
    arrays = [part._array for part in parts]
    shape = arrays[0].shape
    if shape == (0,):
        shape = next((array.shape for array in arrays if array.shape != (0,)), shape)
    if not shape:
        raise ValueError("tensors with no axes cannot be concatenated: use stack")
    axis = as_axis(dim, len(shape))
    before, after = shape[:axis], shape[axis + 1 :]
    for position, array in enumerate(arrays):
        found = array.shape
        if found == (0,):
            arrays[position] = array.reshape(*before, 0, *after)
        elif len(found) != len(shape) or found[:axis] != before or found[axis + 1 :] != after:
            raise ValueError(
                f"tensor {position} has shape {found}, which must match {shape} "
                f"on every axis but {axis}"
            )
    return deliver(_joined(parts, arrays, axis), out)


@scoped
def stack(tensors: Sequence[DenseLike], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Tensors of one shape side by side, along a new axis at `dim`."""
    parts = _as_parts(tensors)
    shape = parts[0]._array.shape
    axis = as_axis(dim, len(shape) + 1)
    for position, part in enumerate(parts):
        if part._array.shape != shape:
            raise ValueError(f"tensor {position} has shape {part._array.shape}, not {shape}")
    new_axis = (*[ALL] * axis, None)
    return deliver(_joined(parts, [part._array[new_axis] for part in parts], axis), out)


def _joined_by_numpy(tensors: Sequence[DenseLike], dim: int) -> Array | None:
    """NumPy's own result, for small host tensors of one dtype that need no gradient."""
    if type(tensors) not in (list, tuple) or type(dim) is not int or not -8 <= dim < 8:
        return None
    arrays: list[Array] = []
    elements = 0
    for tensor in tensors:
        if not isinstance(tensor, Dense) or type(array := tensor._array) is not np.ndarray:
            return None
        if (arrays and array.dtype is not arrays[0].dtype) or (tensor._history and node_of(tensor)):
            return None
        arrays.append(array)
        elements += array.size
    try:
        joined = np.concatenate(arrays, dim) if elements < _SMALL else None
    except ValueError:
        return None
    return joined if joined is not None and joined.flags.c_contiguous else None


def _as_parts(tensors: Sequence[DenseLike]) -> Sequence[Dense]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"tensors must be a list or a tuple, not a {type(tensors).__name__}")
    if not tensors:
        raise ValueError("tensors must hold at least one tensor")
    device = device_of(tensors[0]._array) if isinstance(tensors[0], Dense) else None
    for part in tensors:
        if not isinstance(part, Dense) or device_of(part._array) is not device:
            break
    else:
        return tensors
    return as_tensors([("each tensor", part) for part in tensors], device_of_parts(*tensors))


def _joined(parts: Sequence[Dense], arrays: list[Array], axis: int) -> Tensor:
    """`arrays`, which are `parts` in shapes that fit together, end to end."""
    kernels, shape, dtype = kernels_of(arrays[0]), list(arrays[0].shape), arrays[0].dtype
    sizes = []
    for array in arrays:
        sizes.append(array.shape[axis])
        if array.dtype != dtype:
            dtype = dtypes.promote(dtype, array.dtype)
    shape[axis] = sum(sizes)
    result = wrap(kernels.empty(tuple(shape), dtype))
    kernels.xp.concatenate(arrays, axis, out=result._array, casting="unsafe")
    if is_recording(*parts):
        keyed = zip(parts, _keys(axis, sizes), strict=True)
        record(result, *((part, _share, key, part._array.shape) for part, key in keyed))
    return result


@gradient_rule
def _share(gradient: Array, key: Key, shape: Shape) -> Array:
    return gradient[key].reshape(shape)
