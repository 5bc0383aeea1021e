"""SciPy's own classes with the switch on, which must give SciPy's bits and errors."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from stress.inputs import Draw
from stress.mirror import Mirror, require
from stress.scipy_calls import SCIPY_CALLS, arrays_of, scipy_calls, switched
from stress.steps.registry import is_matrix, step
from stress.vector_calls import verify


def _suits_scipy(a: Mirror) -> bool:
    return is_matrix(a) and a.dtype in (np.float32, np.float64)


def _in_scipy(a: Mirror) -> sp.csr_array:
    return sp.csr_array((a.dense[a.stored] / 7, a.stored.nonzero()), a.shape)


@step(_suits_scipy)
def scipy_switch(draw: Draw, a: Mirror) -> None:
    name = draw.one_of(list(SCIPY_CALLS))
    draw.note(name)
    verify(scipy_calls(_in_scipy(a), [name]))


_MISTAKES: tuple[Callable[[sp.csr_array], object], ...] = (
    lambda a: a @ np.ones(a.shape[1] + 1, a.dtype),
    lambda a: np.ones((2, a.shape[0] + 1), a.dtype) @ a,
    lambda a: a @ np.full(a.shape[1], "text"),
    lambda a: a @ sp.eye_array(a.shape[1] + 1, format="csr"),
    lambda a: a + sp.eye_array(a.shape[0] + 2, format="csr"),
    lambda a: a[[0, a.shape[0]]],
    lambda a: a[:, [-a.shape[1] - 1]],
    lambda a: a.sum(2),
    lambda a: a.sum(1, out=np.empty(a.shape[0] + 1)),
    lambda a: a.toarray(out=np.empty(a.shape, "int8")),
    lambda a: a.toarray(out=np.broadcast_to(a.dtype.type(0), a.shape)),
    lambda a: a.tobsr((a.shape[0] + 1, 1)),
)


def _outcome(call: Callable[[sp.csr_array], object], matrix: sp.csr_array) -> object:
    """The error, or for the empty shapes that make a call valid, the result."""
    try:
        return [array.tolist() for array in arrays_of(call(matrix))]
    except (TypeError, ValueError, IndexError) as error:
        return repr(error)


@step(_suits_scipy)
def scipy_mistake(draw: Draw, a: Mirror) -> None:
    matrix, mistake = _in_scipy(a), draw.one_of(_MISTAKES)
    draw.note("number", _MISTAKES.index(mistake))
    draw.watch(matrix.data)
    with switched():
        found = _outcome(mistake, matrix)
    require(found == (wanted := _outcome(mistake, matrix)), f"got {found}, not {wanted}")
