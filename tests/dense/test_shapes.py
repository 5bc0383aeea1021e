"""Indexing, assignment, joining, shapes and views."""

import numpy as np
import pytest
from support import assert_dense, dense

import msparse as ms

CUBE = np.arange(24.0).reshape(2, 3, 4)
S = np.s_
KEYS = [
    1, -1, np.int32(1), (), ..., None, True, False, S[1, 2, 3], S[::-1, None, 1:], S[..., ::-2],
    [], [1, 0, -1], [True, False], S[:, [0, 2], [1, 3]], S[[[0], [1]], :, [0, 3]], CUBE > 9,
    S[:, CUBE[0] > 5], np.array([1, 0]), np.array([[1], [0]], "int16"), np.array([1], "uint64"),
    np.array([1, 0], ">i8"), S[[0, 0], [1, 1]], S[:, [[2, 2], [0, 2]]], np.array([1, 1])[::-1],
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_subscripts_read_and_write_as_in_numpy(device, key):
    tensor, expected = dense(CUBE, device), CUBE.copy()
    assert_dense(tensor[key], CUBE[key])
    values = -1.0 - np.arange(CUBE[key].size).reshape(CUBE[key].shape)
    positions = CUBE[key].astype(int).ravel()
    for position, value in zip(positions, values.ravel(), strict=True):
        expected.flat[position] = value
    tensor[key] = dense(values, device)
    assert_dense(tensor, expected)
    tensor[key] = expected[key] = 7
    assert_dense(tensor, expected)


def test_integers_apply_before_index_arrays(device):
    assert_dense(dense(CUBE, device)[1, :, [0, 2]], CUBE[1][:, [0, 2]])


def test_whole_axes_are_a_view(device):
    tensor = dense(CUBE, device)
    tensor[:, :].zero_()
    assert_dense(tensor, 0 * CUBE)


def test_tensors_serve_as_indices(device):
    tensor, one = dense(CUBE, device), dense(1, device)
    assert_dense(tensor[dense([1, 0], device), one:], CUBE[[1, 0], 1:])
    assert_dense(tensor[dense(CUBE > 20, device)], [21.0, 22, 23])
    assert_dense(tensor[one], CUBE[1])


@pytest.mark.parametrize(
    "key",
    [
        2, -3, 2**70, [0, 2], [-3], [2**70], S[0, 0, 0, 0], S[..., ...], S[:, [0, 3]], 1.0, [0.5],
        "a", [True], S[[0, 1], [0, 1, 2]], np.array([0, 2]), np.array([2**64 - 1], "uint64"),
        np.array([1, 0], "uint8"), S[[5], :0], S[:, np.array([3])],
        np.ones(3, bool), S[[[0], [5]], [0, 1]],
    ],
    ids=str,
)  # fmt: skip
def test_a_bad_subscript_changes_nothing(device, key):
    tensor = dense(CUBE, device)
    with pytest.raises(IndexError):
        tensor[key]
    with pytest.raises(IndexError):
        tensor[key] = 1
    assert_dense(tensor, CUBE)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.index_select(0, [2]), IndexError, "index 2"),
        (lambda x: x.index_select(0, [-1]), IndexError, "index -1"),
        (lambda x: x.index_select(0, [0.0]), TypeError, "integers"),
        (lambda x: x.index_select(0, [[0]]), ValueError, "one axis"),
        (lambda x: x.index_select(1, [0], sparse_grad=True), ValueError, "dim 0"),
        (lambda x: x[[[0], [0, 1]]], ValueError, "index is not rectangular"),
        (lambda x: x.masked_select([[True], []]), ValueError, "mask is not rectangular"),
        (lambda x: x.gather(2, [[[4]]]), IndexError, "index 4"),
        (lambda x: x.gather(2, [[0]]), ValueError, "as many axes"),
        (lambda x: x.masked_select([1]), TypeError, "bools"),
        (lambda x: x.masked_select([True] * 3), ValueError, "broadcast"),
        (lambda x: x.split(0), ValueError, "positive"),
        (lambda x: x.split([1, 2]), ValueError, "add up to 2"),
        (lambda x: x.chunk(0), ValueError, "positive"),
        (lambda x: ms.cat([]), ValueError, "at least one"),
        (lambda x: ms.cat(x), TypeError, "list"),
        (lambda x: ms.cat([x, x[:, 1:]]), ValueError, "tensor 1"),
        (lambda x: ms.cat([x[0, 0, 0]]), ValueError, "stack"),
        (lambda x: ms.stack([x, x[0]]), ValueError, "tensor 1"),
        (lambda x: x.reshape(5, -1), ValueError, "24 elements"),
        (lambda x: x.reshape(-1, -1), ValueError, "undecided"),
        (lambda x: x.reshape(-2, -12), ValueError, "negative"),
        (lambda x: x.reshape(24.0), TypeError, "integer"),
        (lambda x: x.flatten(2, 1), ValueError, "after"),
        (lambda x: x.permute(0, 1, 1), ValueError, "once"),
        (lambda x: x.transpose(0, 3), ValueError, "out of range"),
        (lambda x: x.t(), ValueError, "at most 2"),
        (lambda x: x.fill_([1, 2]), ValueError, "one number"),
        (lambda x: x.copy_([1, 2]), ValueError, "broadcast"),
        (lambda x: x.copy_(x.astype("complex64")), TypeError, "complex"),
        (lambda x: x.__setitem__([0, 1], [1, 2]), ValueError, "broadcast"),
    ],
)
def test_bad_arguments_are_named(device, call, error, message):
    tensor = dense(CUBE, device)
    with pytest.raises(error, match=message):
        call(tensor)
    assert_dense(tensor, CUBE)


def test_mixed_devices_are_refused(gpu, device):
    tensor, index = dense(CUBE, device), ms.Tensor([0])
    for call in (
        lambda: tensor[index],
        lambda: tensor.copy_(index),
        lambda: ms.cat([tensor, index]),
    ):
        with pytest.raises(ValueError, match="is on cpu"):
            call()


def test_a_selection_too_large_is_refused():
    index = np.zeros(2**21, np.int64)
    with pytest.raises(MemoryError):
        ms.Tensor([[1.0]])[index[:, None], index]


def test_pytorch_examples(device):
    square, line = dense(np.arange(1, 10).reshape(3, 3), device), dense(np.arange(10), device)
    assert_dense(square[0][1], 2)
    assert_dense(square[0:2, :], [[1, 2, 3], [4, 5, 6]])
    assert_dense(ms.index_select(square, 0, dense([0, 2], device)), [[1, 2, 3], [7, 8, 9]])
    assert_dense(ms.masked_select(line, dense(np.arange(10) < 2, device)), [0, 1])
    assert [part.tolist() for part in ms.split(line, 2, 0)] == [[i, i + 1] for i in range(0, 10, 2)]
    assert [len(part) for part in ms.split(line, [3, 7], 0)] == [3, 7]
    assert [part.tolist() for part in ms.chunk(line, 3, 0)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    x = line[:6].reshape(2, 3)
    assert_dense(ms.cat([x, x], dim=1), [[0, 1, 2, 0, 1, 2], [3, 4, 5, 3, 4, 5]])
    assert_dense(ms.stack([x, x], dim=1), [[[0, 1, 2]] * 2, [[3, 4, 5]] * 2])


def test_lists_join_in_the_dtype_of_the_tensors(device):
    out = dense([], device)
    assert ms.cat([[0.1], dense([0.2], device)], out=out) is out
    assert_dense(out, [0.1, 0.2])


def test_views_share_memory_and_copies_do_not(device):
    x = dense(CUBE, device)
    views = [
        x[0, 0, 0],
        x.T,
        x.reshape(-1),
        x.unsqueeze(0).squeeze(),
        x.chunk(2)[0],
        x.contiguous(),
    ]
    copies = [x.clone(), x[[0]], x.T.flatten(), x.T.contiguous(), ms.cat([x]), x.index_select(0, 0)]
    x.fill_(-1)
    assert all((view.asnumpy() == -1).all() for view in views)
    assert all((copy.asnumpy() >= 0).all() for copy in copies)


def test_operands_of_an_assignment_may_overlap_its_target(device):
    x = dense(np.arange(6), device)
    x[::2] = x[:3]
    assert_dense(x, [0, 1, 1, 3, 2, 5])
    x = dense([1, 2, 0], device)
    x[x] = x
    assert_dense(x, [0, 1, 2])


def test_a_leaf_and_its_views_change_only_under_no_grad(device):
    leaf = dense([1.0, 2.0], device).requires_grad_()
    with ms.no_grad():
        cut_off = leaf[:1]
    for target in (leaf, leaf[:1], cut_off, cut_off[0]):
        with pytest.raises(RuntimeError, match="no_grad"):
            target.zero_()
    with ms.no_grad():
        cut_off.zero_()
    assert_dense(leaf, [0.0, 2.0])


def test_a_view_of_a_leaf_serves_many_backward_passes(device):
    leaf = dense([1.0, 2.0], device).requires_grad_()
    view = leaf[1:]
    view.retain_grad()
    for _ in range(3):
        view.clone().backward()
    assert_dense(leaf.grad, [0.0, 3.0])
    assert_dense(view.grad, [3.0])


def test_a_write_through_a_view_is_noticed_by_backward(device):
    leaf, factor = dense([1.0], device).requires_grad_(), dense([3.0], device)
    product = leaf * factor
    factor.reshape(1, 1)[0].zero_()
    with pytest.raises(RuntimeError, match="in place"):
        product.backward()


def test_changing_an_index_later_leaves_the_gradient_alone(device):
    leaf, index = dense([1.0, 2.0], device).requires_grad_(), dense([0], device)
    picked = ms.cat([leaf[index], leaf.index_select(0, index), leaf.gather(0, index)])
    index.fill_(1)
    picked.backward([1, 1, 1])
    assert_dense(leaf.grad, [3.0, 0.0])


@pytest.mark.parametrize("shape", [(2, 3), (2, 1, 2), (0, 2)])
def test_a_sparse_gradient_takes_ids_of_any_shape(device, shape):
    ids, array = np.arange(np.prod(shape)).reshape(shape) % 3, np.arange(8.0).reshape(4, 2)
    for table in dense(array, device), dense(array.T.copy(), device).T:
        picked = table.requires_grad_().index_select(0, ids, sparse_grad=True)
        assert_dense(picked, array[ids])
        picked.backward(picked.detach())
        assert table.grad.indices.tolist() == ids.ravel().tolist()
        assert_dense(table.grad.values, array[ids.ravel()])


def test_a_sparse_gradient_costs_nothing_for_untouched_rows(peak_bytes):
    def cost(rows):
        table = ms.from_numpy(np.zeros((rows, 4))).requires_grad_()
        picked = table.index_select(0, [7, 2, 7], sparse_grad=True)
        peak = peak_bytes(lambda: picked.backward(np.ones((3, 4))))
        assert type(table.grad) is ms.RowTensor
        assert table.grad.to_dense()[:8, 0].tolist() == [0, 0, 1, 0, 0, 0, 0, 2]
        return peak

    cost(8)
    assert cost(10**6) < 10**5


def test_t_property_swaps_the_matrix_axes_only(device):
    assert_dense(dense(CUBE, device).T, CUBE.swapaxes(1, 2))
    assert_dense(dense(CUBE[0], device).T, CUBE[0].T)
    for data in (CUBE[0, 0], CUBE[0, 0, 1]):
        assert_dense(dense(data, device).T, data)
