"""Products of distributed matrices with dask.arrays: their values, chunks, traffic and errors."""

import pickle
import time

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import whole_numbers
from support.cluster import assert_lazy, eventually, holders, laplacian, numbers, random_matrix

import msparse as ms
from msparse.interop.dask import distribute

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

WORKERS_ARE_THREADS = True


def computed(client, lazy):
    """The array, once its chunks are on the workers."""
    persisted = client.persist(lazy)
    for future in distributed.futures_of(persisted):
        assert future.exception(60) is None
    return persisted


def fetched(client):
    """The bytes of each result that a worker has fetched from another since the last call."""

    def drain(dask_worker):
        log = list(dask_worker.transfer_incoming_log)
        dask_worker.transfer_incoming_log.clear()
        return [(str(key), size) for transfer in log for key, size in transfer["keys"].items()]

    return [each for sizes in client.run(drain).values() for each in sizes]


@st.composite
def chunkings(draw, length):
    """Empty chunks included."""
    cuts = sorted(draw(st.lists(st.integers(0, length), max_size=2)))
    return tuple(np.diff([0, *cuts, length]).tolist())


def test_every_spelling_is_lazy_and_matches_scipy(client):
    sparse = random_matrix()
    matrix, calls = distribute(sparse, client), distributed.Queue(client=client)

    def operand(*shape):
        array = da.from_array(numbers(*shape), 17)
        return array.map_blocks(lambda chunk: calls.put(1) or chunk, meta=array._meta)

    cases = [
        (matrix.mv(operand(30)), sparse @ numbers(30)),
        (matrix.T.mv(operand(40, 1)), sparse.T @ numbers(40, 1)),
        (matrix.mm(operand(30, 20)), sparse @ numbers(30, 20)),
        (operand(40) @ matrix, numbers(40) @ sparse),
        (operand(3, 30) @ matrix.T, numbers(3, 30) @ sparse.T),
        (matrix @ da.ones(30, dtype=">i4"), sparse @ np.ones(30)),
    ]
    assert calls.qsize() == 0
    del matrix  # the arrays keep the blocks
    for lazy, expected in cases:
        assert_lazy(client, lazy, expected)


@settings(max_examples=10)
@given(
    data=st.data(),
    shape=st.tuples(st.integers(0, 70), st.integers(0, 70)),
    density=st.sampled_from([0, 0.02, 0.3, 1]),
    blocks=st.integers(1, 4),
    width=st.sampled_from([(), (0,), (3,)]),
    dtypes=st.sampled_from([("f8", "f8"), ("f4", "f8"), ("i8", "i4"), ("f8", "c16"), ("?", "?")]),
    transposes=st.booleans(),
)
def test_any_chunks_blocks_and_dtypes(
    client, data, shape, density, blocks, width, dtypes, transposes
):
    sparse = random_matrix(*shape, density).astype(dtypes[0])
    matrix = distribute(sparse, client, blocks=blocks)
    if transposes:
        matrix, sparse = matrix.T, sparse.T
    dense = whole_numbers(np.random.default_rng(0), (sparse.shape[1], *width), dtypes[1])
    chunks = tuple(data.draw(chunkings(length)) for length in dense.shape)
    assert_lazy(client, matrix @ da.from_array(dense, chunks), sparse @ dense)


def test_chunks_follow_the_blocks(client):
    parts = [laplacian(12)[start:stop] for start, stop in [(0, 3), (3, 3), (3, 10), (10, 12)]]
    matrix = distribute([client.submit(sp.csr_array, part) for part in parts], client)
    blocks, operand = holders(client, matrix), da.ones((12, 5), chunks=(5, 3))
    for product in matrix @ operand, matrix.T @ operand:
        assert product.chunks == ((3, 7, 2), (3, 2))
        kept = computed(client, product)
        where = client.who_has(distributed.futures_of(kept))
        for chunk, block in enumerate([0, 2, 3]):
            assert list(where[kept.name, chunk, 1]) == blocks[block]


def test_shares_add_up_in_block_order_and_round_once(client):
    matrix = distribute(sp.csr_array([[1e16], [-1e16], [1.0]]), client, blocks=3)
    for worker in client.nthreads():
        busy = client.submit(time.sleep, 0.1, workers=[worker], pure=False)
        assert_lazy(client, matrix.T @ da.ones(3), np.ones(1))  # 0 if the last is added sooner
        busy.result()
    halves = distribute(ms.Tensor([[2048], [1], [0], [1]], dtype=ms.float16).to_csr(), client)
    assert_lazy(client, halves.T @ da.ones(4, dtype="f2"), np.float16([2050]))


@pytest.mark.parametrize("transposes", [False, True])
def test_a_ring_moves_only_its_edges(client, transposes):
    size = 60_000
    sparse = laplacian(size) + sp.eye_array(size, k=size - 1) + sp.eye_array(size, k=1 - size)
    matrix = distribute(sparse, client, blocks=6)
    matrix = matrix.T if transposes else matrix
    x = computed(client, matrix @ da.ones((size, 4), chunks=(size, 4)))
    fetched(client)
    to_client = client.cluster.scheduler.client_comms[client.id]
    before = client.scheduler_comm.byte_count + to_client.byte_count
    y = computed(client, matrix @ x)
    assert client.scheduler_comm.byte_count + to_client.byte_count - before < 20_000
    sizes = [size for _, size in fetched(client)]
    assert len(sizes) == 4  # a row each way, at the two places where the workers' rows meet
    assert max(sizes) < 500
    assert_lazy(client, y, sparse @ (sparse @ np.ones((size, 4))))


def test_scattered_rows_are_picked_where_they_lie_and_blocks_stay(client):
    sparse, dense = random_matrix(400, 20_000, 0.0002), numbers(20_000, 8)
    matrix, gate = distribute(sparse, client, blocks=6), distributed.Event(client=client)
    first, second = sorted(client.nthreads())
    operand = da.from_array(dense, dense.shape)
    operand = client.persist(operand, workers=[second])
    computed(client, operand)
    blocks = holders(client, matrix)
    fetched(client)
    # Dask expects a long wait on these workers, and alone would move their data to an idle one.
    for worker in first, second:
        busy = client.submit(gate.wait, workers=[worker], key=f"wait_{worker[-5:]}")
        product = client.persist(matrix @ operand)
        eventually(lambda worker=worker: len(client.processing()[worker]) > 1)
        gate.set()
        computed(client, product)
        busy.result()
        gate.clear()
        moved = fetched(client)
        starts = matrix._placed.starts
        needed = [len(set(sparse[starts[at] : starts[at + 1]].indices)) for at in range(3)]
        picked = [size for key, size in moved if "wanted" not in key]
        assert sorted(picked) == sorted(64 * rows for rows in needed)
    assert holders(client, matrix) == blocks
    assert_lazy(client, product, sparse @ dense)


def test_a_banded_graph_grows_with_the_blocks_alone(client):
    matrix = distribute(laplacian(4000), client, blocks=40)
    x = da.ones(4000, chunks=(matrix @ da.ones(4000)).chunks)
    assert len((matrix @ x).dask) - len(x.dask) <= 3 * 40
    assert len((matrix.T @ x).dask) - len(x.dask) <= 4 * 40


def test_the_client_sends_a_scattered_graph_in_proportion_to_the_blocks(client):
    sparse = random_matrix(600, 600, 0.05)
    matrix = distribute(sparse, client, blocks=20)
    product = matrix @ da.ones(600, chunks=30)
    assert len(product.dask) > 20**2
    assert len(pickle.dumps(product.dask.layers[product.name])) < 20 * 1000
    assert_lazy(client, product, sparse @ np.ones(600))


def test_bad_operands_are_refused(client):
    matrix, ones = distribute(random_matrix(), client), da.ones((30, 2), chunks=10)
    for operation, error, message in [
        (lambda: matrix @ da.ones(40), ValueError, r"shapes \(40, 30\) and \(40,\)"),
        (lambda: ones.T @ matrix, ValueError, r"shapes \(2, 30\) and \(40, 30\)"),
        (lambda: matrix @ ones[None], ValueError, "1 or 2 axes"),
        (lambda: matrix.mv(ones), ValueError, "mv takes a vector"),
        (lambda: matrix @ ones[ones[:, 0] > 0], ValueError, "compute_chunk_sizes"),
        (lambda: matrix @ ones.map_blocks(sp.csr_array), TypeError, "NumPy arrays, not csr_array"),
        (lambda: matrix @ da.ma.masked_array(ones), TypeError, "NumPy arrays, not MaskedArray"),
        (lambda: matrix @ ones.astype("U1"), TypeError, "not supported"),
    ]:
        with pytest.raises(error, match=message):
            operation()
    for change, error, message in [
        (sp.csr_array, TypeError, "a chunk of the dense operand must be dense"),
        (lambda chunk: chunk[1:], ValueError, r"has shape \(9, 2\), not \(10, 2\)"),
    ]:
        with pytest.raises(error, match=message):
            client.compute(matrix @ ones.map_blocks(change, meta=ones._meta)).result(60)
    matrix.close()
    with pytest.raises(ValueError, match="is closed"):
        matrix @ ones
