"""While other work holds the cores, launches go to volunteers, for whom none waits."""

import ctypes
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import msparse as ms
from benchmarks.matrices import word_counts
from msparse.kernels_cpu.compiler import chunks, driver, threads, volunteers
from msparse.kernels_cpu.compiler.jit import ParallelKernel

needs_threads = pytest.mark.skipif(threads.pool.count < 2, reason="needs two threads")


@pytest.fixture
def crowded(monkeypatch):
    monkeypatch.setattr(threads.pool, "crowded_until", math.inf)


@ParallelKernel
def _note_workers(items, worker, visits, workers):
    for item in items:
        visits[item] += 1
        workers[item] = worker


def launch(count, work=10**6, threads=0):
    """The workers that took part, once every item is known to have been done once."""
    visits, workers = np.zeros((2, count), np.int64)
    _note_workers(count, None, work, visits, workers, threads=threads)
    assert (visits == 1).all()
    return set(np.unique(workers).tolist())


@pytest.mark.parametrize(("seconds", "is_crowded"), [(1e-4, False), (4e-3, True)])
def test_only_a_long_wait_for_a_thread_means_crowding(seconds, is_crowded, monkeypatch):
    pool = threads.Pool()
    monkeypatch.setattr(threads, "perf_counter", lambda: 100 + seconds)
    pool.note_latecomers(100)
    assert (101 < pool.crowded_until < 110) == is_crowded


@pytest.mark.parametrize("method", ["matvec", "rmatvec", "matmat", "rmatmat"])
def test_scipys_solvers_are_expected_to_crowd(method, monkeypatch):
    monkeypatch.setattr(threads.pool, "crowded_until", 0)
    getattr(ms.sparse.eye(2), method)(np.ones((2, 1), np.float32))
    assert threads.pool.crowded_until > 0


@needs_threads
def test_volunteers_take_part(crowded):
    assert any(len(launch(2_000_000)) > 1 for _ in range(500))


def test_a_launch_ends_though_no_volunteer_ever_comes(crowded, monkeypatch):
    function = ctypes.c_int64.from_address(driver._volunteers()).value
    empty_seats = np.zeros((4, chunks.LINE_WORDS), np.int64)
    empty_seats[0, 0] = function
    monkeypatch.setattr(driver, "_volunteers", lambda: empty_seats.ctypes.data)
    assert [launch(1000, threads=4) for _ in range(3)] == [{0}] * 3
    assert not empty_seats[:, volunteers._OFFER].any()


@needs_threads
def test_launches_of_any_length_from_several_threads(crowded):
    with ThreadPoolExecutor(3) as executor:
        took_part = list(executor.map(launch, [1, 50, 3000, 200_000] * 500))
    assert set().union(*took_part) <= set(range(threads.pool.count))


@needs_threads
@pytest.mark.skipif(sys.platform != "linux", reason="reads the affinity")
def test_the_callers_cores_stay_as_they_were(crowded):
    before = os.sched_getaffinity(0)
    for _ in range(50):
        launch(1_000_000)
    assert os.sched_getaffinity(0) == before


def test_both_drivers_give_the_same_bits(monkeypatch):
    matrix = ms.from_scipy(word_counts(200_000) / 7)
    vector = np.random.default_rng(0).random(matrix.shape[0])
    results = []
    for crowded_until in 0, math.inf:
        monkeypatch.setattr(threads.pool, "crowded_until", crowded_until)
        results.append((matrix @ (vector @ matrix)).asnumpy())
    assert_array_equal(*results)
