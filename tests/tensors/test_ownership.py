"""What is shared and what is copied, and the memory layouts that go in."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLASSES,
    LAYOUTS,
    SAMPLE,
    WRITABLE_LAYOUTS,
    Entries,
    any_entries,
    assert_dense,
    assert_entries,
    assert_sparse,
    dense,
    entries_of,
    one_cell,
    read,
    sparse,
)

import msparse as ms
from msparse.kernels_cpu import convert

X = np.array([[1.0, 2], [3, 4], [5, 6], [7, 8]])
SNAPSHOTS = {
    "T": lambda a: a.T,
    "abs": lambda a: a.abs(),
    "astype": lambda a: a.astype(a.dtype),
    "coalesce": lambda a: a.coalesce(),
    "eliminate_zeros": lambda a: a.eliminate_zeros(),
    "optimize": lambda a: a.optimize(),
    "to_coo": lambda a: a.to_coo(),
    "to_csr": lambda a: a.to_csr(),
    "deepcopy": copy.deepcopy,
}


def assert_acts_as(a, expected):
    """Run each kind of operation on a 3x4 matrix."""
    assert_dense(a @ X[:, 0].tolist(), expected @ X[:, 0])
    assert_dense(a @ X.tolist(), expected @ X)
    assert_dense(X[:3].T.tolist() @ a, X[:3].T @ expected)
    assert_dense((a @ a.T).to_dense(), expected @ expected.T)
    assert_dense(a.to_dense(), expected)
    assert_dense(a.to_csr().to_dense(), expected)
    assert_dense(a.to_coo().abs().to_dense(), abs(expected))
    assert_dense(a.optimize() @ X[:, 0].tolist(), expected @ X[:, 0])
    for axis in (0, 1, None):
        assert_dense(a.sum(axis, keepdims=False), expected.sum(axis))


def with_duplicates(a):
    return a._replace(positions=np.repeat(a.positions, 2, 0), values=np.repeat(a.values, 2, 0))


def test_tensor_copies_while_from_numpy_and_as_tensor_share():
    array = np.zeros(2)
    copied, shared = ms.Tensor(array), [ms.from_numpy(array), ms.Tensor.from_numpy(array)]
    shared += [ms.as_tensor(array), ms.as_tensor(shared[0])]
    copies = [copied, ms.Tensor(shared[0]), shared[0].astype("float64"), np.array(shared[0])]
    aliases = [shared[0].asnumpy(), np.asarray(shared[0])]
    array[0] = 7
    assert [each.tolist() for each in copies] == [[0, 0]] * 4
    assert [each.tolist() for each in shared + aliases] == [[7, 0]] * 6
    with pytest.raises(TypeError, match="NumPy array"):
        ms.from_numpy([1])


def test_indices_are_always_copied(format):
    parts = entries_of(SAMPLE, format)
    indices = [part.astype("int32") for part in parts.indices()]
    a = CLASSES[format](*map(ms.from_numpy, indices), parts.values, parts.shape)
    for part in indices:
        part[...] = 99
    assert_acts_as(a, SAMPLE)


CONSTRUCTORS = {
    "CSRTensor": lambda values: ms.CSRTensor([0, 1], [0], values, (1, 1)),
    "COOTensor": lambda values: ms.COOTensor([[0, 0]], values, (1, 1)),
    "RowTensor": lambda values: ms.RowTensor([0], values[None], (1, 1)),
    "sparse_csr_tensor": lambda values: ms.sparse.sparse_csr_tensor([0, 1], [0], values),
    "sparse_coo_tensor": lambda values: ms.sparse.sparse_coo_tensor([[0], [0]], values),
    "with_values": lambda values: ms.Tensor(values[None]).to_csr().with_values(values),
    "reshape": lambda values: ms.reshape(values, (1, 1)),
    "flatten": ms.flatten,
    "squeeze": ms.squeeze,
    "unsqueeze": lambda values: ms.unsqueeze(values, 0),
    "transpose": lambda values: ms.transpose(values, 0, 0),
    "permute": lambda values: ms.permute(values, 0),
    "t": ms.t,
    "split": lambda values: ms.split(values, 1)[0],
    "chunk": lambda values: ms.chunk(values, 1)[0],
}


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_a_tensor_is_shared_and_another_librarys_array_is_copied(device, name):
    values = dense([2.0], device)
    shared, copied = map(CONSTRUCTORS[name], (values, values._array))
    values[0] = 5
    assert (shared.to_dense().item(), copied.to_dense().item()) == (5, 2)
    assert copied.device == values.device


USES = {
    "A @ x": lambda w, x: w.to_csr() @ x,
    "A @ vector": lambda w, x: w.to_csr().mv(x[0]),
    "x @ A": lambda w, x: x @ w.to_coo(),
    "max": lambda w, x: w.to_csr().mm(x, reduce="max"),
    "A * x": lambda w, x: (w.to_csr() * x).values,
    "A * row": lambda w, x: (w.to_csr() * x[:1, :1]).values,
    "masked_matmul": lambda w, x: ms.sparse.masked_matmul(w, x, w.detach().to_csr()).values,
    "values": lambda w, x: w.detach().to_csr().with_values(x.reshape(-1)) @ w,
    "matmul": lambda w, x: w @ x,
    "bmm": lambda w, x: ms.bmm(w[None], x[None]),
    "grouped_mm": lambda w, x: ms.grouped_mm([w], [x])[0],
    "segment_mm": lambda w, x: ms.segment_mm(x, [0, 2], w[None]),
    "mul": lambda w, x: w * x,
    "mul_": lambda w, x: w.clone().mul_(x),
    "pow": lambda w, x: ms.pow(x, w),
    "view": lambda w, x: w * ms.t(x),
    "cross_entropy": lambda w, x: ms.cross_entropy(w, x, weight=x[0]),
}


@pytest.mark.parametrize("name", USES)
def test_backward_keeps_its_own_copy_of_another_librarys_array(device, name):
    found, expected = (dense([[1.0, 2], [3, 4]], device).requires_grad_() for _ in range(2))
    batch = dense([[0.5, 3], [2, 1]], device)
    USES[name](expected, batch).sum().backward()
    loss = USES[name](found, batch._array).sum()
    batch[...] = 9
    loss.backward()
    assert found.grad.tolist() == expected.grad.tolist()


def test_backward_keeps_its_own_copy_of_a_mask_and_of_an_out():
    w, mask, out = ms.ones(2, requires_grad=True), np.array([True, False]), np.empty(2, "float32")
    loss = (ms.where(mask, w, 0) + w * ms.sparse.eye(2).mv([10, 20], out=out)).sum()
    mask[:], out[:] = True, 9
    loss.backward()
    assert w.grad.tolist() == [11, 20]


def test_cells_cleared_during_a_conversion_leave_a_valid_pattern(monkeypatch):
    """As by another thread, between the pass that counts them and the pass that collects them."""
    array, count = np.array([[1.0, 0, 2, 3], [0, 4, 0, 5]]), convert._count_nonzero

    def count_and_clear(*arguments):
        count(*arguments)
        array[0, 0] = array[1, 1] = array[1, 3] = 0

    monkeypatch.setattr(convert, "_count_nonzero", count_and_clear)
    a = ms.from_numpy(array).to_csr()
    assert a.indices.tolist() == [1, 2, 3, 2, 3]
    assert_dense(a.to_dense(), array)


def test_the_pattern_is_read_only(format, device):
    a = sparse(SAMPLE, format, device)
    for part in a.to_tuple()[:-2]:
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 1
    for name in ("indices", "values", "shape", "dtype"):
        with pytest.raises(AttributeError):
            setattr(a, name, None)


def test_numpy_cannot_unlock_the_pattern(format):
    for part in sparse(SAMPLE, format, "cpu").to_tuple()[:-2]:
        with pytest.raises(ValueError, match="WRITEABLE"):
            part.asnumpy().setflags(write=True)


@pytest.mark.parametrize("repeats", [1, 2])
def test_the_next_operation_sees_a_write_to_the_values(format, device, repeats):
    parts = entries_of(SAMPLE, format)
    parts = with_duplicates(parts) if repeats == 2 else parts
    a = parts.on(device)
    assert_acts_as(a, repeats * SAMPLE)
    a.values[...] = dense(-3 * parts.values, device)
    assert_acts_as(a, -3 * repeats * SAMPLE)


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_results_are_snapshots(format, device, name):
    a = one_cell([2.0], format, device)
    result, total, array = SNAPSHOTS[name](a), a.sum(0), a.to_dense()
    a.values[...] = 9
    assert [each.item() for each in (result.values, result @ [1], total, array)] == [2] * 4


def test_converting_a_dense_tensor_takes_a_snapshot(device):
    tensor = dense([[2.0]], device)
    csr, coo = tensor.to_csr(), tensor.to_coo()
    tensor[...] = 9
    assert csr.values.item() == coo.values.item() == 2


def test_optimize_freezes_only_its_result(format, device):
    a = sparse(SAMPLE, format, device)
    frozen = a.optimize()
    with pytest.raises(ValueError, match="read-only"):
        frozen.values[0] = 1
    a.values[0] = 1
    assert_acts_as(frozen, SAMPLE)
    assert_acts_as(frozen.with_values((2 * frozen.values.asnumpy()).tolist()), 2 * SAMPLE)
    thawed = frozen.coalesce()
    thawed.values[...] = 0
    assert_acts_as(thawed, 0 * SAMPLE)


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_unsorted_read_only_arrays_are_left_alone(format):
    parts = Entries(format, np.array([[0, 2], [0, 0]]), np.array([7, 1]), (1, 3))
    arrays = [LAYOUTS["read-only"](part) for part in (*parts.indices(), parts.values)]
    a = CLASSES[format](*map(ms.from_numpy, arrays), parts.shape)
    assert_dense(a.astype("float64") @ np.ones(3), [8.0])
    assert [part.tolist() for part in arrays[:-1]] == [part.tolist() for part in parts.indices()]
    assert_entries(a, parts)


@pytest.fixture(params=[*LAYOUTS, "memory-mapped"])
def lay_out(request, tmp_path):
    def mapped(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return LAYOUTS.get(request.param, mapped)


def test_parts_may_have_any_layout(format, lay_out):
    for parts in (entries_of(SAMPLE, format), with_duplicates(entries_of(SAMPLE, format))):
        *indices, values = map(lay_out, (*parts.indices(), parts.values))
        for stored in values, ms.from_numpy(values):
            assert_acts_as(CLASSES[format](*indices, stored, parts.shape), parts.dense)


def test_dense_operands_may_have_any_layout(format, lay_out):
    a = sparse(SAMPLE, format, "cpu")
    for tensor in (a, a.optimize()):
        for x in (X, X[:, 0], X[:, :1], np.stack([X, -X])):
            assert_dense(tensor @ lay_out(x), SAMPLE @ x)
        assert_dense(lay_out(X[:3].T) @ tensor, X[:3].T @ SAMPLE)
    assert_sparse(ms.from_numpy(lay_out(SAMPLE)).to_csr(), "csr", SAMPLE)
    assert_dense(ms.Tensor(lay_out(SAMPLE)), SAMPLE)


@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
@pytest.mark.parametrize("beta", [0, 2])
def test_out_may_have_any_layout(layout, beta):
    a = sparse(SAMPLE, "csr", "cpu")
    for multiply, x in ((a.mm, X), (a.mv, X[:, 0]), (a.optimize().mv, X[:, :1])):
        out = WRITABLE_LAYOUTS[layout](SAMPLE @ x)
        multiply(x, out=out, beta=beta)
        assert out.tolist() == ((1 + beta) * SAMPLE @ x).tolist()


def test_values_and_operands_may_be_broadcast(format):
    a = sparse(SAMPLE, format, "cpu")
    twos = a.with_values(ms.from_numpy(np.broadcast_to(2.0, a.values.shape)))
    assert_acts_as(twos, 2.0 * read(a).stored)
    for shape in ((4,), (4, 3), (2, 4, 3)):
        assert_dense(a @ np.broadcast_to(2.0, shape), SAMPLE @ np.full(shape, 2.0))


@given(st.data(), st.integers(2, pickle.HIGHEST_PROTOCOL))
def test_pickles_and_copies_keep_every_entry(format, device, data, protocol):
    parts = data.draw(any_entries(format))
    a = parts.on(device)
    for twin in (pickle.loads(pickle.dumps(a, protocol)), copy.copy(a), copy.deepcopy(a)):
        assert_entries(twin, parts)
        assert (twin.indices.dtype, twin.device) == (a.indices.dtype, a.device)


def test_a_pickle_names_only_public_modules_and_holds_no_plans(format, device):
    a = sparse(SAMPLE, format, device)
    pickled = pickle.dumps(a)
    assert b"msparse._" not in pickled
    assert_acts_as(a, SAMPLE)
    assert len(pickle.dumps(a)) == len(pickled)


def test_an_optimized_tensor_stays_frozen_in_a_pickle_or_a_copy(device):
    frozen = sparse(SAMPLE, "csr", device).optimize()
    for twin in (pickle.loads(pickle.dumps(frozen)), copy.deepcopy(frozen), copy.copy(frozen)):
        assert_acts_as(twin, SAMPLE)
        with pytest.raises(ValueError, match="read-only"):
            twin.values[0] = 1


@pytest.mark.parametrize("array", [SAMPLE, np.array(2, "uint8"), np.zeros((0, 2), "float16")])
def test_a_dense_tensor_pickles(device, array):
    tensor = dense(array, device)
    for twin in (pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
        assert_dense(twin, array)
        assert twin.device == tensor.device
        twin[...] = 1
        assert_dense(tensor, array)


@pytest.mark.parametrize("name", ["to_csr", "to_coo", "coalesce"])
def test_a_result_with_no_entries_is_writable_like_any_other(name):
    rows = ms.RowTensor(np.zeros(0, int), ms.from_numpy(np.broadcast_to(1.0, (0, 3))), (2, 3))
    assert getattr(rows, name)().values.asnumpy().flags.writeable


def test_a_result_with_no_entries_keeps_its_own_dtype():
    assert ms.sparse.sum(ms.zeros(2, 3, dtype=ms.int8).to_coo(), 1).dtype == ms.int64
