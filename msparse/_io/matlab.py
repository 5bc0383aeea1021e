"""A checked reader for the sparse matrix in a MATLAB file, which skips the other variables.

scipy.io.loadmat trusts the indices, crashes on an element of a type that it does not expect, and
cannot leave out the other fields of a struct.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csc_array

from msparse._base.memory import require_memory
from msparse._exchange.scipy_arrays import check_compressed
from msparse._io.containers import Stream
from msparse._io.messages import listed

_UNREADABLE = "the file is truncated, damaged or no MATLAB file of version 5 to 7"
_HEADER_SIZE = 128
_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
_STRUCT_CLASS, _SPARSE_CLASS, _OPAQUE_CLASS = 2, 5, 17
_LOGICAL_FLAG, _COMPLEX_FLAG = 0x200, 0x800
_MOST_AXES, _LONGEST_NAME, _MOST_FIELDS = 2**10, 2**12, 2**16
# The types of the tagged elements that a file is made of.
_ARRAY, _COMPRESSED = 14, 15
_DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_DTYPES |= {12: "i8", 13: "u8", 16: "u1"}
_BLOCK = 2**16


class _Heading(NamedTuple):
    """What every array starts with."""

    name: str
    array_class: int
    shape: tuple[int, ...]
    flags: int
    capacity: int  # of a sparse matrix


def has_header(start: bytes) -> bool:
    return start[_HEADER_SIZE - 4 : _HEADER_SIZE] in _BYTE_ORDERS


def read_matlab(file: Stream) -> coo_array | csc_array:
    """Return SuiteSparse's Problem.A, or else the only sparse variable."""
    header = file.read(_HEADER_SIZE)
    _require(has_header(header))
    order = _BYTE_ORDERS[header[-4:]]
    headings, offsets = _list_variables(file, order)

    problem = headings.get("Problem")
    if problem and problem.array_class == _STRUCT_CLASS and math.prod(problem.shape) == 1:
        file.seek(offsets["Problem"])
        fields = _read_matrices(file, order)
        if "A" in fields:
            return _with_zeros(fields["A"], fields["Zeros"]) if "Zeros" in fields else fields["A"]

    sparse = [name for name, heading in headings.items() if heading.array_class == _SPARSE_CLASS]
    if len(sparse) == 1:
        file.seek(offsets[sparse[0]])
        return _read_matrices(file, order)[sparse[0]]
    cause = "several sparse variables" if sparse else "no sparse Problem.A or sparse variable"
    raise ValueError(
        f"the file holds {cause}; read one of [{listed(sparse or headings)}] with scipy.io.loadmat"
    )


def _list_variables(file: Stream, order: str) -> tuple[dict[str, _Heading], dict[str, int]]:
    headings, offsets = {}, {}
    while file.peek(1):
        offset = file.tell()
        variable = _Variable(file.read, order)
        heading = _read_heading(variable.parts)
        if heading.name:  # a variable with no name holds the data of MATLAB's objects
            headings[heading.name], offsets[heading.name] = heading, offset
        if unread := offset + 8 + variable.size - file.tell():
            file.seek(unread - 1, 1)
            _require(file.read(1))  # a seek alone would pass the end of a truncated file
    return headings, offsets


def _read_matrices(file: Stream, order: str) -> dict[str, csc_array]:
    """The next variable if it is sparse, or else the sparse fields A and Zeros of that struct."""
    variable = _Variable(file.read, order)
    heading = _read_heading(variable.parts)
    if heading.array_class == _SPARSE_CLASS:
        matrices = {heading.name: _read_sparse(variable.parts, heading)}
    else:
        matrices = _read_problem(variable.parts)
    variable.check()
    return matrices


def _read_heading(parts: _Elements) -> _Heading:
    words = parts.integers(2).tolist()
    _require(len(words) == 2)
    flags, capacity = words
    array_class = flags & 0xFF
    shape = () if array_class == _OPAQUE_CLASS else tuple(parts.integers(_MOST_AXES).tolist())
    name = parts.integers(_LONGEST_NAME).tobytes().decode(errors="replace")
    # Octave gives a sparse logical matrix the class of a dense one, but row indices follow.
    if flags & _LOGICAL_FLAG and parts.next_is_int32():
        array_class = _SPARSE_CLASS
    return _Heading(name, array_class, shape, flags, capacity)


def _read_problem(parts: _Elements) -> dict[str, csc_array]:
    width = int(parts.integers(1).sum())
    _require(0 < width <= _LONGEST_NAME)
    names = parts.integers(_MOST_FIELDS * width).tobytes()
    matrices = {}
    for start in range(0, len(names), width):
        name, field = names[start : start + width].partition(b"\0")[0], parts.array()
        if name in (b"A", b"Zeros") and field.unread:
            heading = _read_heading(field)
            if heading.array_class == _SPARSE_CLASS:
                matrices[name.decode()] = _read_sparse(field, heading)
        field.skip_rest()
    return matrices


def _read_sparse(parts: _Elements, heading: _Heading) -> csc_array:
    _require(len(heading.shape) == 2 and min(heading.shape) >= 0)
    rows = parts.integers(max(heading.capacity, math.prod(heading.shape), 1))
    pointers = parts.integers(heading.shape[1] + 1)
    _require(len(pointers) == heading.shape[1] + 1)
    count = int(pointers[-1])

    def read_values() -> np.ndarray:
        values = parts.numbers(max(len(rows), 1), bool(heading.flags & _LOGICAL_FLAG))
        _require(0 <= count <= min(len(rows), len(values)))
        # MATLAB may store whole doubles as narrow integers.
        is_narrow = values.dtype.kind in "iu" and values.dtype.itemsize < 8
        dtype = np.float64 if is_narrow else values.dtype.newbyteorder("=")
        return values[:count].astype(dtype, copy=False)

    values = read_values()
    if heading.flags & _COMPLEX_FLAG:
        imaginary = read_values()
        values = values.astype(np.result_type(values, imaginary, np.complex64))
        values.imag = imaginary
    _require(not parts.unread)
    matrix = csc_array((values, rows[:count], pointers), shape=heading.shape)
    check_compressed(matrix)
    return matrix


def _with_zeros(matrix: csc_array, zeros: csc_array) -> coo_array:
    """Put back the stored zeros, which MATLAB cannot keep in the matrix itself."""
    if zeros.shape != matrix.shape:
        raise ValueError(f"Problem.Zeros has shape {zeros.shape}, but Problem.A {matrix.shape}")
    matrix, zeros = matrix.tocoo(), zeros.tocoo()
    values = np.concatenate([matrix.data, np.zeros(zeros.nnz, matrix.dtype)])
    rows, columns = np.hstack([matrix.coords, zeros.coords])
    return coo_array((values, (rows, columns)), shape=matrix.shape)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError(_UNREADABLE)


class _Elements:
    """A stretch of `size` bytes, which no element inside it may overrun."""

    def __init__(self, read: Callable[[int], bytes], size: int, order: str) -> None:
        self._read, self.unread, self._order = read, size, order
        self._next_tag: int | None = None

    def read(self, size: int) -> bytes:
        _require(size <= self.unread)
        content = self._read(size)
        _require(len(content) == size)
        self.unread -= size
        return content

    def skip_rest(self) -> None:
        while self.unread:
            self.read(min(self.unread, _BLOCK))

    def array(self) -> _Elements:
        """The next element's parts, which must be read or skipped before the element after it."""
        kind, size = self._word(), self._word()
        _require(kind == _ARRAY)
        return _Elements(self.read, size, self._order)

    def numbers(self, at_most: int, is_logical: bool = False) -> np.ndarray:
        """The numbers in the next element."""
        kind, self._next_tag = self._tag(), None
        if size := kind >> 16:  # up to four bytes share the tag's eight
            kind, padding = kind & 0xFFFF, 4 - size
        else:
            size = self._word()
            padding = -size % 8
        _require(kind in _DTYPES and padding >= 0 and size <= self.unread)
        dtype = np.dtype(self._order + _DTYPES[kind])
        _require(size <= at_most * dtype.itemsize)
        require_memory(size, "the MATLAB variable")
        content = self.read(size)
        self.read(min(padding, self.unread))
        if is_logical and dtype.kind == "f":  # MATLAB labels these bytes as doubles. All are true.
            return np.ones(at_most)
        _require(size % dtype.itemsize == 0)
        return np.frombuffer(content, dtype)

    def integers(self, at_most: int) -> np.ndarray:
        integers = self.numbers(at_most)
        _require(integers.dtype.kind in "iu")
        return integers

    def next_is_int32(self) -> bool:
        return _DTYPES.get(self._tag() & 0xFFFF) == "i4"

    def _tag(self) -> int:
        if self._next_tag is None:
            self._next_tag = self._word()
        return self._next_tag

    def _word(self) -> int:
        return struct.unpack(f"{self._order}I", self.read(4))[0]


class _Variable:
    """An element at the top of the file, inflated only as far as it is read."""

    def __init__(self, read: Callable[[int], bytes], order: str) -> None:
        kind, self.size = struct.unpack(f"{order}II", _Elements(read, 8, order).read(8))
        _require(kind in (_ARRAY, _COMPRESSED))
        self._stored = _Elements(read, self.size, order)
        self._is_compressed, self._zlib = kind == _COMPRESSED, zlib.decompressobj()
        inflated = _Elements(self._inflate, 2**33, order)
        self.parts = inflated.array() if self._is_compressed else self._stored

    def check(self) -> None:
        """Read on to the checksum."""
        self.parts.skip_rest()
        _require(not (self._is_compressed and self._inflate(1)))

    def _inflate(self, size: int) -> bytes:
        inflater, blocks = self._zlib, []
        while size and not inflater.eof:
            packed = inflater.unconsumed_tail or self._stored.read(min(self._stored.unread, _BLOCK))
            try:
                blocks.append(inflater.decompress(packed, size))
            except zlib.error:
                raise ValueError(_UNREADABLE) from None
            _require(packed or blocks[-1])
            size -= len(blocks[-1])
        return b"".join(blocks)
