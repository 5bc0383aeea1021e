"""MindSpore's and Paddle's functions of each stored value."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import DTYPES, Entries, any_entries, assert_dense, assert_sparse, dense, one_cell

import msparse as ms
from msparse.sparse.nn import functional

NUMPY_NAMES = [
    "abs", "ceil", "cos", "cosh", "exp", "expm1", "floor", "isfinite", "isinf", "isnan", "log",
    "log1p", "round", "sin", "sinh", "sqrt", "square", "tan", "tanh", "deg2rad", "rad2deg",
]  # fmt: skip
ORACLES = {
    **{name: getattr(np, name) for name in NUMPY_NAMES},
    **{f"a{f}{h}": getattr(np, f"arc{f}{h}") for f in ("sin", "cos", "tan") for h in ("", "h")},
    "inv": np.reciprocal,
    "neg": np.negative,
    "relu": lambda x: np.clip(x, 0, None),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "softsign": lambda x: np.sign(x) / (1 + 1 / np.abs(x)),
    "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
}
MINDSPORE = sorted(set(ORACLES) - {"deg2rad", "rad2deg", "leaky_relu"})
PADDLE = [
    "abs", "asin", "asinh", "atan", "atanh", "deg2rad", "expm1", "isnan", "log1p", "neg",
    "rad2deg", "sin", "sinh", "sqrt", "square", "tan", "tanh",
]  # fmt: skip
SPELLINGS = [
    *((name, f, getattr(ms.ops, f"{f}_{name}")) for name in MINDSPORE for f in ("csr", "coo")),
    *((name, "csr", getattr(ms.sparse, name)) for name in PADDLE),
    *((name, "coo", getattr(functional, name)) for name in ("relu", "relu6", "leaky_relu")),
]
AWKWARD = np.array([-np.inf, -2.5, -1, -0.25, 0, 0.5, 1, 1.5, 7, np.inf, np.nan])


def test_every_spelling_matches_numpy(device):
    assert len(MINDSPORE) == 31
    positions = np.column_stack([np.zeros(len(AWKWARD), int), 2 * np.arange(len(AWKWARD))])
    for name, format, function in SPELLINGS:
        x = Entries(format, positions, AWKWARD, (2, 30)).on(device)
        result = function(x)
        with np.errstate(all="ignore"):
            expected = ORACLES[name](AWKWARD)
        assert (type(result), result.shape, result.dtype) == (type(x), x.shape, expected.dtype)
        assert_allclose(result.values.asnumpy(), expected, err_msg=name)
        assert_array_equal(result.indices.asnumpy(), x.indices.asnumpy())
        result.values[...] = 0
        assert_array_equal(x.values.asnumpy(), AWKWARD)


@given(data=st.data())
def test_duplicates_add_up_first_and_gaps_stay(data, format, device):
    entries = data.draw(any_entries(format))
    x, stored = entries.on(device), entries.stored
    assert_sparse(ms.sparse.square(x), format, entries.dense**2, stored)
    assert_sparse(ms.sparse.pow(x, 0), format, stored.astype(float), stored)
    assert_sparse(functional.relu(x), format, np.maximum(entries.dense, 0), stored)


@pytest.mark.parametrize("dtype", DTYPES)
def test_result_dtypes(dtype, device):
    x, kind = one_cell([1], "csr", device, dtype), np.dtype(dtype).kind
    inexact = dtype if kind in "fc" else "float32"
    assert_dense(ms.ops.csr_inv(x).values, [1], inexact)
    assert_dense(ms.ops.csr_isfinite(x).values, [True])
    for function, value in [(ms.ops.csr_softsign, 0.5), (functional.leaky_relu, 1)]:
        if kind == "c":
            with pytest.raises(TypeError, match=f"not defined for {dtype}"):
                function(x)
        else:
            assert_dense(function(x).values, [value], inexact)
    if kind in "iuf":
        assert_dense(ms.ops.csr_relu6(x).values, [1], dtype)


def test_generated_functions_are_ordinary_ones():
    for name, _, function in SPELLINGS:
        assert function.__name__.endswith(name)
        assert "stored value" in function.__doc__
        assert pickle.loads(pickle.dumps(function)) is function


def test_refusals(device):
    x = one_cell([1.0], "csr", device)
    with pytest.raises(TypeError, match="must be a COOTensor, not CSRTensor"):
        ms.ops.coo_cos(x)
    with pytest.raises(TypeError, match="must be a sparse tensor, not Tensor"):
        ms.sparse.sin(dense([1.0], device))
    with pytest.raises(TypeError, match="factor must be a number"):
        ms.sparse.pow(x, [2])
    with pytest.raises(ValueError, match="negative_slope must be finite"):
        functional.leaky_relu(x, np.inf)
