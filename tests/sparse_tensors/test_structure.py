"""Triangles, diagonals, Kronecker products, tables of blocks and lists of edges, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLE,
    assert_dense,
    assert_sparse,
    batches,
    dense,
    entries,
    extents,
    formats,
    read,
    sparse,
)

import msparse as ms

shapes, offsets = st.tuples(extents, extents), st.sampled_from([0, 1, -1, 3, -7, 10**12])


def result_format(format):
    return "csr" if format == "csr" else "coo"


@given(data=st.data(), batch=batches, shape=shapes, offset=offsets)
def test_triangles_and_traces(device, format, data, batch, shape, offset):
    stored = data.draw(entries(format, (*batch, *shape)))
    tensor, near = stored.on(device), min(offset, 9)
    for ours, theirs in (ms.sparse.tril, np.tril), (ms.sparse.triu, np.triu):
        result = ours(tensor, offset)
        assert_sparse(
            result, result_format(format), theirs(stored.dense, near), theirs(stored.stored, near)
        )
        result.values.fill_(9)
    assert_dense(tensor.trace(offset), stored.dense.trace(near, -2, -1))


@given(data=st.data(), shape=shapes, offset=offsets)
def test_with_diagonal(device, format, data, shape, offset):
    stored = data.draw(entries(format, shape))
    on_diagonal, expected = np.eye(*shape, min(offset, 9), bool), stored.dense
    expected[on_diagonal] = numbers = np.arange(on_diagonal.sum())
    result = stored.on(device).with_diagonal(dense(numbers, device), offset)
    assert_sparse(result, result_format(format), expected, stored.stored | on_diagonal)


@given(
    data=st.data(),
    other_format=formats,
    first=shapes,
    second=shapes,
    wanted=st.sampled_from([None, "csr", "coo"]),
)
def test_kron(device, format, data, other_format, first, second, wanted):
    left, right = (
        data.draw(entries(format, first)),
        data.draw(entries(other_format, second, "int32")),
    )
    result = ms.sparse.kron(left.on(device), right.on(device), wanted)
    stored = np.kron(left.stored, right.stored)
    assert_sparse(result, wanted or result_format(format), np.kron(left.dense, right.dense), stored)


def test_huge_shapes_cost_what_they_store(device):
    corner = ms.COOTensor([[10**6 - 1, 10**6 - 1]], [2.0], (10**6, 10**6)).to(device)
    product = ms.sparse.kron(corner, corner)
    assert product.indices.tolist() == [[10**12 - 1] * 2]
    assert (product.trace().item(), ms.sparse.triu(product, 1).nnz(), product.topk(1).nnz()) == (
        4,
        0,
        1,
    )
    assert corner.argmax().item() == 10**12 - 1
    with pytest.raises(ValueError, match="in 64 bits"):
        product.argmax()


@given(data=st.data(), heights=shapes, widths=shapes, wanted=st.sampled_from([None, "csr", "coo"]))
def test_block_array(device, format, data, heights, widths, wanted):
    table = [
        [data.draw(entries(format, (height, width))) for width in widths] for height in heights
    ]
    blocks, arrays = (
        [[it.on(device) for it in row] for row in table],
        [[it.dense for it in row] for row in table],
    )
    blocks[0][1], arrays[0][1] = None, 0 * arrays[0][1]
    result = ms.sparse.block_array(blocks, format=wanted)
    assert_sparse(result, wanted or result_format(format), np.block(arrays))


def test_a_list_of_edges(device):
    edges, weights = dense([[1, 1, 2, 0], [0, 0, 0, 3]], device), dense([1.0, 2, 3, 4], device)
    matrix = ms.sparse.from_edge_index(edges)
    assert (type(matrix), matrix.shape, matrix.nnz()) == (ms.CSRTensor, (4, 4), 4)
    assert matrix.to_dense().tolist() == [[0, 2, 1, 0], [0] * 4, [0] * 4, [1, 0, 0, 0]]
    bipartite = ms.sparse.from_edge_index(edges, weights, (5, 3))
    assert read(bipartite).dense[[0, 3]].tolist() == [[0, 3, 3], [4, 0, 0]]
    assert ms.sparse.from_edge_index(edges, ms.stack([weights] * 2, 1)).shape == (4, 4, 2)
    assert ms.sparse.from_edge_index(edges[:, :0]).shape == (0, 0)
    assert matrix.indices.dtype == edges.dtype
    assert ms.sparse.from_edge_index(edges.astype(ms.int16)).indices.dtype == ms.int16


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda A: ms.sparse.tril(SAMPLE), TypeError, "A must be a sparse tensor"),
        (lambda A: A[0].trace(), ValueError, "at least two axes"),
        (lambda A: A.with_diagonal([1, 2]), ValueError, "takes 3 numbers or one"),
        (lambda A: ms.sparse.kron(A[None], A), ValueError, "kron needs a matrix"),
        (lambda A: ms.sparse.block_array([A]), TypeError, "list of rows"),
        (lambda A: ms.sparse.block_array([[A], [A, A]]), ValueError, "differ in length"),
        (lambda A: ms.sparse.block_array([[A, A.T]]), ValueError, r"blocks\[0\]\[1\] .* 3 rows"),
        (lambda A: ms.sparse.block_array([[A, SAMPLE]]), TypeError, r"blocks\[0\]\[1\] must be"),
        (lambda A: ms.sparse.block_array([[None]]), ValueError, "at least one"),
        (lambda A: ms.sparse.from_edge_index([[0, 1, 2]]), ValueError, r"shape \(2, edges\)"),
        (lambda A: ms.sparse.from_edge_index([[0.0], [1.0]]), TypeError, "integers"),
        (lambda A: ms.sparse.from_edge_index([[0], [1]], [1, 2]), ValueError, "1 edges cannot"),
        (
            lambda A: ms.sparse.from_edge_index([[0], [3]], None, (3, 9)),
            ValueError,
            "target of edge 0 is 3",
        ),
    ],
)
def test_refusals(call, error, cause):
    with pytest.raises(error, match=cause):
        call(sparse(SAMPLE, "csr", "cpu"))
