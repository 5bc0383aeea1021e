"""Work on two streams is unordered, unless something orders it."""

import cupy
import numpy as np
import pytest
from cupy.cuda import Event, Stream

from msparse.kernels_cuda.convert import segment_of_each
from simulator.machine import SimulationError, activity

pytestmark = pytest.mark.usefixtures("simulator")
WRITERS = {
    "msparse": lambda: segment_of_each(cupy.arange(4), 3),
    "cupy": lambda: cupy.arange(3),
    "memset": lambda: cupy.zeros(3, np.int64),
    "upload": lambda: cupy.asarray(np.arange(3)),
}
READERS = {
    "msparse": lambda array: segment_of_each(array, 1),
    "cupy": lambda array: array + 1,
    "download": lambda array: array.get(),
}


def races(work):
    try:
        work()
        activity.raise_faults()
    except SimulationError as error:
        if "a race between streams" not in str(error):
            raise
        return True
    return False


@pytest.fixture
def pair():
    return Stream(non_blocking=True), Stream(non_blocking=True)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("read", READERS)
def test_every_kind_of_work_can_race(write, read, pair):
    with pair[0]:
        array = WRITERS[write]()
    with pair[1]:
        assert races(lambda: READERS[read](array))
    pair[1].synchronize()


def test_a_dense_product_writes_its_out(pair):
    factor, out = cupy.ones((2, 2)), cupy.empty((2, 2))
    Stream.null.synchronize()
    with pair[0]:
        assert cupy.matmul(factor, factor, out=out) is out
    with pair[1]:
        assert races(out.get)
    cupy.cuda.Device().synchronize()


def through_a_third(first, second):
    third = Stream(non_blocking=True)
    third.wait_event(first.record())
    second.wait_event(third.record())


def wait_for_another_gpu(first, second):
    cupy.cuda.Device(1).synchronize()


@pytest.mark.parametrize(
    ("between", "orders"),
    [
        (lambda first, second: second.wait_event(first.record()), True),
        (lambda first, second: first.synchronize(), True),
        (lambda first, second: first.record().synchronize(), True),
        (lambda first, second: cupy.cuda.Device().synchronize(), True),
        (through_a_third, True),
        (wait_for_another_gpu, False),
        (lambda first, second: first.wait_event(second.record()), False),
        (lambda first, second: second.wait_event(Event()), False),
        (lambda first, second: second.synchronize(), False),
        (lambda first, second: Stream.null.synchronize(), False),
    ],
)
def test_what_orders_a_write_after_a_read(between, orders, pair):
    array = cupy.arange(3)
    Stream.null.synchronize()
    with pair[0]:
        array.sum()
    between(*pair)
    with pair[1]:
        assert races(lambda: array.fill(0)) != orders
    cupy.cuda.Device().synchronize()


def test_an_event_covers_only_the_work_before_it(pair):
    with pair[0]:
        early, event, late = cupy.arange(3), pair[0].record(), cupy.arange(3)
    assert not event.done
    event.synchronize()
    assert (event.done, pair[0].done) == (True, False)
    with pair[1]:
        assert (races(early.get), races(late.get)) == (False, True)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_the_default_stream_takes_turns_with_blocking_streams(non_blocking):
    with Stream(non_blocking=non_blocking):
        array = cupy.arange(3)
    assert races(array.get) == non_blocking


def test_streams_may_read_the_same_bytes_and_write_different_ones(pair):
    source, target = cupy.arange(3), cupy.zeros((2, 3), np.int64)
    Stream.null.synchronize()
    for stream, row in zip(pair, target, strict=True):
        with stream:
            cupy.add(source, 1, out=row)
    cupy.cuda.Device().synchronize()
    assert target.tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("waits", [False, True])
def test_memory_must_not_be_freed_while_another_stream_reads_it(waits, pair):
    with pair[0]:
        arrays = [cupy.arange(3)]
    pair[0].synchronize()
    with pair[1]:
        arrays[0].sum()
    if waits:
        pair[0].wait_event(pair[1].record())
    assert races(arrays.clear) != waits
