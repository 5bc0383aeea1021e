"""Calls that could densify, overflow or mislead without a word."""

import numpy as np
import pytest
from support import SAMPLE, assert_dense, assert_sparse, dense, sparse

import msparse as ms


def test_whole_rows_do_not_fill_up_the_other_operand(device):
    rows = ms.RowTensor([0], ms.ones(1, 40), (40, 40)).to(device)
    identity, expected = ms.sparse.eye(40, device=device), rows.to_dense().asnumpy()
    assert_sparse(rows + identity, "coo", expected + np.eye(40, dtype="float32"))
    assert (rows + identity).size == (rows * identity).size == 79


def test_an_open_mesh_gives_a_sparse_submatrix(device):
    for key in (np.ix_([2, 0, 2], [3, 0]), (np.array([[2], [0]]), [1, 2])):
        assert_sparse(sparse(SAMPLE, "csr", device)[key], "csr", SAMPLE[key])


def test_equality_raises_but_hashing_works():
    matrix = sparse(SAMPLE, "csr", "cpu")
    for other in (0, matrix.coalesce()):
        with pytest.raises(ValueError, match="absent entry"):
            _ = matrix == other
    assert {matrix: 1}[matrix] == 1
    assert matrix not in (None, "text")


def test_csr_div_refuses_a_sparse_divisor():
    with pytest.raises(TypeError, match="dense or a number"):
        ms.ops.csr_div(ms.sparse.eye(2), ms.sparse.eye(2))


def test_addmm_scales_before_it_rounds_to_float16(device):
    matrix, factor = sparse([[256]], "csr", device, "float16"), dense([[512]], device, "float16")
    assert_dense(ms.sparse.addmm(factor, matrix, factor, alpha=1 / 256), [[1024]], "float16")


def test_addmm_with_alpha_zero_keeps_nan_out_of_the_gradient(device):
    matrix = sparse([[2.0]], "csr", device).requires_grad_()
    result = ms.sparse.addmm([[1.0]], matrix, [[np.nan]], alpha=0)
    result.backward()
    assert (result.item(), matrix.grad.values.item()) == (1, 0)
