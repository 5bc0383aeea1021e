"""Products of two sparse tensors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DTYPES,
    SAMPLE,
    Entries,
    assert_dense,
    assert_sparse,
    dense,
    entries,
    formats,
    one_cell,
    product_shapes,
    read,
    sparse,
    whole_numbers,
)

import msparse as ms


def format_of_product(left_format):
    return "csr" if left_format == "csr" else "coo"


@given(st.data(), product_shapes(), formats)
def test_at_broadcasts_and_mixes_formats(format, device, data, shapes, right_format):
    a, b = data.draw(entries(format, shapes[0])), data.draw(entries(right_format, shapes[1]))
    product = a.on(device) @ b.on(device)
    assert_sparse(product, format_of_product(format), a.dense @ b.dense, a.stored @ b.stored)


@pytest.mark.parametrize("format", ["csr", "coo"])
@given(st.data(), product_shapes(broadcast=False))
def test_matmul_and_mm_keep_the_format(format, device, data, shapes):
    a, b = (data.draw(entries(format, shape)) for shape in shapes)
    left, right = a.on(device), b.on(device)
    for product in (ms.sparse.matmul(left, right), left.mm(right)):
        assert_sparse(product, format, a.dense @ b.dense, a.stored @ b.stored)


@given(st.data(), product_shapes())
def test_spreading_the_entries_over_huge_axes_spreads_the_product(device, data, shapes):
    def spread(parts):
        steps = [1] * (len(parts.shape) - 2) + [10**12, 10**12]
        shape = tuple(extent * step for extent, step in zip(parts.shape, steps, strict=True))
        return parts._replace(positions=parts.positions * np.array(steps), shape=shape)

    a, b = (data.draw(entries("coo", shape)) for shape in shapes)
    stored = a.stored @ b.stored
    expected = spread(
        Entries("coo", np.argwhere(stored), (a.dense @ b.dense)[stored], stored.shape)
    )
    found = read(spread(a).on(device) @ spread(b).on(device))
    assert found.shape == expected.shape
    assert found.positions.tolist() == expected.positions.tolist()
    assert found.values.tolist() == expected.values.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_multiplies(device, dtype):
    random = np.random.default_rng(0)
    a, b = whole_numbers(random, (4, 6), dtype), whole_numbers(random, (6, 3), dtype)
    assert_sparse(sparse(a, "csr", device) @ sparse(b, "csr", device), "csr", a @ b)


def test_operands_promote(format, device):
    product = sparse([[0.5]], format, device, "float32") @ sparse([[3]], format, device)
    assert_sparse(product, format_of_product(format), np.float32([[1.5]]))


def test_float16_accumulates_in_float32(device):
    a = sparse([[2048, 1, 1, 1, 1]], "csr", device, "float16")
    assert_sparse(
        a @ sparse(np.ones((5, 1)), "csr", device, "float16"), "csr", np.float16([[2052]])
    )


def test_columns_come_out_sorted(format, device):
    product = sparse([[1.0, 1]], format, device) @ sparse([[0.0, 0, 5], [3, 4, 0]], format, device)
    assert read(product).positions.tolist() == [[0, 0], [0, 1], [0, 2]]
    assert_dense(product.values, [3.0, 4, 5])


def test_duplicates_multiply_as_their_sum(format, device):
    a = one_cell([2.0, -5.0], format, device)
    assert_dense((a @ a).values, [9.0])


def test_a_cancelled_entry_stays(format, device):
    product = sparse([[1.0, 1]], format, device) @ sparse([[4.0], [-4]], format, device)
    assert_dense(product.values, [0.0])
    assert product.eliminate_zeros().nnz() == 0


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_absent_times_nan_is_zero(format, device):
    product = sparse([[2.0, 0]], format, device) @ sparse(
        [[3, 0], [np.nan, np.inf]], format, device
    )
    assert_sparse(product, format, np.array([[6.0, 0]]), [[True, False]])


@pytest.mark.large
def test_int16_indices_widen_when_the_result_needs_it(format, device):
    parts = read(sparse(np.ones((200, 1)), format, "cpu"))
    a = parts._replace(positions=parts.positions.astype("int16")).on(device)
    assert a.indices.dtype == ms.int16
    product = (a @ a.T).to_csr()
    assert product.nnz() == product.indptr.tolist()[-1] == 40_000
    assert_sparse(product, "csr", np.ones((200, 200)))


@pytest.mark.large
def test_a_full_matrix_squared(format, device):
    a = sparse(np.ones((512, 512)), format, device)
    assert_dense((a @ a).values, np.full(512 * 512, 512.0))


def test_mm_and_matmul_refuse_mixed_formats(device):
    csr, coo = sparse(SAMPLE, "csr", device), sparse(SAMPLE.T, "coo", device)
    for multiply in (ms.sparse.matmul, lambda left, right: left.mm(right)):
        for left, right in ((csr, coo), (coo, csr)):
            with pytest.raises(TypeError, match="mixes formats"):
                multiply(left, right)


def test_matmul_needs_csr_or_coo_on_the_left(device):
    for left in (dense(SAMPLE, device), sparse(SAMPLE, "row", device)):
        with pytest.raises(TypeError, match="CSRTensor or a COOTensor"):
            ms.sparse.matmul(left, sparse(SAMPLE.T, "csr", device))


def test_wrong_shapes_are_named(format, device):
    a = sparse(SAMPLE, format, device)
    with pytest.raises(ValueError, match=r"\(3, 4\) and \(3, 4\)"):
        a @ a
    with pytest.raises(ValueError, match="two axes"):
        a @ sparse(np.ones(4), "coo", device)


def test_a_sparse_operand_cannot_be_scaled_or_serve_as_a_vector(format, device):
    a = sparse([[1.0]], format, device)
    with pytest.raises(TypeError, match="dense"):
        a.mm(a, alpha=2)
    with pytest.raises(TypeError, match="dense"):
        a.mv(a)
