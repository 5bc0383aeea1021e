"""Test inputs, and oracles for them that use NumPy alone.

Drawn values are small whole numbers, so every result is exact in any order of addition.
"""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import msparse as ms

CLASSES = {"csr": ms.CSRTensor, "coo": ms.COOTensor, "row": ms.RowTensor}
DTYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
SAMPLE = np.array([[1.0, 0, -2, 0], [0, 0, 0, 0], [0, 3, 4, -5]])


def dense(data, device, dtype=None):
    return ms.Tensor(np.asarray(data, dtype)).to(device)


class Entries(NamedTuple):
    """`values[k]` lies at `positions[k]`, in the order in which `format` stores them."""

    format: str
    positions: np.ndarray
    values: np.ndarray
    shape: tuple

    @property
    def dense(self):
        array = np.zeros(self.shape, self.values.dtype)
        np.add.at(array, tuple(self.positions.T), self.values)
        return array

    @property
    def stored(self):
        mask = np.zeros(self.shape, bool)
        mask[tuple(self.positions.T)] = True
        return mask

    def indices(self):
        """The constructor's arguments before the values."""
        if self.format == "coo":
            return [self.positions]
        if self.format == "row":
            return [self.positions[:, 0]]
        *batch, rows, _ = self.shape[: self.positions.shape[1]]
        counts = np.zeros((*batch, rows + 1), self.positions.dtype)
        np.add.at(counts[..., 1:], tuple(self.positions.T[:-1]), 1)
        return [counts.cumsum(-1, counts.dtype).reshape(-1), self.positions[:, -1]]

    def on(self, device):
        return CLASSES[self.format](*self.indices(), self.values.copy(), self.shape).to(device)


def entries_of(array, format, dtype=None):
    """The elements of `array` that are not zero, or for "row" the rows that hold any."""
    array = np.asarray(array, dtype)
    kept = (array != 0).any(axis=tuple(range(1, array.ndim))) if format == "row" else array != 0
    return Entries(format, np.argwhere(kept), array[kept], array.shape)


def sparse(array, format, device, dtype=None):
    return entries_of(array, format, dtype).on(device)


def one_cell(values, format, device, dtype=None):
    """A 1x1 matrix that stores all of `values` at its only position."""
    values = np.asarray(values, dtype)
    positions = np.zeros((len(values), 1 if format == "row" else 2), np.int64)
    return Entries(format, positions, values[:, None] if format == "row" else values, (1, 1)).on(
        device
    )


def read(tensor):
    """A sparse tensor's entries, from its public arrays."""
    format = next(name for name, kind in CLASSES.items() if type(tensor) is kind)
    indices, values = tensor.indices.asnumpy(), tensor.values.asnumpy()
    if format != "csr":
        return Entries(
            format, indices if format == "coo" else indices[:, None], values, tensor.shape
        )
    *batch, rows, _ = tensor.shape[: tensor.ndim - values.ndim + 1]
    pointers = tensor.indptr.asnumpy().reshape(math.prod(batch), rows + 1)
    assert not pointers[:, 0].any()
    every_row = np.argwhere(np.ones((*batch, rows)))
    row_of_each = np.repeat(every_row, np.diff(pointers).reshape(-1), axis=0)
    return Entries(format, np.column_stack([row_of_each, indices]), values, tensor.shape)


def assert_dense(tensor, expected, dtype=None):
    """Equal class, shape, dtype and elements."""
    assert type(tensor) is ms.Tensor
    expected = np.asarray(expected, dtype)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(tensor.asnumpy(), expected, strict=True)


def assert_sparse(tensor, format, expected, stored=None, *, canonical=True):
    """Equal class, shape, dtype and elements, with sorted and distinct indices."""
    found = read(tensor)
    assert (found.format, tensor.shape, tensor.dtype) == (format, expected.shape, expected.dtype)
    assert tensor.indices.dtype in (ms.int16, ms.int32, ms.int64)
    assert (found.positions >= 0).all()
    assert_array_equal(found.dense, expected, strict=True)
    if stored is not None:
        assert_array_equal(found.stored, stored)
    if canonical:
        positions = list(map(tuple, found.positions.tolist()))
        assert positions == sorted(set(positions))


def assert_entries(tensor, expected):
    """The very same entries, in the same order."""
    found = read(tensor)
    assert (found.format, found.shape) == (expected.format, expected.shape)
    assert_array_equal(found.positions, expected.positions)
    assert_array_equal(found.values, expected.values, strict=True)


def _reversed(array):
    return np.flip(np.flip(array).copy())


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


WRITABLE_LAYOUTS = {
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": _reversed,
    "fortran": lambda array: array.copy("F"),
    "unaligned": _unaligned,
}
LAYOUTS = WRITABLE_LAYOUTS | {
    "read-only": _read_only,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
}

extents = st.sampled_from([3, 2, 1, 4, 2, 3, 5, 0])
batch_extents = st.sampled_from([2, 1, 3, 2, 1, 2, 0])
batches = st.lists(batch_extents, max_size=2).map(tuple)
formats = st.sampled_from(list(CLASSES))
generators = st.integers(0, 2**32).map(np.random.default_rng)


def whole_numbers(random, shape, dtype):
    dtype = np.dtype(dtype)
    numbers = random.integers(0 if dtype.kind in "bu" else -3, 2 if dtype.kind == "b" else 4, shape)
    if dtype.kind == "c":
        numbers = numbers + 1j * random.integers(-3, 4, shape)
    return np.asarray(numbers, dtype)


def arrays(shape, dtype="float64"):
    return generators.map(lambda random: whole_numbers(random, shape, dtype))


@st.composite
def entries(draw, format, shape, dtype="float64", dense_axes=0):
    """Entries with gaps and stored zeros, which may be unsorted and repeated."""
    sparse_shape = shape[: 1 if format == "row" else len(shape) - dense_axes]
    random = draw(generators)
    cells = math.prod(sparse_shape)
    count = min(draw(st.sampled_from([cells, cells // 2, 2 * cells, min(cells, 1), 0])), 24)
    positions = random.integers(0, np.maximum(sparse_shape, 1), (count, len(sparse_shape)))
    order = draw(st.sampled_from(["any", "canonical", "distinct"]))
    if order != "any":
        positions = np.unique(positions, axis=0)
    if order == "distinct":
        positions = random.permutation(positions)
    if format == "csr":
        positions = positions[np.lexsort(positions.T[-2::-1])]
    index_dtype = draw(st.sampled_from(["int64", "int32", "int16"]))
    values = whole_numbers(random, (len(positions), *shape[len(sparse_shape) :]), dtype)
    return Entries(format, positions.astype(index_dtype), values, shape)


@st.composite
def any_entries(draw, format, dtype="float64", min_sparse_axes=1):
    """Entries of any rank that `format` allows, with or without batch axes and dense axes."""
    least = 2 if format == "csr" else min_sparse_axes
    sparse_shape = draw(st.lists(extents, min_size=least, max_size=3))
    dense_shape = draw(st.just(()) | batches)
    return draw(entries(format, (*sparse_shape, *dense_shape), dtype, len(dense_shape)))


@st.composite
def product_shapes(draw, broadcast=True):
    """The shapes of two factors whose batch axes are equal, or else broadcast."""
    batch = draw(batches)
    rows, inner, columns = draw(st.tuples(extents, extents, extents))

    def narrowed():
        kept = batch[draw(st.integers(0, len(batch))) :]
        return tuple(draw(st.sampled_from([extent, 1])) for extent in kept)

    left, right = (narrowed(), narrowed()) if broadcast else (batch, batch)
    return (*left, rows, inner), (*right, inner, columns)
