"""SciPy's own classes with the switch on, which must give SciPy's bits."""

import numpy as np
import scipy.sparse as sp

from stress.inputs import Draw
from stress.mirror import Mirror
from stress.scipy_calls import SCIPY_CALLS, scipy_calls
from stress.steps.registry import is_matrix, step
from stress.vector_calls import verify


@step(lambda a: is_matrix(a) and a.dtype in (np.float32, np.float64))
def scipy_switch(draw: Draw, a: Mirror) -> None:
    name = draw.one_of(list(SCIPY_CALLS))
    draw.note(name)
    verify(scipy_calls(sp.csr_array((a.dense[a.stored] / 7, a.stored.nonzero()), a.shape), [name]))
