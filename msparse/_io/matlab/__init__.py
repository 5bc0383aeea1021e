"""A checked reader for the sparse matrix in a MATLAB file, which skips the other variables.

scipy.io.loadmat trusts the indices, crashes on an element of a type that it does not expect, and
cannot leave out the other fields of a struct.
"""

import math
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msparse._base.imports import scipy
from msparse._io.matlab.elements import Elements, Variable, require
from msparse._io.messages import listed
from msparse._io.scipy_npz import check_compressed

_HEADER_SIZE = 128
_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
_STRUCT_CLASS, _SPARSE_CLASS, _OPAQUE_CLASS = 2, 5, 17
_LOGICAL_FLAG, _COMPLEX_FLAG = 0x200, 0x800
_MOST_AXES, _LONGEST_NAME, _MOST_FIELDS = 2**10, 2**12, 2**16


class _Heading(NamedTuple):
    """What every array starts with."""

    name: str
    array_class: int
    shape: tuple[int, ...]
    flags: int
    capacity: int  # of a sparse matrix


def has_header(start: bytes) -> bool:
    return start[_HEADER_SIZE - 4 : _HEADER_SIZE] in _BYTE_ORDERS


def read_matlab(file: IO[bytes]) -> Any:
    """Return SuiteSparse's Problem.A, or else the only sparse variable."""
    header = file.read(_HEADER_SIZE)
    require(has_header(header))
    order = _BYTE_ORDERS[header[-4:]]
    headings, offsets = _list_variables(file, order)

    problem = headings.get("Problem")
    if problem and problem.array_class == _STRUCT_CLASS and math.prod(problem.shape) == 1:
        file.seek(offsets["Problem"])
        fields = _read_variable(file, order)
        if "A" in fields:
            return _with_zeros(fields["A"], fields["Zeros"]) if "Zeros" in fields else fields["A"]

    sparse = [name for name, heading in headings.items() if heading.array_class == _SPARSE_CLASS]
    if len(sparse) == 1:
        file.seek(offsets[sparse[0]])
        return _read_variable(file, order)
    cause = "several sparse variables" if sparse else "no sparse Problem.A or sparse variable"
    raise ValueError(
        f"the file holds {cause}; read one of [{listed(sparse or headings)}] with scipy.io.loadmat"
    )


def _list_variables(file: Any, order: str) -> tuple[dict[str, _Heading], dict[str, int]]:
    headings, offsets = {}, {}
    while file.peek(1):
        offset = file.tell()
        variable = Variable(file.read, order)
        heading = _read_heading(variable.parts)
        if heading.name:  # the one without holds the insides of objects
            headings[heading.name], offsets[heading.name] = heading, offset
        if unread := offset + 8 + variable.size - file.tell():
            file.seek(unread - 1, 1)
            require(file.read(1))  # a seek alone would pass the end of a truncated file
    return headings, offsets


def _read_variable(file: IO[bytes], order: str) -> Any:
    """A sparse matrix, or a dictionary with the sparse fields A and Zeros of a struct."""
    variable = Variable(file.read, order)
    heading = _read_heading(variable.parts)
    is_sparse = heading.array_class == _SPARSE_CLASS
    value = _read_sparse(variable.parts, heading) if is_sparse else _read_problem(variable.parts)
    variable.check()
    return value


def _read_heading(parts: Elements) -> _Heading:
    words = parts.integers(2).tolist()
    require(len(words) == 2)
    flags, capacity = words
    array_class = flags & 0xFF
    shape = () if array_class == _OPAQUE_CLASS else tuple(parts.integers(_MOST_AXES).tolist())
    name = parts.integers(_LONGEST_NAME).tobytes().decode(errors="replace")
    # Octave gives a sparse logical matrix the class of a dense one, but row indices follow.
    if flags & _LOGICAL_FLAG and parts.next_is_int32():
        array_class = _SPARSE_CLASS
    return _Heading(name, array_class, shape, flags, capacity)


def _read_problem(parts: Elements) -> dict[str, Any]:
    width = int(parts.integers(1).sum())
    require(0 < width <= _LONGEST_NAME)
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


def _read_sparse(parts: Elements, heading: _Heading) -> Any:
    require(len(heading.shape) == 2 and min(heading.shape) >= 0)
    rows = parts.integers(max(heading.capacity, math.prod(heading.shape), 1))
    pointers = parts.integers(heading.shape[1] + 1)
    require(len(pointers) == heading.shape[1] + 1)
    count = int(pointers[-1])

    def read_values() -> NDArray[Any]:
        values = parts.numbers(max(len(rows), 1), bool(heading.flags & _LOGICAL_FLAG))
        require(0 <= count <= min(len(rows), len(values)))
        # MATLAB may store whole doubles as narrow integers.
        is_narrow = values.dtype.kind in "iu" and values.dtype.itemsize < 8
        dtype = np.float64 if is_narrow else values.dtype.newbyteorder("=")
        return values[:count].astype(dtype, copy=False)

    values = read_values()
    if heading.flags & _COMPLEX_FLAG:
        imaginary = read_values()
        values = values.astype(np.result_type(values, imaginary, np.complex64))
        values.imag = imaginary
    require(not parts.unread)
    matrix = scipy.sparse.csc_array((values, rows[:count], pointers), shape=heading.shape)
    check_compressed(matrix)
    return matrix


def _with_zeros(matrix: Any, zeros: Any) -> Any:
    """Put back the stored zeros, which MATLAB cannot keep in the matrix itself."""
    if zeros.shape != matrix.shape:
        raise ValueError(f"Problem.Zeros has shape {zeros.shape}, but Problem.A {matrix.shape}")
    matrix, zeros = matrix.tocoo(), zeros.tocoo()
    values = np.concatenate([matrix.data, np.zeros(zeros.nnz, matrix.dtype)])
    rows, columns = np.hstack([matrix.coords, zeros.coords])
    return scipy.sparse.coo_array((values, (rows, columns)), shape=matrix.shape)
