"""A checked reader for the archives that scipy.sparse.save_npz writes.

SciPy loads index arrays on trust, and its conversions then follow them out of bounds.
"""

import zipfile
from typing import IO, Any

import numpy as np

from msparse._base.imports import scipy
from msparse._io.npz import check_arrays, has_array, read_array


def read_scipy_matrix(archive: zipfile.ZipFile, file: IO[bytes]) -> Any:
    """Return the archive's two-dimensional SciPy matrix, safe to convert to any format."""
    if not all(has_array(archive, name) for name in ("format", "shape", "data")):
        raise ValueError(
            "the archive holds no sparse matrix from scipy.sparse.save_npz, "
            "and no tensor from msparse.save"
        )
    check_arrays(archive)
    if has_array(archive, "offsets"):
        _check_offsets(archive)

    file.seek(0)
    matrix = scipy.sparse.load_npz(file)  # never unpickles, and checks COO indices itself
    if matrix.ndim != 2:
        raise ValueError(f"expected a matrix, found a sparse array of shape {matrix.shape}")
    if matrix.format in ("csr", "csc", "bsr"):
        check_compressed(matrix)
    return matrix


def _check_offsets(archive: zipfile.ZipFile) -> None:
    """Refuse diagonals so far outside the matrix that SciPy's index type would wrap around."""
    farthest = max(map(abs, read_array(archive, "offsets").ravel().tolist()), default=0)
    longest_side = max(read_array(archive, "shape", ndim=1).tolist())
    if farthest > max(longest_side, 2**30):
        raise ValueError(f"a diagonal at distance {farthest} lies far outside the matrix")


def check_compressed(matrix: Any) -> None:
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
