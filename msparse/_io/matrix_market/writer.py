"""A Matrix Market writer.

SciPy only turns numbers into text here: its own header calls every empty matrix real.
"""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import re
from collections.abc import Callable
from typing import IO, TYPE_CHECKING

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import DType
from msparse._base.imports import scipy
from msparse._io.matrix_market.header import WHOLE_LINES_COMMENT
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor

if TYPE_CHECKING:
    from scipy.sparse import coo_array

COMPRESSORS: dict[str, Callable[[IO[bytes]], gzip.GzipFile | bz2.BZ2File]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
}
_ENTRIES_AT_ONCE = 2**18
_HEADER = re.compile(rb"(?:%.*\n)+.*\n")


def write_matrix_market(file: IO[bytes], suffix: str, matrix: Tensor | SparseTensor) -> None:
    field, dtype = _field_of(matrix.dtype)
    rows, columns = matrix.shape
    if isinstance(matrix, Tensor):
        values, positions = matrix.asnumpy().T.flat, None
        layout, sizes = "array", f"{rows} {columns}"
    else:
        # A reader would add duplicates in the wider dtype, where True + True is 2.
        listed = matrix.coalesce().to_scipy().tocoo()
        values, positions = listed.data, listed.coords
        layout, sizes = "coordinate", f"{rows} {columns} {len(values)}"

    compressor = COMPRESSORS.get(suffix)
    with compressor(file) if compressor else contextlib.nullcontext(file) as stream:
        banner = f"%%MatrixMarket matrix {layout} {field} general\n"
        stream.write(f"{banner}{WHOLE_LINES_COMMENT}{sizes}\n".encode())
        for start in range(0, len(values), _ENTRIES_AT_ONCE):
            part = slice(start, start + _ENTRIES_AT_ONCE)
            numbers = np.asarray(values[part], dtype)
            if positions is None:
                stream.write(_entry_lines(numbers[:, None]))
            else:
                entries = numbers, tuple(axis[part] for axis in positions)
                stream.write(_entry_lines(scipy.sparse.coo_array(entries, shape=matrix.shape)))


def _field_of(dtype: DType) -> tuple[str, DType]:
    """The field, and the dtype that readers give it. The digits must be exact in that dtype."""
    if dtype == dtypes.uint64:
        return "unsigned-integer", dtypes.uint64
    inexact = {"f": ("real", dtypes.float64), "c": ("complex", dtypes.complex128)}
    return inexact.get(dtype.kind, ("integer", dtypes.int64))


def _entry_lines(entries: coo_array | np.ndarray) -> bytes:
    text = io.BytesIO()
    scipy.io.mmwrite(text, entries, symmetry="general")
    return _HEADER.split(text.getvalue(), maxsplit=1)[1]
