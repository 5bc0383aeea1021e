"""Recognising a routine of SciPy by what it makes of a small matrix.

That covers its arguments, its order of entries and of additions, and how its compiler rounds.
"""

import copy
import functools
import inspect
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from msparse._base.imports import scipy

_SIZE, _ROW_LENGTH = 29, 40


def fingerprint(routine: Any, twin: Callable[..., Any]) -> int | None:
    """A checksum of the routine's results, given the arguments that its twin names."""
    arguments = [copy.deepcopy(_arguments()[name]) for name in inspect.signature(twin).parameters]
    try:
        returned = routine(*arguments)
    except Exception:  # whatever a later release raises
        return None
    return zlib.crc32(b"".join(_numbers((*arguments, returned))))


def _numbers(result: Any) -> Iterator[bytes]:
    if isinstance(result, tuple):
        for part in result:
            yield from _numbers(part)
    elif isinstance(result, int | np.ndarray):
        yield np.asarray(result, np.float64).tobytes()


@functools.cache
def _arguments() -> dict[str, Any]:
    """The rows are unsorted, and have duplicates and zeros."""
    nnz = _SIZE * _ROW_LENGTH
    entries = np.arange(nnz)
    indptr, indices = np.arange(_SIZE + 1) * _ROW_LENGTH, entries**3 % 1009 % _SIZE
    values, chosen = (entries**2 % 101 - 49) / 7, np.array([5, 2, 5, 11])
    # Products with powers of two are exact, so a SciPy that fuses them with the sum passes too.
    # Only in sparse @ sparse would that decide which entries are stored.
    powers = np.ldexp(1.0, entries % 9 - 4)
    lengths = [0, 1, 8, 17, 150, nnz]  # NumPy sums each length differently
    matrix = scipy.sparse.csr_matrix((values, indices, lengths), (len(lengths) - 1, _SIZE))
    return {
        **{"matrix": matrix, "axis": 0, "ufunc": np.add},
        **{"coo": matrix.tocoo(), "coords": (indices[::-1], indices), "data": values},
        **dict.fromkeys(["block_rows", "block_columns", "block_depth"], 1),
        **dict.fromkeys(["rows", "columns"], _SIZE),
        **{"indptr": indptr, "indices": indices, "values": values, "nnz": nnz},
        **{"right_indptr": indptr, "right_indices": indices[::-1], "right_values": values[::-1]},
        **{"row_indices": indices[::-1], "x": powers, "dense": powers, "width": 3},
        **{"chosen": chosen, "count": len(chosen), "order": chosen.argsort(kind="stable")},
        "picks": np.bincount(chosen, minlength=_SIZE).cumsum(),
        **{"top": 2, "bottom": 9, "left": 3, "right": 20},
        **dict.fromkeys(["out_indptr", "out_picks"], np.zeros_like(indptr)),
        "out_indices": np.zeros(2 * nnz, indices.dtype),
        **dict.fromkeys(["out", "out_values"], np.zeros(2 * nnz)),
    }
