"""Code that takes a tensor for a SciPy matrix is told what to write."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from support import SAMPLE, sparse

import msparse as ms
from msparse._tensors.sparse import foreign

ADVICE = r"A\.to_scipy\(\), and call msparse\.interop\.scipy\.accelerate"


@pytest.mark.parametrize(
    ("name", "ours"),
    [("data", "A.values"), ("toarray", "A.to_dense()"), ("tocsr", "A.to_csr()"), ("dot", "A @ x")],
)
def test_scipys_names_give_ours(name, ours, format):
    tensor = sparse(SAMPLE, format, "cpu")
    assert not hasattr(tensor, name)
    with pytest.raises(AttributeError, match=f"{re.escape(ours)}.*{ADVICE}"):
        getattr(tensor, name)


@pytest.mark.parametrize(("name", "advice"), foreign._OURS.items())
def test_the_advice_works(name, advice):
    assert name == "A" or any(hasattr(it, name) for it in (sp.eye(2).tocoo(), sp.eye(2).tocsr()))
    matrix = sparse(abs(SAMPLE), "csr", "cpu")
    names = {"A": matrix, "d": 1, "x": np.ones(4), "i": 0, "j": 0, "p": 2, "shape": (4, 3)}
    for code in advice.split(" or "):
        exec(code, names | {"msparse": ms})


def test_any_other_name_gets_pythons_error():
    with pytest.raises(AttributeError, match=r"^'CSRTensor' object has no attribute 'valeus'$"):
        ms.sparse.eye(2).valeus  # noqa: B018


@pytest.mark.parametrize(
    "call", [sp.csr_array, lambda it: spla.spsolve(it, np.ones(2)), lambda it: sp.eye(2) @ it]
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_scipy_shows_the_advice(call):
    with pytest.raises((TypeError, ValueError)) as refusal:
        call(ms.sparse.eye(2))
    assert re.search(ADVICE, str(refusal.value.__cause__ or refusal.value))


def test_sklearn_shows_the_advice():
    decomposition = pytest.importorskip("sklearn.decomposition")
    with pytest.raises(TypeError, match=ADVICE):
        decomposition.TruncatedSVD(1).fit(ms.sparse.eye(3))


def test_queries_without_their_brackets_give_their_answers(device):
    dense = ms.tensor([[0.0, 2.0]], device=device)
    one, none = dense.to_csr(), (0 * dense).to_coo()
    assert (one.nnz == 1, none.nnz == 0, one.nnz != 1, one.nnz == none.nnz) == (1, 1, 0, 0)
    assert one.nnz == np.int64(1) == dense.to_coo().nnz
    assert {one.nnz, none.nnz} == {1, 0}
    assert repr(one.nnz) == "<method nnz(), which gives 1>"
    assert [bool(it.nnz) for it in (one, none)] == [True, False]
    assert [bool(it.is_sparse) for it in (dense, one, none)] == [False, True, True]
    assert [bool(it.is_sparse_csr) for it in (dense, one, none)] == [False, True, False]
