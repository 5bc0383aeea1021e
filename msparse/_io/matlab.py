"""A checked reader for the sparse matrix in a MATLAB file.

SciPy trusts the indices, and crashes on an element of a type that it does not expect.
"""

import io
import math
import struct
import zlib
from typing import IO, Any

import numpy as np

from msparse._base.imports import scipy
from msparse._io.scipy_npz import check_compressed

_HEADER_SIZE = 128
_ARRAY, _COMPRESSED = 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_TEXT_CLASS, _SPARSE_CLASS = 4, 5  # below are cells and structs, above are dense numbers
_ELEMENT_COUNTS = {_TEXT_CLASS: 4, _SPARSE_CLASS: 6} | dict.fromkeys(range(6, 16), 4)
_COMPLEX_FLAG = 0x800
_UNREADABLE = "the file is truncated, damaged or no MATLAB file of version 5 to 7"


def read_matlab(file: IO[bytes]) -> Any:
    """Return SuiteSparse's Problem.A, or else the only sparse variable."""
    variables = _read_variables(file.read())
    problem = variables.get("Problem")
    if isinstance(problem, np.ndarray) and problem.size == 1 and problem.dtype.names:
        fields = dict(zip(problem.dtype.names, problem.item(), strict=True))
        if scipy.sparse.issparse(fields.get("A")):
            return _with_zeros(_checked(fields["A"]), fields.get("Zeros"))

    sparse = [name for name, value in variables.items() if scipy.sparse.issparse(value)]
    if len(sparse) == 1:
        return _checked(variables[sparse[0]])
    cause = "several sparse variables" if sparse else "no sparse Problem.A or sparse variable"
    raise ValueError(
        f"the file holds {cause}; read one of [{', '.join(sparse or variables)}] "
        "with scipy.io.loadmat"
    )


def _read_variables(content: bytes) -> dict[str, Any]:
    file = io.BytesIO(content)
    try:
        major_version, _ = scipy.io.matlab.matfile_version(file)
        if major_version == 1:
            order = "<" if content[_HEADER_SIZE - 2 : _HEADER_SIZE] == b"IM" else ">"
            _check_elements(memoryview(content)[_HEADER_SIZE:], order)
            variables = scipy.io.loadmat(file, spmatrix=False)
            return {name: value for name, value in variables.items() if not name.startswith("__")}
    except MemoryError:
        raise
    except Exception:  # SciPy's messages are about its own parser
        raise ValueError(_UNREADABLE) from None
    if major_version == 0:  # version 4, which most binary files pass for
        raise ValueError(_UNREADABLE)
    raise ValueError(
        "MATLAB v7.3 files are HDF5, which SciPy cannot read: "
        "save with -v7, or use the Matrix Market download"
    )


def _check_elements(data: memoryview, order: str) -> list[int]:
    """Check the tags and checksums of nested elements, and return the outer ones' types."""
    types = []
    while data:
        kind, size = struct.unpack_from(f"{order}II", data)
        if kind >> 16:  # up to four bytes, inside the tag
            kind, size = kind & 0xFFFF, 0
        body = data[8 : 8 + size]
        if kind == _COMPRESSED:
            _check_elements(memoryview(zlib.decompress(body)), order)
        elif kind == _ARRAY and body:
            _check_array(body, order)
        elif kind != _ARRAY and (kind not in _PLAIN_TYPES or len(body) < size):
            raise ValueError
        types.append(kind)
        data = data[8 + size + (0 if kind == _COMPRESSED else -size % 8) :]
    return types


def _check_array(body: memoryview, order: str) -> None:
    types = _check_elements(body, order)
    flags, _, shape_type, shape_size = struct.unpack_from(f"{order}4I", body, 8)
    array_class = flags & 0xFF
    if array_class <= _TEXT_CLASS:
        if shape_type not in _PLAIN_TYPES or shape_size < 8:  # fewer than two axes
            raise ValueError
        shape = struct.unpack_from(f"{order}{shape_size // 4}I", body, 24)
        if math.prod(shape) > max(len(body), 2**20):  # SciPy would fill it before reading
            raise ValueError
    if count := _ELEMENT_COUNTS.get(array_class):
        count += bool(flags & _COMPLEX_FLAG)
        if len(types) != count or not _PLAIN_TYPES.issuperset(types):
            raise ValueError


def _checked(matrix: Any) -> Any:
    check_compressed(matrix)
    # MATLAB may store whole doubles as narrow integers.
    is_narrow = matrix.dtype.kind in "biu" and matrix.dtype.itemsize < 8
    matrix.data = matrix.data.astype(np.float64 if is_narrow else matrix.dtype.newbyteorder("="))
    return matrix


def _with_zeros(matrix: Any, zeros: Any) -> Any:
    """Put back the stored zeros, which MATLAB cannot keep in the matrix itself."""
    if not scipy.sparse.issparse(zeros):
        return matrix
    if zeros.shape != matrix.shape:
        raise ValueError(f"Problem.Zeros has shape {zeros.shape}, but Problem.A {matrix.shape}")
    matrix, zeros = matrix.tocoo(), _checked(zeros).tocoo()
    values = np.concatenate([matrix.data, np.zeros(zeros.nnz, matrix.dtype)])
    rows, columns = np.hstack([matrix.coords, zeros.coords])
    return scipy.sparse.coo_array((values, (rows, columns)), shape=matrix.shape)
