"""A checked reader for the archives that scipy.sparse.save_npz writes.

SciPy loads index arrays on trust, and its conversions then follow them out of bounds.
"""

import math
import zipfile
from typing import IO, Any

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from msparse._memory import require_memory

_INTEGER_ARRAYS = {"shape", "indices", "indptr", "offsets", "row", "col", "coords"}


def read_npz(file: IO[bytes]) -> Any:
    """Return the archive's two-dimensional SciPy matrix, safe to convert to any format."""
    with zipfile.ZipFile(file) as archive:
        if not {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            raise ValueError("the archive holds no sparse matrix from scipy.sparse.save_npz")
        for member in archive.infolist():
            _check_array_header(archive, member)
        require_memory(sum(member.file_size for member in archive.infolist()), "the .npz arrays")
        if "offsets.npy" in archive.namelist():
            _check_offsets(archive)

    file.seek(0)
    matrix = scipy.sparse.load_npz(file)  # never unpickles, and checks COO indices itself
    if matrix.ndim != 2:
        raise ValueError(f"expected a matrix, found a sparse array of shape {matrix.shape}")
    if matrix.format in ("csr", "csc", "bsr"):
        _check_compressed(matrix)
    return matrix


def _check_array_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Check an array's type and size before NumPy allocates it or SciPy casts it."""
    name = member.filename.removesuffix(".npy")
    with archive.open(member) as stream:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        held = member.file_size - stream.tell()
    if dtype.hasobject:
        raise ValueError(f"{name!r} holds pickled objects, which are never loaded")
    if name in _INTEGER_ARRAYS and dtype.kind not in "iu":
        raise ValueError(f"{name!r} must hold integers, not {dtype}")
    if name == "data" and (dtype.kind not in "biufc" or dtype.char in "gG"):
        raise ValueError(f"values of type {dtype} are not supported")
    promised = math.prod(shape) * dtype.itemsize
    if promised != held:
        raise ValueError(f"{name!r} promises {promised} bytes, but holds {held}")


def _check_offsets(archive: zipfile.ZipFile) -> None:
    """Refuse diagonals so far outside the matrix that SciPy's index type would wrap around."""
    with archive.open("offsets.npy") as offsets, archive.open("shape.npy") as shape:
        farthest = max(map(abs, npy.read_array(offsets).ravel().tolist()), default=0)
        longest_side = max(npy.read_array(shape).tolist())
    if farthest > max(longest_side, 2**30):
        raise ValueError(f"a diagonal at distance {farthest} lies far outside the matrix")


def _check_compressed(matrix: Any) -> None:
    # SciPy's own check_format skips all of this when the last pointer is 0.
    indptr, indices = matrix.indptr, matrix.indices
    for position in np.flatnonzero(indptr[1:] < indptr[:-1]) + 1:
        raise ValueError(f"indptr[{position}] is {indptr[position]}, less than the one before")

    rows, columns = matrix.shape
    block_rows, block_columns = matrix.blocksize if matrix.format == "bsr" else (1, 1)
    if rows % block_rows or columns % block_columns:
        raise ValueError(f"blocks of shape {matrix.blocksize} do not tile shape {matrix.shape}")
    limit = rows if matrix.format == "csc" else columns // block_columns
    for position in np.flatnonzero((indices < 0) | (indices >= limit)):
        raise ValueError(f"indices[{position}] is {indices[position]}, outside [0, {limit})")
