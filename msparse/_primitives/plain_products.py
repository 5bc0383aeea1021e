"""The usual product, which has nothing to convert, scale or record.

On a small matrix the checks here are most of what a call costs, so they are kept few.
"""

from typing import Any

from msparse._core.graph import is_recording
from msparse._core.handles import Dense, Sparse, wrap
from msparse._dtypes import float16

_SHORT_VECTOR = 1 << 18  # its allocation needs no check, and is too small to recycle


def plain_product(sparse: Sparse, operand: Any, ndim: int | None = None) -> Any:
    """`sparse @ operand`, or None if that takes more than one launch.

    An `ndim` of 1 admits only vectors, and 2 only matrices. A single column is both.
    """
    pattern, stored = sparse._pattern, sparse._values
    matrix, values = pattern.plain_matrix, stored._array
    if isinstance(operand, Dense):
        if (stored._history or operand._history) and is_recording(stored, operand):
            return None
        operand = operand._array
    elif stored._history:
        return None
    dtype = values.dtype
    if not (matrix and type(operand) is type(values) and operand.dtype == dtype != float16):
        return None
    shape, kernels, rows = operand.shape, pattern.kernels, matrix.rows
    if shape == (matrix.columns,) and ndim != 2:
        allocate = kernels.xp.empty if rows < _SHORT_VECTOR else kernels.empty
        result = out = allocate((rows,), dtype)
    elif shape == (matrix.columns, 1):
        result = kernels.empty((rows, 1), dtype)
        operand, out = operand[:, 0], result[:, 0]
    elif len(shape) == 2 and ndim != 1 and shape[0] == matrix.columns and shape[1]:
        result = kernels.empty((rows, shape[1]), dtype)
        kernels.mm(matrix, values, operand, result, None)
        return wrap(result)
    else:
        return None
    if sparse._frozen_mv is None:
        kernels.mv(matrix, values, None, operand, out, None)
    else:
        sparse._frozen_mv(operand, out, None)
    return wrap(result)
