"""The full matrix from a file that stores one triangle."""

import numpy as np
from scipy.sparse import coo_array


def mirror_values(values: np.ndarray, symmetry: str) -> np.ndarray:
    if symmetry == "skew-symmetric":
        return -values
    return values.conj() if symmetry == "hermitian" else values


def mirror_entries(entries: coo_array, symmetry: str) -> coo_array:
    """The entries, and the mirror image of each one that is off the diagonal."""
    rows, columns = entries.coords
    off_diagonal = rows != columns
    values = np.concatenate([entries.data, mirror_values(entries.data[off_diagonal], symmetry)])
    all_rows = np.concatenate([rows, columns[off_diagonal]])
    all_columns = np.concatenate([columns, rows[off_diagonal]])
    return coo_array((values, (all_rows, all_columns)), shape=entries.shape)


def find_mirror_images(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Mark each (i, j) that follows a (j, i): mirroring would double them."""
    is_mirror_image = np.zeros(len(rows), dtype=bool)
    if (rows < columns).any() and (rows > columns).any():
        low, high = np.minimum(rows, columns), np.maximum(rows, columns)
        order = np.lexsort((low, high))
        same_pair = (np.diff(low[order]) == 0) & (np.diff(high[order]) == 0)
        is_mirror_image[order[1:]] = same_pair & (np.diff(rows[order]) != 0)
    return is_mirror_image
