"""Distributed matrices: their products, their traffic and their errors."""

import gc
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_dense, entries
from support.cluster import (
    assert_products,
    eventually,
    holders,
    laplacian,
    numbers,
    random_matrix,
    saved,
    stored_keys,
)

import msparse as ms
from msparse.interop.dask import DistributedMatrix, _blocks, _cluster, distribute

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

WORKERS_ARE_THREADS = True


@pytest.fixture
def traffic(client, monkeypatch):
    """The arrays that the client puts in tasks or scatters, and everything that it gathers."""
    sent, received = [], []
    map_, scatter, gather = client.map, client.scatter, client.gather

    def mapping(task, *columns, **keywords):
        sent.extend(each for column in columns for each in column if isinstance(each, np.ndarray))
        return map_(task, *columns, **keywords)

    def scattering(data, *workers, **keywords):
        sent.extend(data)
        return scatter(data, *workers, **keywords)

    def gathering(futures):
        received.extend(results := gather(futures))
        return results

    monkeypatch.setattr(client, "map", mapping)
    monkeypatch.setattr(client, "scatter", scattering)
    monkeypatch.setattr(client, "gather", gathering)
    return sent, received


def test_every_spelling_matches_numpy(client):
    dense = random_matrix().toarray()
    matrix = distribute(ms.Tensor(dense).to_csr(), client)
    assert repr(matrix) == "DistributedMatrix(shape=(40, 30), dtype=float64, nnz=240, blocks=2)"
    assert sorted(holders(client, matrix)) == sorted([worker] for worker in client.nthreads())
    for each, expected in ((matrix, dense), (matrix.T, dense.T)):
        rows, columns = each.shape
        assert (each.shape, each.T.T.shape, each.ndim) == (expected.shape, expected.shape, 2)
        assert_dense(each.mv(numbers(columns).tolist()), expected @ numbers(columns))
        assert_dense(each.mv(numbers(columns, 1)), expected @ numbers(columns, 1))
        assert_dense(each.mm(ms.Tensor(numbers(columns, 3))), expected @ numbers(columns, 3))
        assert_dense(each @ numbers(3, columns).T[::-1], expected @ numbers(3, columns).T[::-1])
        assert_dense(each @ numbers(columns, 0), np.zeros((rows, 0)))
        assert_dense(numbers(rows) @ each, numbers(rows) @ expected)
        assert_dense(numbers(3, rows) @ each, numbers(3, rows) @ expected)
        assert_dense(ms.Tensor(numbers(3, rows)) @ each, numbers(3, rows) @ expected)
        assert_dense(each.sum(), expected.sum())
        assert_dense(each.sum(0), expected.sum(0, keepdims=True))
        assert_dense(each.sum(-1, keepdims=False), expected.sum(1))
        assert_dense(each.sum((0, 1)), expected.sum(keepdims=True))


@settings(max_examples=4)
@given(data=st.data(), blocks=st.integers(1, 5))
def test_any_matrix_in_any_number_of_blocks(client, format, data, blocks):
    drawn = data.draw(entries(format, (7, 5)))
    assert_products(distribute(drawn.on("cpu"), client, blocks=blocks), drawn.dense)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3)])
def test_a_matrix_without_entries(client, shape):
    matrix = distribute(sp.csr_array(shape), client, blocks=10**12)
    assert_products(matrix, np.zeros(shape))
    assert_dense(matrix.sum(), np.float64(0))


@given(
    st.sets(st.integers(0, 40) | st.integers(0, 999)), st.integers(-9, 30), st.integers(30, 1009)
)
def test_the_used_columns_in_each_of_their_forms(chosen, start, stop):
    row = ms.Tensor([[float(column in chosen) for column in range(1000)]]).to_csr()
    index = _blocks.used(_blocks.build(row, 0), 1, start, stop)
    expected = sorted(chosen.intersection(range(start, stop)))
    assert np.arange(start, stop)[index].tolist() == expected
    assert getattr(index, "nbytes", 0) <= min(4 * len(expected), stop - start)


def test_blocks_have_equal_work_not_equal_rows(client):
    lengths = 400 // np.arange(4, 404)
    matrix = sp.csr_array((np.arange(100) < lengths[:, None]).astype(float))
    outlines = distribute(matrix, client, blocks=4)._placed.outlines
    work = np.array([outline.nnz + outline.shape[0] for outline in outlines])
    assert len(work) == 4
    assert abs(work - work.mean()).max() <= lengths.max() / 2


def test_only_the_needed_rows_travel(client, traffic):
    sent, received = traffic
    rows, columns = [0, 0, 2, 3, 5, 5], [1, 900, 1, 7, 7, 9]
    sparse = sp.csr_array((np.ones(6), (rows, columns)), (6, 1000))
    matrix = distribute(sparse, client)
    sent.clear()
    assert_dense(matrix @ np.arange(1000.0), sparse @ np.arange(1000.0))
    assert [array.tolist() for array in sent] == [[1, 900], [7, 9]]
    sent.clear()
    received.clear()
    assert_dense(matrix.T @ np.arange(6.0), sparse.T @ np.arange(6.0))
    assert [array.tolist() for array in sent] == [[0, 2], [3, 5]]
    assert [array.tolist() for array in received] == [[2, 0], [8, 5]]


def test_operands_too_large_for_a_task_go_in_waves(client, traffic, monkeypatch):
    monkeypatch.setattr(_cluster, "_WAVE_BYTES", 1)
    sparse, dense = laplacian(9000), numbers(9000, 450)  # Dask warns of tasks over 10 MB
    matrix = distribute(sparse, client, blocks=3)
    matrix.matvec(dense[:, 0])
    sent, _ = traffic
    sent.clear()
    gather, sent_before_a_gather = client.gather, []
    monkeypatch.setattr(
        client, "gather", lambda futures: sent_before_a_gather.append(len(sent)) or gather(futures)
    )
    assert np.array_equal(matrix.matmat(dense), sparse @ dense)
    assert sent_before_a_gather == [2, 3]


def test_parts_add_up_in_block_order_whichever_comes_first(client):
    matrix = distribute(sp.csr_array([[1e16], [-1e16], [1.0]]), client, blocks=3)
    for worker in client.nthreads():
        busy = client.submit(time.sleep, 0.1, workers=[worker], pure=False)
        assert matrix.T.mv(np.ones(3)).item() == 1  # and 0 if the last block is added sooner
        busy.result()


def test_rounding_happens_once(client):
    matrix = distribute(ms.Tensor([[2048], [1], [0], [1]], dtype=ms.float16).to_csr(), client)
    assert_dense(matrix.T.mv([1, 1, 1, 1]), np.float16([2050]))
    assert_dense(matrix.sum(), np.float16(2050))
    assert_dense(matrix.T.mv([1000, 0, 0, 0]), np.float16([np.inf]))


def test_bools_use_logical_or_and_sum_to_integers(client):
    matrix = distribute(sp.csr_array(np.array([[True, False], [True, False]])), client)
    assert_dense(matrix.T.mv([True, True]), np.array([True, False]))
    assert_dense(matrix.sum(0), np.array([[2, 0]]))
    assert_dense(matrix.T.mv(np.ones(2)), np.array([2.0, 0]))


def test_absent_times_nan_is_zero(client):
    matrix = distribute(sp.csr_array([[2.0, 0, 0], [0, 0, 0], [-3, 0, 1]]), client)
    assert_dense(matrix.mv([1, np.nan, 1]), np.array([2.0, 0, -2]))
    assert_dense(matrix.T.mv([np.inf, np.nan, np.inf]), np.array([np.nan, 0, np.inf]))


def test_the_adjoint_conjugates(client):
    sparse = random_matrix() + 1j * random_matrix(seed=1)
    vector = numbers(40) + 1j * numbers(40)[::-1]
    matrix = distribute(sparse, client)
    assert np.array_equal(matrix.rmatvec(vector), sparse.conj().T @ vector)
    assert np.array_equal(matrix.rmatmat(vector[:, None]), sparse.conj().T @ vector[:, None])


def test_scipy_solvers(client):
    square, tall = laplacian(8), random_matrix(12, 4, 0.6)
    matrix = distribute(square, client)
    solution, failed = spla.cg(matrix, np.ones(8), rtol=1e-12)
    assert not failed
    assert np.allclose(square @ solution, 1)
    largest = spla.eigsh(matrix, 1, v0=np.arange(8.0), return_eigenvectors=False)
    assert np.allclose(largest, np.linalg.eigvalsh(square.toarray())[-1])
    singular = spla.svds(distribute(tall, client), 1, rng=0)[1]
    assert np.allclose(singular, np.linalg.norm(tall.toarray(), 2))


def test_threads_share_a_matrix(client):
    sparse = random_matrix()
    matrix, vectors = distribute(sparse, client), numbers(8, 30)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(matrix.matvec, vectors)), (sparse @ vectors.T).T)


def test_files_and_delayed_blocks_never_reach_the_client(client, tmp_path, traffic, monkeypatch):
    parts = [random_matrix(rows, 100, 0.9, seed=rows) for rows in (50, 0, 60, 70)]
    saved(tmp_path, parts[:2])
    monkeypatch.chdir(tmp_path)
    delayed = dask.delayed(ms.from_scipy)(dask.delayed(sp.coo_array)(parts[2]))
    future = client.submit(sp.csc_array, parts[3])
    matrix = distribute(["0.npz", tmp_path / "1.npz", delayed, future], client)
    sent, received = traffic
    assert not sent
    assert len(pickle.dumps(received)) < 2000
    assert matrix.nnz() == sum(part.nnz for part in parts)
    assert_products(matrix, sp.vstack(parts))


@pytest.mark.parametrize("release", ["close", "forget", "fail"])
def test_workers_free_the_blocks(client, tmp_path, release):
    gc.collect()
    eventually(lambda: not stored_keys(client))
    paths = saved(tmp_path, [random_matrix(), random_matrix()])
    if release == "fail":
        with pytest.raises(FileNotFoundError) as kept_traceback:
            distribute([*paths, tmp_path / "absent.npz"], client)
        assert "absent.npz" in str(kept_traceback.value)
    else:
        matrix = distribute(paths, client)
        matrix.T.sum(0)
        eventually(lambda: len(stored_keys(client)) == 2)
        if release == "close":
            with matrix.T:
                pass
            for operation in (matrix.sum, lambda closed=matrix: closed @ numbers(30)):
                with pytest.raises(ValueError, match="is closed"):
                    operation()
        else:
            del matrix
    eventually(lambda: not stored_keys(client))


def test_bad_matrices_are_refused(client, tmp_path):
    good = ms.from_scipy(random_matrix())
    paths = saved(tmp_path, [random_matrix(), random_matrix(4, 5), random_matrix().astype("f4")])
    for matrix, keywords, error, message in [
        (np.eye(2), {}, TypeError, "a list of blocks .* the matrix is a ndarray"),
        (ms.ones(2, 2, 2).to_csr(), {}, ValueError, "two axes"),
        (good.detach().requires_grad_(), {}, RuntimeError, "requires grad"),
        (good, {"blocks": 0}, ValueError, "at least 1"),
        (good, {"blocks": 1.5}, TypeError, "must be an integer"),
        (paths, {"blocks": 2}, TypeError, "holds the blocks already"),
        ([], {}, ValueError, "empty"),
        ([good], {}, TypeError, "block 0 must be a path"),
        (paths[:2], {}, ValueError, "block 1 has 5 columns"),
        (paths[::2], {}, TypeError, "block 1 has 30 columns of float32"),
        ([paths[0], dask.delayed(np.eye)(2)], {}, TypeError, "but block 1 is a ndarray"),
    ]:
        with pytest.raises(error, match=message):
            distribute(matrix, client, **keywords)
    with pytest.raises(TypeError, match="client must be"):
        distribute(good, client.cluster)
    with pytest.raises(TypeError, match="made by distribute"):
        DistributedMatrix()


def test_bad_operands_are_refused(client):
    matrix = distribute(random_matrix(), client)
    for operation, error, message in [
        (lambda: matrix @ numbers(40), ValueError, r"shapes \(40, 30\) and \(40,\)"),
        (lambda: numbers(2, 30) @ matrix, ValueError, r"shapes \(2, 30\) and \(40, 30\)"),
        (lambda: matrix @ numbers(2, 30, 2), ValueError, "1 or 2 axes"),
        (lambda: matrix @ random_matrix(30), TypeError, "must be dense"),
        (lambda: matrix.mv(numbers(30, 2)), ValueError, "mv takes a vector"),
        (lambda: matrix.mm(numbers(30)), ValueError, "mm takes a matrix"),
        (lambda: matrix @ ms.ones(30, requires_grad=True), RuntimeError, "requires grad"),
        (lambda: matrix.sum(2), ValueError, "out of range"),
        (lambda: matrix.sum(()), ValueError, "no axes"),
        (lambda: np.asarray(matrix), TypeError, "stays on its workers"),
    ]:
        with pytest.raises(error, match=message):
            operation()


def test_a_closed_client_is_named(client):
    with distributed.Client(client.cluster, set_as_default=False) as closed:
        matrix = distribute(random_matrix(), closed)
    for operation in matrix.sum, lambda: matrix @ numbers(30), lambda: distribute(["a"], closed):
        with pytest.raises(ValueError, match="client is closed"):
            operation()


def test_gpu_tensors_are_refused(client, gpu):
    sparse = ms.from_scipy(random_matrix())
    with pytest.raises(ValueError, match="workers use the CPU"):
        distribute(sparse.to(gpu), client)
    with pytest.raises(ValueError, match="the operation runs on cpu"):
        distribute(sparse, client) @ ms.ones(30).to(gpu)


def test_a_missing_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"\[dask\]"):
        distribute(random_matrix(), None)
