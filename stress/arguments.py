"""Right and wrong arguments for the malformed calls. Where both come, the right one is first."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

import msparse as ms
from stress.inputs import Draw, Operand, Shape
from stress.mirror import COO, CSR, FORMATS, ROW, Mirror, random_parts, random_sparse

NOT_ARRAYS = "text", object(), {1: 2}, [[1], [1, 2]], ["1"], [None], np.array(["a"])
NOT_INTEGERS = 1.5, "0", 1j, object(), np.float32(1)
NOT_NUMBERS = "2", None, [1, 2], object()
NOT_DTYPES = "float33", str, object, "datetime64[s]", 3.5, [("a", "f4")]
NOT_SPARSE = np.ones((2, 2)), None, [[1.0]], "text"


def some_shape(draw: Draw, ndim: int) -> Shape:
    """Extents of at least 2, so that a wrong one cannot pass by broadcasting."""
    return tuple(2 + draw.below(4) for _ in range(ndim))


def tensor_of(
    draw: Draw, shape: Shape, formats: tuple[type, ...] = FORMATS, dtype: DTypeLike = None
) -> ms.SparseTensor:
    format = draw.one_of(formats)
    dtype = draw.dtype() if dtype is None else dtype
    mirror: Mirror = random_sparse(draw, format, shape, 1 if format is ROW else len(shape), dtype)
    draw.watch(mirror.tensor.indices)
    return mirror.tensor


def any_tensor(draw: Draw, formats: tuple[type, ...] = FORMATS) -> ms.SparseTensor:
    return tensor_of(draw, some_shape(draw, draw.one_of((2, 2, 3))), formats)


def array_of(draw: Draw, shape: Shape, dtype: DTypeLike) -> Operand:
    return draw.given(draw.numbers(shape, dtype))


def misfit(draw: Draw, shape: Shape, axis: int) -> Shape:
    """`shape` with an extent along `axis` that neither matches nor broadcasts."""
    extents = list(shape)
    extents[axis] = draw.one_of((0, shape[axis] + 1, 2 * shape[axis] + 7))
    return tuple(extents)


def operands_for(draw: Draw, a: ms.SparseTensor, shape: Shape, axis: int) -> list[object]:
    """A dense operand of `shape`, one that is wrong along `axis`, and something else entirely."""
    right, wrong = (array_of(draw, each, a.dtype) for each in (shape, misfit(draw, shape, axis)))
    return [right, wrong, wrong, draw.one_of(NOT_ARRAYS)]


def wrong_axes(draw: Draw, ndim: int) -> list[object]:
    return [ndim, -ndim - 1, 2**63, draw.one_of(NOT_INTEGERS)]


def with_item(array: np.ndarray, position: int, item: int) -> np.ndarray:
    changed = array.astype(array.dtype if abs(item) < 2**15 else "u8" if item >= 2**63 else "i8")
    changed.flat[position] = item
    return changed


def _wrong_indices(draw: Draw, indices: np.ndarray, extents: Shape) -> Iterator[np.ndarray]:
    position = draw.below(indices.size)
    extent = extents[position % len(extents)]
    far = draw.one_of((2**16, 2**31, 2**32, -(2**32), -(2**63), 2**63, 2**64 - 1))  # some wrap to 0
    yield from (with_item(indices, position, item) for item in (-1, extent, far))
    yield from (indices[1:], np.concatenate([indices, indices[:1]]), indices[None, None])
    yield indices.astype(draw.one_of(("float32", "float64", "bool", "complex64")))


def _wrong_pointers(draw: Draw, indptr: np.ndarray, rows: int, nnz: int) -> Iterator[np.ndarray]:
    start = draw.below(len(indptr) // (rows + 1)) * (rows + 1)
    inner, end = start + 1 + draw.below(rows - 1), start + rows
    yield with_item(indptr, start, draw.one_of((1, -1)))
    yield with_item(indptr, inner, int(indptr[inner + 1]) + 1)
    yield with_item(indptr, inner, int(indptr[inner - 1]) - 1)
    yield with_item(indptr, end, int(indptr[end]) + draw.one_of((1, -1)))
    far = draw.one_of((nnz + 1, 2**16, 2**32, -(2**32), 2**63))
    yield with_item(indptr, inner, int(indptr[inner]) + far)
    yield from (indptr[:-1], np.append(indptr, indptr[-1]), indptr[None], indptr.astype(float))


def construction(draw: Draw, format: type) -> dict[str, list[object]]:
    sparse_ndim = 1 if format is ROW else draw.one_of((2, 2, 3))
    shape = some_shape(draw, sparse_ndim + (format is ROW or draw.chance(0.2)))
    while not (parts := random_parts(draw, format, shape, sparse_ndim, draw.dtype())).cells.size:
        pass
    indices, values = parts.indices["indices"], parts.values
    extents = shape[sparse_ndim - 1 : sparse_ndim] if format is CSR else shape[:sparse_ndim]
    arrays = {"indices": [indices, *_wrong_indices(draw, indices, extents)]}
    if format is CSR:
        indptr, rows = parts.indices["indptr"], shape[sparse_ndim - 2]
        arrays = {"indptr": [indptr, *_wrong_pointers(draw, indptr, rows, len(values))], **arrays}
    arrays["values"] = [values, values[1:], values.repeat(2, 0), values[..., None].repeat(7, -1)]
    arguments = {
        name: [draw.given(right), draw.given(draw.one_of(wrong))]
        for name, (right, *wrong) in arrays.items()
    }
    for choices in arguments.values():
        choices += [choices[1]] * 5 + [draw.one_of(NOT_ARRAYS)]
    axis = sparse_ndim - 1
    used = int((indices[:, -1] if format is COO else indices).max())
    extents = used, -1, 2**63, draw.one_of(NOT_INTEGERS)
    shapes = [(*shape[:axis], extent, *shape[axis + 1 :]) for extent in extents]
    return arguments | {"shape": [shape, *shapes, shape[1:][1:], (*shape, 0), "shape"]}
