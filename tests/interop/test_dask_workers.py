"""Distributed matrices whose workers pause, leave or lose a block."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_dense
from support.cluster import (
    assert_lazy,
    assert_products,
    eventually,
    holders,
    laplacian,
    numbers,
    random_matrix,
    saved,
)

import msparse as ms
from msparse.interop.dask import _blocks, _cluster, distribute

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def set_status(client, workers, status):
    def on_worker(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume at once
        dask_worker.status = distributed.Status[status]

    def has_arrived(dask_scheduler):
        return all(dask_scheduler.workers[each].status.name == status for each in workers)

    client.run(on_worker, workers=workers)
    eventually(lambda: client.run_on_scheduler(has_arrived))


@pytest.fixture
def workers(client, monkeypatch):
    """The addresses of the workers, which the test may leave paused."""
    monkeypatch.setattr("msparse.interop.dask._placement._SECONDS_OF_A_BRIEF_PAUSE", 0.05)
    yield (workers := sorted(client.nthreads()))
    set_status(client, workers, "running")


@pytest.fixture(params=["inline", "scattered", "scattered directly"])
def any_route(request, client, monkeypatch):
    if request.param != "inline":
        monkeypatch.setattr(_cluster, "_INLINE_BYTES", 0)
    monkeypatch.setattr(client, "direct_to_workers", request.param == "scattered directly")


def test_workers_in_another_folder_find_a_relative_path(client, tmp_path, monkeypatch):
    saved(tmp_path, [random_matrix()])
    monkeypatch.chdir(tmp_path)
    assert distribute(["0.npz"], client).nnz() == random_matrix().nnz


def test_a_block_that_cannot_be_rebuilt_is_an_error(client):
    source = client.scatter([random_matrix()], hash=False)[0]
    matrix = distribute([source], client)
    source.cancel()
    eventually(lambda: matrix._placed.futures[0].cancelled())
    with pytest.raises(RuntimeError, match="cannot rebuild a block"):
        matrix.sum()


@pytest.mark.parametrize("status", ["paused", "closing_gracefully"])
def test_a_worker_that_takes_no_tasks_is_passed_over(client, workers, any_route, status):
    sparse = random_matrix()
    before = distribute(sparse, client)
    set_status(client, workers[:1], status)
    during = distribute(sparse, client)
    assert holders(client, during) == [workers[1:]] * 2
    assert_lazy(client, before @ da.from_array(numbers(30)), sparse @ numbers(30))
    for matrix in before, during:
        assert_products(matrix, sparse)


@pytest.mark.parametrize("any_route", ["scattered", "scattered directly"], indirect=True)
def test_pauses_just_before_data_is_sent_are_not_losses(client, workers, any_route, monkeypatch):
    scatter = client.scatter

    def scatter_during_a_pause(data, holders, **keywords):
        monkeypatch.setattr(client, "scatter", scatter)
        set_status(client, holders, "paused")
        try:
            return scatter(data, holders, **keywords | {"timeout": 0.01})
        finally:
            set_status(client, workers, "running")

    monkeypatch.setattr(client, "scatter", scatter_during_a_pause)
    assert_products(distribute(random_matrix(), client), random_matrix())


@pytest.mark.parametrize("stage", ["distribute", "product", "lazy product"])
def test_tasks_leave_a_worker_that_pauses_before_it_starts_them(client, workers, tmp_path, stage):
    parts = [random_matrix(seed=seed) for seed in range(2)]
    paths, gate = saved(tmp_path, parts), distributed.Event(client=client)
    matrix, operand = distribute(paths, client), client.persist(da.from_array(numbers(30)))
    client.compute(operand).result()
    busy = client.submit(gate.wait, workers=workers[:1], pure=False)
    eventually(lambda: client.call_stack())
    with ThreadPoolExecutor(1) as pool:
        if stage == "distribute":
            result = pool.submit(lambda: distribute(paths, client) @ numbers(30))
        elif stage == "product":
            result = pool.submit(matrix.mv, numbers(30))
        else:
            result = pool.submit(lambda: ms.Tensor(client.compute(matrix @ operand).result()))
        eventually(lambda: len(client.processing()[workers[0]]) >= 2)
        set_status(client, workers[:1], "paused")
        gate.set()
        busy.result()
        try:
            assert_dense(result.result(60), sp.vstack(parts) @ numbers(30))
        finally:
            set_status(client, workers, "running")


def test_a_task_that_has_started_stays_on_its_paused_worker(client, workers, tmp_path):
    matrix, gate = distribute(random_matrix(), client, blocks=1), distributed.Event(client=client)
    [holder], starts = holders(client, matrix), tmp_path / "starts"

    def slow_task(block):
        with starts.open("a") as file:
            file.write("x")
        return gate.wait(60)

    started = client.submit(_blocks.call, *matrix._placed.arguments(0, slow_task))
    eventually(starts.exists)
    waiting = client.submit(id, matrix._placed.futures[0])
    eventually(lambda: waiting.key in client.processing()[holder[0]])
    set_status(client, holder, "paused")
    waiting.result(60)
    gate.set()
    assert (started.result(60), starts.read_text()) == (True, "x")


def test_all_workers_pause_and_one_resumes(client, workers, any_route, monkeypatch, recwarn):
    sparse = random_matrix()
    matrix = distribute(sparse, client)
    monkeypatch.setattr(_cluster, "_SECONDS_FOR_A_WORKER", 0.1)
    set_status(client, workers, "paused")
    with ThreadPoolExecutor(2) as pool:
        product = pool.submit(matrix.mv, numbers(30))
        distributing = pool.submit(distribute, sparse, client)
        try:
            eventually(lambda: any(str(workers) in str(each.message) for each in recwarn))
        finally:
            set_status(client, workers[1:], "running")
    assert "paused for memory" in str(recwarn.pop(RuntimeWarning).message)
    assert_dense(product.result(), sparse @ numbers(30))
    assert_products(distributing.result(), sparse)


def test_the_scheduler_can_limit_the_wait_for_paused_workers(client, workers):
    def limit(seconds, dask_scheduler):
        dask_scheduler.no_workers_timeout = seconds

    matrix = distribute(random_matrix(), client)
    set_status(client, workers, "paused")
    client.run_on_scheduler(limit, 0.01)
    try:
        with (
            pytest.warns(RuntimeWarning, match="paused for memory"),
            pytest.raises(Exception, match="timed out"),
        ):
            matrix.sum()
    finally:
        client.run_on_scheduler(limit, None)


def test_closing_the_client_ends_the_wait_for_paused_workers(client, workers):
    set_status(client, workers, "paused")
    with ThreadPoolExecutor(1) as pool:
        with distributed.Client(client.cluster, set_as_default=False) as closing:
            distributing = pool.submit(distribute, random_matrix(), closing)
            eventually(lambda: closing.futures)
        with pytest.raises(ValueError, match="client is closed"):
            distributing.result()


def test_the_loss_of_a_worker(client, tmp_path, monkeypatch):
    parts = [random_matrix(seed=seed) for seed in range(2)]
    whole, live = sp.vstack(parts), ms.from_scipy(sp.vstack(parts))
    (tmp_path / "changing").mkdir()
    changing = saved(tmp_path / "changing", parts)
    interrupted, changed = distribute(whole, client), distribute(changing, client)
    survivors = [
        distribute(live, client),
        distribute(saved(tmp_path, parts), client),
        distribute([dask.delayed(sp.csr_array)(part) for part in parts], client),
    ]
    lazy = [matrix @ da.from_array(numbers(30), 15) for matrix in [*survivors, changed]]
    live.values.zero_()  # blocks are snapshots, also when they are sent again
    saved(tmp_path / "changing", parts[::-1])
    victim = holders(client, interrupted)[0][0]
    assert all([victim] in holders(client, matrix) for matrix in [*survivors, changed])

    # An iteration has taken two steps, and two more are waiting for the worker.
    assert_products(interrupted, whole)
    band, x, expected = distribute(laplacian(60), client, blocks=4), da.ones(60), np.ones(60)
    for step in range(4):
        if step == 2:
            assert_lazy(client, x, expected)
            busy = client.submit(time.sleep, 60, workers=[victim])
            eventually(client.call_stack)
        x = client.persist((band.T if step % 2 else band) @ x - x)
        expected = laplacian(60) @ expected - expected
    eventually(lambda: len(client.processing()[victim]) > 1)

    # The worker dies after a product has chosen it, and before its operand is sent there.
    process, scatter = client.run(os.getpid, workers=[victim])[victim], client.scatter

    def scatter_after_the_kill(*arguments, **keywords):
        monkeypatch.undo()
        os.kill(process, 9)
        return scatter(*arguments, **keywords)

    monkeypatch.setattr(_cluster, "_INLINE_BYTES", 0)
    monkeypatch.setattr(client, "scatter", scatter_after_the_kill)
    for matrix in [interrupted, *survivors]:
        assert_products(matrix, whole)
    assert victim not in client.nthreads()
    busy.cancel()
    assert_lazy(client, x, expected)
    with pytest.raises(RuntimeError, match=r"npz\) was lost .* came out different"):
        changed.sum()
    for product in lazy[:-1]:
        assert_lazy(client, product, whole @ numbers(30))
    with pytest.raises(RuntimeError, match="came out different"):
        client.compute(lazy[-1]).result(60)
    client.wait_for_workers(2, timeout=60)
