"""`mm` with mean, max or min in place of the sum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    arrays,
    assert_dense,
    dense,
    entries,
    entries_of,
    formats,
    one_cell,
    product_shapes,
    sparse,
    whole_numbers,
)

REDUCTIONS = ["mean", "max", "min"]


def expected(a, b, reduce):
    stored = a.stored[..., None]
    products = a.dense[..., None] * b[..., None, :, :]
    if reduce == "mean":
        return products.sum(-2, where=stored) / np.maximum(stored.sum(-2), 1)
    worst = -np.inf if reduce == "max" else np.inf
    extremes = getattr(np, reduce)(products, -2, where=stored, initial=worst)
    return np.where(stored.any(-2), extremes, 0)


@given(data=st.data(), format=formats, shapes=product_shapes(), reduce=st.sampled_from(REDUCTIONS))
def test_rows_reduce_over_their_stored_entries(data, format, shapes, reduce, device):
    a, b = data.draw(entries(format, shapes[0])), data.draw(arrays(shapes[1]))
    right = dense(b, device).requires_grad_()  # so that max and min compile for no width
    assert_dense(a.on(device).mm(right, reduce=reduce).detach(), expected(a, b, reduce))


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("width", [1, 3, 64, 139])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_nan_and_infinity_reach_only_the_rows_that_use_them(reduce, width, is_recorded, device):
    random = np.random.default_rng(width)
    a = entries_of(whole_numbers(random, (6, 5), "float32") * (random.random((6, 5)) < 0.6), "csr")
    b = whole_numbers(random, (5, width), "float32")
    b.flat[random.integers(b.size, size=width)] = random.choice([np.nan, np.inf, -np.inf], width)
    result = a.on(device).mm(dense(b, device).requires_grad_(is_recorded), reduce=reduce)
    with np.errstate(invalid="ignore"):
        assert_dense(result.detach(), expected(a, b, reduce))


def test_duplicates_add_first(device):
    a = one_cell([2.0, -5.0], "csr", device)
    for reduce in REDUCTIONS:
        assert_dense(a.mm([[1]], reduce=reduce), [[-3.0]])


def test_integers_wrap_and_their_mean_is_a_float(device):
    a, b = sparse([[100, 1]], "csr", device, "int8"), dense([[2], [3]], device, "int8")
    assert_dense(a.mm(b, reduce="max"), [[3]], "int8")
    assert_dense(a.mm(b, reduce="min"), [[-56]], "int8")
    assert_dense(a.mm(b, reduce="mean"), [[101.5]], "float32")


def test_a_complex_mean(device):
    a = sparse([[1j, 3], [0, 0]], "csr", device)
    assert_dense(a.mm([[2], [4]], reduce="mean"), [[6 + 1j], [0]])


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("shape", [(0, 2), (2, 2)])
def test_a_matrix_without_entries_gives_zeros(reduce, shape, device):
    a = sparse(np.zeros(shape), "csr", device)
    assert_dense(a.mm([[np.nan], [1]], reduce=reduce), np.zeros((shape[0], 1)))


def test_a_float16_mean_does_not_overflow(device):
    a = sparse([[60000, 60000]], "csr", device, "float16")
    assert_dense(a.mm([[1], [1]], reduce="mean"), [[60000]], "float16")


def test_the_first_of_tied_entries_takes_the_gradient(device):
    a = sparse([[1.0, 1.0, 1.0]], "csr", device).requires_grad_()
    b = dense([[-np.inf, 1], [2, 1], [2, 0]], device).requires_grad_()
    a.mm(b, reduce="max").sum().backward()
    assert_dense(a.grad.values, [1.0, 2.0, 0.0])
    assert_dense(b.grad, [[0.0, 1.0], [1.0, 0.0], [0.0, 0.0]])


def test_bad_arguments(device):
    a, b = sparse(SAMPLE, "csr", device), dense(SAMPLE.T, device)
    with pytest.raises(ValueError, match="not 'amax'"):
        a.mm(b, reduce="amax")
    with pytest.raises(TypeError, match="must be a string"):
        a.mm(b, reduce=None)
    with pytest.raises(TypeError, match="need reduce='sum'"):
        a.mm(b, reduce="max", alpha=2)
    with pytest.raises(TypeError, match="need a dense matrix"):
        a.mm(a.T, reduce="max")
    with pytest.raises(TypeError, match="have an order"):
        a.mm(b * 1j, reduce="max")
    with pytest.raises(ValueError, match="cannot multiply"):
        a.mm(b.T, reduce="min")


@pytest.mark.parametrize(
    ("dtype", "empty"), [("int64", np.inf), ("uint8", -1), ("int32", 0.5), ("float32", 1j)]
)
def test_the_dtype_must_hold_the_value_of_empty_rows(device, dtype, empty):
    a, x = sparse([[3], [0]], "csr", device, dtype), dense([1], device, dtype)
    assert_dense(a.mv(x, reduce="min", combine="add", empty=9.0), [4, 9], dtype)
    with pytest.raises(ValueError, match=f"{dtype} cannot hold empty="):
        a.mv(x, reduce="min", combine="add", empty=empty)
    for operand in x, x[:, None]:
        with pytest.raises(TypeError, match="empty must be a number"):
            (a.mv if operand is x else a.mm)(operand, empty=np.array([1, 2]))
