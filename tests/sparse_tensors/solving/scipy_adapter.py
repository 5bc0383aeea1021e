"""A pytest plugin that runs SciPy's tests of its iterative solvers on msparse's.

The adapter translates only what docs/solvers.md lists under "Coming from SciPy".
"""

import warnings

import numpy as np
import pytest
from scipy._lib import _array_api
from scipy.sparse.linalg import LinearOperator, _isolve

from msparse import linalg

NAMES = "cg", "bicgstab", "gmres"
LARGE = 1e100  # stands for an infinite tolerance
OTHER_CONVENTIONS = {
    "test_callback": "a callback gets x, not a norm",
    "test_callback_type": "there is no callback_type",
    "test_callback_x_monotonic": "a callback follows each iteration, not each restart",
    "test_defective_precond_breakdown": "with M on the right, an exact 0 comes out as rounding",
    "test_nD": "there are no batches of systems",
}


def widened(A, dtype):
    if isinstance(A, LinearOperator):
        return LinearOperator(A.shape, A.matvec, dtype=dtype)
    return A.astype(dtype)


def adapted(name):
    def solver(A, b, x0=None, *, rtol=1e-5, atol=0.0, maxiter=None, callback=None, **options):
        if not isinstance(atol, int | float):
            raise ValueError("msparse raises TypeError here")
        if name == "gmres" and callback:
            warnings.warn("called without specifying `callback_type`", DeprecationWarning, 2)
        elif name == "gmres" and maxiter:
            maxiter *= options.get("restart", 20)
        with warnings.catch_warnings(action="ignore", category=linalg.ConvergenceWarning):
            result = getattr(linalg, name)(
                widened(A, np.result_type(A.dtype, b.dtype)),
                b,
                b if isinstance(x0, str) else x0,  # "Mb", which the tests give without an M
                min(rtol, LARGE),
                min(atol, LARGE),
                maxiter,
                callback=callback and (lambda x: callback(x.asnumpy())),
                **options,
            )
        return result.x.asnumpy(), 0 if result else result.iterations or -1

    solver.__name__ = name
    return solver


def pytest_configure():
    capabilities = getattr(_array_api, "xp_capabilities_table", {})  # which later tests look up
    for name in NAMES:
        solver = adapted(name)
        capabilities[solver] = capabilities.get(getattr(_isolve, name))
        setattr(_isolve, name, solver)


def pytest_collection_modifyitems(items):
    items[:] = filter(is_about_our_solvers, items)
    for item in items:
        if reason := OTHER_CONVENTIONS.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason))


def is_about_our_solvers(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if solver := parameters.get("solver") or getattr(parameters.get("case"), "solver", None):
        return solver.__name__ in NAMES
    return item.originalname != "test_show" and "QMR" not in item.nodeid
