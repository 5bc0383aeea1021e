"""Plans that one stream writes and another reads."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_dense

import msparse as ms

MATRIX = sp.random_array((20, 20), density=0.3, format="csr", dtype=np.float32, rng=0).ceil()
DENSE = MATRIX.toarray()
PLANNED = {
    "mv": (lambda A, x: A @ x, DENSE.sum(1)),
    "transposed mv": (lambda A, x: x @ A, DENSE.sum(0)),
    "transpose": (lambda A, x: A.T.to_dense(), DENSE.T),
    "sparse product": (lambda A, x: (A @ A).to_dense(), DENSE @ DENSE),
    "indices": (lambda A, x: A.indices.clone(), MATRIX.indices.astype(np.int64)),
}


@pytest.fixture
def cuda(gpu):
    import cupy

    with cupy.cuda.Device(ms.device(gpu).index):
        yield cupy.cuda
        gc.collect()
        ms.empty_cache()


@pytest.fixture
def streams(cuda):
    return cuda.Stream(non_blocking=True), cuda.Stream(non_blocking=True)


def matrix_on(gpu):
    indices = (each.astype(np.int64) for each in (MATRIX.indptr, MATRIX.indices))
    return ms.CSRTensor(*indices, MATRIX.data, MATRIX.shape).to(gpu)


@pytest.fixture
def operands(cuda, gpu):
    """As a user must, it orders the writing and the freeing of its own tensors."""
    A, x = matrix_on(gpu), ms.ones(20, device=gpu)
    ms.synchronize(gpu)
    yield A, x
    ms.synchronize(gpu)


@pytest.fixture
def orderings(cuda, simulator, monkeypatch):
    """Each wait of one stream for another, with the launches made up to its event and up to it."""
    record, wait, events, found = cuda.Stream.record, cuda.runtime.streamWaitEvent, {}, []

    def launches():
        return len(simulator.launches) + len(simulator.cupy_launches)

    def recording(stream, event=None):
        event = record(stream, event)
        events[event.ptr] = {"writer": stream.ptr, "written": launches()}
        return event

    def waiting(stream, event, flags=0):
        found.append(SimpleNamespace(**events[event], reader=stream, read=launches(), flags=flags))
        wait(stream, event, flags)

    monkeypatch.setattr(cuda.Stream, "record", recording)
    monkeypatch.setattr(cuda.runtime, "streamWaitEvent", waiting)
    return found


@pytest.mark.parametrize("name", PLANNED)
def test_two_streams_get_the_same_result(name, operands, streams, gpu):
    (call, expected), (A, x), results = PLANNED[name], operands, []
    for stream in streams * 2:
        with stream:
            results.append(call(A, x))
    ms.synchronize(gpu)
    for result in results:
        assert_dense(result, expected)


@pytest.mark.parametrize("name", PLANNED)
def test_a_stream_waits_for_the_one_that_wrote_a_plan(name, operands, streams, orderings):
    (call, _), (A, x), (first, second) = PLANNED[name], operands, streams
    with first:
        _kept = call(A, x), call(A, x)
    assert not orderings
    with second:
        call(A, x)
    assert {(it.writer, it.reader) for it in orderings} == {(first.ptr, second.ptr)}


def test_a_plan_can_be_dropped_while_another_stream_reads_it(operands, streams, gpu):
    A, x = operands
    for stream in streams:
        with stream:
            result = x @ A
    ms.empty_cache()
    with streams[0]:
        _overwriting = [ms.zeros(size, device=gpu) for size in range(1, 200, 20)]
    ms.synchronize(gpu)
    assert_dense(result, DENSE.sum(0))


def test_the_wait_lies_between_writing_and_reading_and_spares_the_host(
    operands, streams, orderings, simulator
):
    A, x = operands
    with streams[0]:
        A @ x
    launches, waits = len(simulator.launches) + len(simulator.cupy_launches), simulator.waits
    with streams[1]:
        A @ x
    assert [(it.written, it.read) for it in orderings] == [(launches - 1, launches)]
    assert simulator.waits == waits


@pytest.mark.parametrize("is_shared", [False, True])
def test_memory_that_another_stream_read_is_freed_only_after_a_wait(
    is_shared, streams, cuda, simulator, gpu
):
    class Block:
        def __init__(self, size):
            self.pointer = allocate(size)

    def watched(size):
        blocks.add(block := Block(size))
        return cuda.MemoryPointer(cuda.UnownedMemory(block.pointer.ptr, size, block, index), 0)

    A, index = matrix_on(gpu), ms.device(gpu).index
    ms.synchronize(gpu)
    allocate, blocks = cuda.get_allocator(), weakref.WeakSet()
    with streams[0], cuda.using_allocator(watched):
        A.T  # noqa: B018
    with streams[is_shared]:
        transposed = A.T
        ms.synchronize(gpu)
        del A
        ms.empty_cache()  # the plan is gone, but its pattern lives on in the result
        assert_dense(transposed.to_dense(), DENSE.T)
    del transposed
    assert bool(blocks) == is_shared
    simulator.reset()
    ms.ones(1, device=gpu)
    assert (len(blocks), simulator.waits) == (0, is_shared)


def test_a_graph_may_wait_for_a_plan_but_leaves_none(
    operands, streams, cuda, orderings, monkeypatch
):
    (A, x), (first, second) = operands, streams
    with first:
        A @ x
    with second, monkeypatch.context() as patch:
        patch.setattr(cuda.Stream, "is_capturing", lambda _: True)
        A @ x
        captured = A.indices
    assert [it.flags for it in orderings] == [1]  # cudaEventWaitExternal
    assert A.indices._array.data.ptr != captured._array.data.ptr
