"""SciPy's own tests of CSR and CSC on the subclasses, as they are and with the kernels forced."""

import warnings

import pytest

from msparse.interop import scipy as accelerated
from msparse.interop.scipy import _products

with warnings.catch_warnings():
    warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
    from scipy.sparse.tests import test_base


@pytest.fixture(autouse=True, params=["default", "forced"])
def threshold(request, monkeypatch):
    if request.param == "forced":
        monkeypatch.setattr(_products, "LEAST_WORK", 0)


def on_subclass(name, kind):
    """The test class, with every CSR and CSC matrix that it makes in one of ours."""
    csr, csc = (getattr(accelerated, f"{format}_{kind}") for format in ("csr", "csc"))
    own = csr if "CSR" in name else csc

    def create(cls, *arguments, **keywords):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", test_base.SparseEfficiencyWarning)
            return own(*arguments, **keywords)

    members = {"spcreator": classmethod(create), "csr_container": csr, "csc_container": csc}
    suite = type(name, (getattr(test_base, name),), members)
    suite.init_class()
    assert type(suite.datsp) is own
    return suite


TestCSR, TestCSRMatrix = on_subclass("TestCSR", "array"), on_subclass("TestCSRMatrix", "matrix")
TestCSC, TestCSCMatrix = on_subclass("TestCSC", "array"), on_subclass("TestCSCMatrix", "matrix")
