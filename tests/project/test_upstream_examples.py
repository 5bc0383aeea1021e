"""The examples in MindSpore's and Paddle's documentation."""

import numpy as np
from support import assert_dense

import msparse as ms
from msparse import COOTensor, CSRTensor, Tensor, ops, sparse
from msparse.initializer import Normal, One


def test_mindspore_tensor_tutorial(device):
    data = [1, 0, 1, 0]
    x = Tensor(data).to(device)
    assert_dense(x, data)
    assert_dense(Tensor(np.array(data)), data)
    assert_dense(ops.ones_like(x), [1, 1, 1, 1])
    assert_dense(ops.zeros_like(x), [0, 0, 0, 0])
    assert_dense(Tensor(shape=(2, 2), dtype=ms.float32, init=One()), np.ones((2, 2), "float32"))
    drawn = Tensor(shape=(2, 2), dtype=ms.float32, init=Normal())
    assert (drawn.itemsize, drawn.nbytes, drawn.ndim, drawn.size) == (4, 16, 2, 4)
    assert (drawn.shape, drawn.dtype, drawn.strides) == ((2, 2), ms.float32, (8, 4))


def test_mindspore_sparse_tutorial(device):
    values = Tensor([1, 2], dtype=ms.float32)
    csr = CSRTensor(Tensor([0, 1, 2]), Tensor([0, 1]), values, (2, 4)).to(device)
    assert_dense(csr.to_dense(), [[1, 0, 0, 0], [0, 2, 0, 0]], "float32")
    assert_dense(csr.mm(ms.ones(4, 3).to(device)), [[1, 1, 1], [2, 2, 2]], "float32")
    coo = COOTensor(Tensor([[0, 1], [1, 2]], dtype=ms.int32), values, (3, 4)).to(device)
    assert_dense(coo.to_dense(), [[0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 0]], "float32")


def test_mindspore_csr_reference(device):
    csr = CSRTensor(indptr=[0, 1, 2, 2], indices=[1, 2], values=[1.0, 2.0], shape=(3, 4)).to(device)
    assert_dense(csr.to_dense(), [[0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 0]], "float32")
    assert (csr.size, csr.itemsize, csr.ndim) == (2, 4, 2)
    ones = ms.ones(4, 1, device=device)
    for result in (csr.mv(dense_vector=ones), csr.mm(dense_matrix=ones), csr.sum(axis=1)):
        assert_dense(result, [[1], [2], [0]], "float32")
    assert_dense(csr.astype(dtype=ms.int32).values, [1, 2], "int32")
    assert_dense(csr.to_coo().indices, [[0, 1], [1, 2]])


def test_paddle_matmul(device):
    csr = sparse.sparse_csr_tensor([0, 1, 2, 3], [1, 2, 0], [1.0, 2.0, 3.0], [3, 3]).to(device)
    coo = sparse.sparse_coo_tensor([[0, 1, 2], [1, 2, 0]], [1.0, 2.0, 3.0], [3, 3]).to(device)
    for x in (csr, coo):
        out = sparse.matmul(x=x, y=ms.ones([3, 2]).to(device), name=None)
        assert_dense(out, [[1, 1], [2, 2], [3, 3]], "float32")
