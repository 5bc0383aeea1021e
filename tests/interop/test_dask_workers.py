"""Distributed matrices whose workers pause, leave or lose a block."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.sparse as sp
from support import assert_dense
from support.cluster import assert_products, eventually, holders, numbers, random_matrix, saved

import msparse as ms
from msparse.interop.dask import _cluster, distribute

dask = pytest.importorskip("dask")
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
    monkeypatch.setattr(_cluster, "_SECONDS_PER_CHECK", 0.1)
    yield (workers := sorted(client.nthreads()))
    set_status(client, workers, "running")


@pytest.fixture(params=["inline", "scattered", "scattered directly"])
def any_route(request, client, monkeypatch):
    if request.param != "inline":
        monkeypatch.setattr(_cluster, "_INLINE_BYTES", 0)
    monkeypatch.setattr(client, "direct_to_workers", request.param == "scattered directly")


def test_a_block_that_cannot_be_rebuilt_is_an_error(client):
    source = client.scatter([random_matrix()], hash=False)[0]
    matrix = distribute([source], client)
    source.cancel()
    eventually(lambda: matrix._placed._futures[0].cancelled())
    with pytest.raises(RuntimeError, match="cannot rebuild a block"):
        matrix.sum()


@pytest.mark.parametrize("status", ["paused", "closing_gracefully"])
def test_a_worker_that_takes_no_tasks_is_passed_over(client, workers, any_route, status):
    sparse = random_matrix()
    before = distribute(sparse, client)
    set_status(client, workers[:1], status)
    during = distribute(sparse, client)
    assert holders(client, during) == [workers[1:]] * 2
    for matrix in before, during:
        assert_products(matrix, sparse)


def test_pauses_just_before_data_is_sent_are_not_losses(client, workers, any_route, monkeypatch):
    scatter, pauses = client.scatter, []

    def scatter_during_a_pause(data, **keywords):
        if not pauses:
            return scatter(data, **keywords)
        set_status(client, keywords["workers"], pauses.pop())
        try:
            return scatter(data, **keywords)
        finally:
            set_status(client, workers, "running")

    monkeypatch.setattr(client, "scatter", scatter_during_a_pause)
    monkeypatch.setattr(_cluster, "_ATTEMPTS", 1)
    pauses.append("paused")
    matrix = distribute(random_matrix(), client)
    pauses.append("paused")
    assert_products(matrix, random_matrix())


@pytest.mark.parametrize("stage", ["distribute", "product"])
def test_tasks_leave_a_worker_that_pauses_before_it_starts_them(client, workers, tmp_path, stage):
    parts = [random_matrix(seed=seed) for seed in range(2)]
    paths, gate = saved(tmp_path, parts), distributed.Event(client=client)
    matrix = distribute(paths, client)
    busy = client.submit(gate.wait, workers=workers[:1], pure=False)
    eventually(lambda: client.call_stack())
    with ThreadPoolExecutor(1) as pool:
        if stage == "distribute":
            result = pool.submit(lambda: distribute(paths, client) @ numbers(30))
        else:
            result = pool.submit(matrix.mv, numbers(30))
        eventually(lambda: len(client.processing()[workers[0]]) == 2)
        set_status(client, workers[:1], "paused")
        gate.set()
        busy.result()
        try:
            assert_dense(result.result(60), sp.vstack(parts) @ numbers(30))
        finally:
            set_status(client, workers, "running")


def test_a_task_that_has_started_stays_on_its_paused_worker(client, workers, tmp_path, monkeypatch):
    matrix, gate = distribute(random_matrix(), client, blocks=1), distributed.Event(client=client)
    [holder], starts = holders(client, matrix), tmp_path / "starts"
    call_stack = client.call_stack

    def slow_task(block, checksum):
        with starts.open("a") as file:
            file.write("x")
        return gate.wait(60)

    def finish_after_a_check(futures):
        stacks = call_stack(futures)
        gate.set()
        return stacks

    monkeypatch.setattr(client, "call_stack", finish_after_a_check)
    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(list, matrix._placed.map(slow_task, bytes_per_row=0))
        eventually(starts.exists)
        set_status(client, holder, "paused")
    assert (results.result(), starts.read_text()) == ([(0, True)], "x")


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
        with pytest.raises(Exception, match=r"(?s)timed out.*paused for memory"):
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
    live.values.zero_()  # blocks are snapshots, also when they are sent again
    saved(tmp_path / "changing", parts[::-1])
    victim = holders(client, interrupted)[0][0]
    assert all([victim] in holders(client, matrix) for matrix in [*survivors, changed])

    # The worker dies after a product has chosen it, and before its operand is sent there.
    process, scatter = client.run(os.getpid, workers=[victim])[victim], client.scatter

    def scatter_after_the_kill(data, **keywords):
        monkeypatch.undo()
        os.kill(process, 9)
        return scatter(data, **keywords)

    monkeypatch.setattr(_cluster, "_INLINE_BYTES", 0)
    monkeypatch.setattr(client, "scatter", scatter_after_the_kill)
    for matrix in [interrupted, *survivors]:
        assert_products(matrix, whole)
    assert victim not in client.nthreads()
    with pytest.raises(RuntimeError, match=r"npz\) was lost .* came out different"):
        changed.sum()
    client.wait_for_workers(2, timeout=60)
