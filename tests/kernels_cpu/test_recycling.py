"""The memory of a large result serves a later one, but only once nothing can reach it."""

import errno
import mmap
import weakref

import numpy as np
import pytest

import msparse as ms
from msparse.kernels_cpu import recycling

pytestmark = pytest.mark.skipif(np.isinf(recycling.LEAST_BYTES), reason="needs MADV_FREE")
ROWS = 100_000


@pytest.fixture(autouse=True)
def _no_spares():
    recycling.release_spares()


def spares():
    return list(filter(None, recycling._spares))


def filled(number, rows=ROWS):
    column = ms.CSRTensor(np.arange(rows + 1), np.zeros(rows, int), ms.ones(rows), (rows, 1))
    return column.mm(ms.full((1, 64), float(number)))


def test_a_dropped_result_is_reused():
    address = filled(1).asnumpy().ctypes.data
    again = filled(2).asnumpy()
    assert again.ctypes.data == address
    assert (again == 2).all()


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: t[5:].T,
        lambda t: t.asnumpy()[::2],
        lambda t: memoryview(t.asnumpy()),
        np.from_dlpack,
    ],
)
def test_any_view_keeps_its_memory(keep):
    kept = keep(filled(1))
    filled(2)
    assert (np.asarray(kept) == 1).all()


def test_growing_results_leave_one_spare():
    for step in range(1, 6):
        filled(1, step * ROWS)
    assert len(spares()) == 1


def test_spares_are_limited_in_number_and_size(monkeypatch):
    results = [filled(1) for _ in range(12)]
    results.clear()
    assert len(spares()) == 8
    monkeypatch.setattr(recycling, "host_capacity", lambda: 250_000_000)
    results = [filled(1) for _ in range(12)]
    results.clear()
    assert len(spares()) == 2
    filled(1, 3 * ROWS)
    assert not spares()


def test_releasing_unmaps_the_spares_and_leaves_results_alone():
    kept = filled(1)
    filled(2)
    spare = weakref.ref(spares()[0])
    recycling.release_spares()
    assert spare() is None
    assert (kept.asnumpy() == 1).all()


def test_a_block_that_the_system_could_not_take_back_is_not_kept(monkeypatch):
    monkeypatch.setattr(mmap, "MADV_FREE", -1)
    assert (filled(1).asnumpy() == 1).all()
    assert not spares()


def test_spares_give_way_when_the_system_refuses_memory(monkeypatch):
    filled(1, 4 * ROWS)
    map_memory = mmap.mmap

    def refuse_while_spares_are_held(*arguments, **keywords):
        if recycling._spares:
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        return map_memory(*arguments, **keywords)

    monkeypatch.setattr(mmap, "mmap", refuse_while_spares_are_held)
    assert (filled(2).asnumpy() == 2).all()


def test_nothing_is_kept_under_a_limit_or_on_request(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("resource.getrlimit", lambda _: (1 << 40, 1 << 40))
        assert not recycling._may_keep_memory()
    monkeypatch.setenv("MSPARSE_RECYCLE", "0")
    assert not recycling._may_keep_memory()
