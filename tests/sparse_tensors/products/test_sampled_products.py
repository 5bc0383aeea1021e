"""masked_matmul, heads, and Paddle's and MindSpore's other spellings of products."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    arrays,
    assert_dense,
    assert_sparse,
    batch_extents,
    dense,
    entries,
    extents,
    product_shapes,
    sparse,
)

import msparse as ms

formats = st.sampled_from(["csr", "coo"])


@given(data=st.data(), format=formats, shapes=product_shapes(broadcast=False))
def test_masked_matmul_is_the_dense_product_on_the_mask(data, format, shapes, device):
    x, y = (data.draw(arrays(shape)) for shape in shapes)
    mask = data.draw(entries(format, (x @ y).shape))
    result = ms.sparse.masked_matmul(dense(x, device), dense(y, device), mask.on(device))
    assert_sparse(result, format, x @ y * mask.stored, mask.stored)


@given(data=st.data(), format=formats, heads=batch_extents, sizes=st.tuples(*[extents] * 3))
def test_a_batch_on_one_mask_gives_heads(data, format, heads, sizes, device):
    rows, depth, columns = sizes
    x, y = data.draw(arrays((heads, rows, depth))), data.draw(arrays((heads, depth, columns)))
    mask = data.draw(entries(format, (rows, columns)))
    result = ms.sparse.masked_matmul(dense(x, device), dense(y, device), mask.on(device))
    assert result.values.shape == (mask.stored.sum(), heads)
    assert_sparse(result, format, np.moveaxis(x @ y * mask.stored, 0, -1))


@given(data=st.data(), format=formats, heads=batch_extents, sizes=st.tuples(*[extents] * 3))
def test_mm_multiplies_each_head(data, format, heads, sizes, device):
    a = data.draw(entries(format, (*sizes[:2], heads), dense_axes=1))
    b = data.draw(arrays(sizes[1:]) | arrays((heads, *sizes[1:])))
    assert_dense(a.on(device).mm(dense(b, device)), np.moveaxis(a.dense, -1, 0) @ b)


@given(data=st.data(), format=formats, heads=batch_extents, sizes=st.tuples(*[extents] * 3))
def test_heads_scale_an_out_of_any_layout(data, format, heads, sizes, device):
    rows, columns, width = sizes
    a = data.draw(entries(format, (rows, columns, heads), dense_axes=1))
    b, before = data.draw(arrays((heads, columns, width))), data.draw(arrays((width, rows, heads)))
    out = dense(before, device).permute(2, 1, 0)
    a.on(device).mm(dense(b, device), out=out, alpha=2, beta=-1)
    assert_dense(out, 2 * np.moveaxis(a.dense, -1, 0) @ b - before.T)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16"])
def test_masked_matmul_keeps_narrow_dtypes(dtype, device):
    x = np.array([[100, 100, 3], [0, 0, 0]]).astype(dtype)
    mask = sparse(np.ones((2, 2)), "csr", device)
    result = ms.sparse.masked_matmul(dense(x, device), dense(x.T, device), mask)
    assert_sparse(result, "csr", x @ x.T)


def test_a_list_takes_the_dtype_of_the_other_factor(device):
    mask, one = sparse([[1.0]], "csr", device), dense([[1.0]], device)
    assert_dense(ms.sparse.masked_matmul([[0.1]], one, mask).values, [0.1])
    assert_dense(ms.sparse.masked_matmul(one, [[0.1]], mask).values, [0.1])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_transposed_view_is_not_copied(batch, peak_bytes):
    keys, mask = ms.ones(*batch, 500, 512, dtype=ms.float64), sparse(np.eye(500), "csr", "cpu")
    sample = functools.partial(ms.sparse.masked_matmul, keys, keys.transpose(-1, -2), mask)
    assert (sample().values == 512).all()
    assert peak_bytes(sample) < keys.size


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ((3,), (3, 4), "must be matrices"),
        ((2, 3, 2), (2, 4), "equal batch axes"),
        ((3, 2), (5, 4), "cannot multiply"),
        ((3, 2), (2, 5), "mask has shape"),
        ((2, 2, 3, 2), (2, 2, 2, 4), "mask has shape"),
    ],
)
def test_masked_matmul_checks_shapes(x, y, message, device):
    factors = dense(np.ones(x), device), dense(np.ones(y), device)
    with pytest.raises(ValueError, match=message):
        ms.sparse.masked_matmul(*factors, sparse(SAMPLE, "csr", device))


def test_mm_checks_the_number_of_heads(device):
    a = ms.COOTensor([[0, 0]], [[1.0, 2.0]], (3, 4, 2)).to(device)
    with pytest.raises(ValueError, match="2 heads"):
        a.mm(dense(np.ones((3, 4, 1)), device))


def test_mv(device):
    a = sparse(SAMPLE, "coo", device)
    assert_dense(ms.sparse.mv(a, [1, 2, 3, 4]), SAMPLE @ [1, 2, 3, 4])
    with pytest.raises(ValueError, match="mv takes shapes"):
        ms.sparse.mv(a, [[1], [2], [3], [4]])
    with pytest.raises(TypeError, match="x must be a CSRTensor"):
        ms.sparse.mv(SAMPLE, [1, 2, 3, 4])


@given(data=st.data(), format=formats, shapes=product_shapes(broadcast=False))
def test_addmm(data, format, shapes, device):
    x, y = (data.draw(entries(format, shape)) for shape in shapes)
    added = data.draw(entries(format, (x.dense @ y.dense).shape))
    scales = data.draw(st.tuples(*[st.sampled_from([1.0, 0, -0.5])] * 2))
    expected = scales[0] * added.dense + scales[1] * x.dense @ y.dense
    mixed = dense(added.dense, device), x.on(device), dense(y.dense, device)
    assert_dense(ms.sparse.addmm(*mixed, *scales), expected)
    result = ms.sparse.addmm(added.on(device), x.on(device), y.on(device), *scales)
    assert_sparse(result, format, expected)


def test_addmm_ignores_a_term_scaled_by_zero(device):
    a, nan = sparse([[2.0]], "csr", device), dense([[np.nan]], device)
    assert_dense(ms.sparse.addmm(nan, a, [[3]], beta=0), [[6.0]])
    assert_dense(ms.sparse.addmm([[3]], a, nan, alpha=0), [[3.0]])


def test_addmm_checks_its_input(device):
    a = sparse([[2.0]], "csr", device)
    with pytest.raises(ValueError, match="input has shape"):
        ms.sparse.addmm([1], a, [[3]])
    with pytest.raises(TypeError, match="input must be a CSRTensor"):
        ms.sparse.addmm([[1]], a, a)
    with pytest.raises(TypeError, match="input must be dense"):
        ms.sparse.addmm(a, a, [[1]])


@pytest.mark.parametrize("left", ["", "trans", "adjoint"])
@pytest.mark.parametrize("right", ["", "trans", "adjoint"])
def test_csr_mm(left, right, device):
    undone = {"": np.asarray, "trans": np.transpose, "adjoint": lambda array: array.conj().T}
    a, b = SAMPLE * (1 + 2j), SAMPLE.T[:, :2] * (3 - 1j)
    flags = {f"{kind}_{name}": True for kind, name in ((left, "a"), (right, "b")) if kind}
    factors = sparse(undone[left](a), "csr", device), sparse(undone[right](b), "csr", device)
    assert_sparse(ms.ops.csr_mm(*factors, **flags), "csr", a @ b)


def test_csr_mm_checks_its_arguments(device):
    a = sparse(SAMPLE, "csr", device)
    with pytest.raises(TypeError, match="b must be a CSRTensor"):
        ms.ops.csr_mm(a, a.to_coo())
    with pytest.raises(ValueError, match="transposes already"):
        ms.ops.csr_mm(a, a, trans_a=True, adjoint_a=True)
