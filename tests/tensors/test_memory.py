"""Refusals come early, temporaries stay small, and plans stay in proportion to their operands."""

import gc
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import any_entries, assert_dense

import msparse as ms
from msparse._base.product_size import require_product_room

WIDE = 3_000_000
REDUCTIONS = ["sum", "mean", "var", "max", "min"]


@pytest.fixture
def held_bytes(traceable_memory):
    """A function that makes a call and returns the memory that stays allocated after it."""

    def measure(call):
        tracemalloc.start()
        try:
            call()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    return measure


@pytest.fixture
def limit_memory(monkeypatch):
    return lambda nbytes: monkeypatch.setattr("msparse._base.memory.host_capacity", lambda: nbytes)


def random_matrix(rows, columns, per_row):
    rng = np.random.default_rng(0)
    return sp.random_array((rows, columns), density=per_row / columns, rng=rng, dtype="f").tocsr()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("name", "field"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_ulimit_counts_against_a_result(name, field):
    resource = pytest.importorskip("resource")
    wide, kind = ms.COOTensor([[0, 0]], [1.0], (1, 2**29)), getattr(resource, name)
    used = 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (used + 2**30, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"needs 2,147,483,648 bytes .* only (0.9|1.0) GiB"):
            wide.to_dense()
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_product_is_refused_from_a_sample_before_it_is_filled(format, limit_memory, peak_bytes):
    matrix = random_matrix(20_000, 2000, 6)
    A, entries = ms.from_scipy(matrix.asformat(format)), (matrix @ matrix.T).nnz
    needed = entries * (8 if format == "csr" else 16)
    limit_memory(int(1.1 * needed))
    assert (A @ A.T).nnz() == entries

    def refused():
        with pytest.raises(MemoryError, match="about") as refusal:
            A @ A.T
        estimate = re.search(r"about ([\d,]+)", str(refusal.value))[1].replace(",", "")
        assert int(estimate) == pytest.approx(entries, rel=0.02)

    limit_memory(int(0.9 * needed))
    refused()
    assert peak_bytes(refused) < needed / 10


@pytest.mark.parametrize("full_rows", [0, 3, 300, 30_000])
def test_the_estimate_holds_however_uneven_the_rows(full_rows):
    most = np.r_[np.full(100_000, 10**4), np.full(5, 10**7)]
    counts = np.where(np.arange(len(most)) >= len(most) - full_rows, most, most // 4)
    require_product_room(most, counts.__getitem__, 1, int(1.05 * counts.sum()))
    with pytest.raises(MemoryError):
        require_product_room(most, counts.__getitem__, 1, int(0.95 * counts.sum()))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_to_empty_cells_needs_only_its_result(name, peak_bytes):
    def reduce():
        return getattr(ms.CSRTensor([0, 1], [5], [2.0], (1, WIDE)), name)(0)

    result = reduce()
    assert peak_bytes(reduce) < 1.05 * result.nbytes
    assert_allclose(result[0, 4:7], [np.nan] * 3 if name == "var" else [0, 2, 0])


@pytest.mark.parametrize("name", REDUCTIONS)
def test_numpy_reductions_and_transposes_need_only_their_result(name, peak_bytes):
    def wide():
        return ms.CSRTensor([0, 1], [5], [2.0], (1, WIDE))

    for call in (lambda: getattr(np, name.replace("var", "std"))(wide(), 0), lambda: wide().T):
        call()
        assert peak_bytes(call) < 1.05 * 4 * WIDE


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_counts_its_temporaries(name, limit_memory, peak_bytes):
    def reduce():
        return getattr(matrix.with_values(matrix.values), name)(0)

    columns = np.arange(0, WIDE, 3)
    matrix = ms.CSRTensor([0, len(columns)], columns, ms.ones(len(columns)), (1, WIDE))
    reduce()
    limit_memory(int(0.8 * peak_bytes(reduce)))
    with pytest.raises(MemoryError, match="a reduction"):
        reduce()


@given(data=st.data(), name=st.sampled_from(REDUCTIONS))
def test_working_on_occupied_cells_changes_no_value_or_gradient(data, name, format, device):
    entries = data.draw(any_entries(format).filter(lambda entries: all(entries.shape)))
    axes = tuple(data.draw(st.sets(st.integers(0, len(entries.shape) - 1))))

    def reduce():
        leaf = entries.on(device).requires_grad_()
        result = getattr(leaf, name)(axes)
        result.backward(ms.arange(result.size, device=device).reshape(result.shape))
        return result.asnumpy(), leaf.grad.values.asnumpy()

    expected = reduce()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("msparse._sparse.reductions.cells._FEW_CELLS", 0)
        patch.setattr("msparse._sparse.reductions.cells._CELLS_PER_ENTRY", 0)
        for found, wanted in zip(reduce(), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-12, strict=True)


@pytest.mark.parametrize("per_row", [2, 4, 30])
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_repeated_product_keeps_a_bounded_plan(per_row, format, held_bytes):
    rows = min(10_000, 60_000 // per_row)
    matrix = random_matrix(rows, rows, per_row).asformat(format)

    def square_often(A):
        for _ in range(4):
            A @ A

    square_often(ms.from_scipy(matrix))
    A = ms.from_scipy(matrix)
    size = A.values.nbytes + A._pattern.nbytes
    assert held_bytes(lambda: square_often(A)) < (2 * 3 + 1) * size


def test_a_result_that_is_still_in_use_lends_its_pattern_to_a_repeat():
    matrix = random_matrix(2000, 2000, 30)
    A = ms.from_scipy(matrix)
    first = A @ A
    second = A.with_values(2 * A.values) @ A
    assert second._pattern is first._pattern
    assert_allclose(second.to_dense(), 2 * (matrix @ matrix).toarray(), rtol=1e-5)


@pytest.mark.parametrize(
    "use", [lambda A: A.T, lambda A: [1.0] @ A, lambda A: A.to_coo().T.to_csr()]
)
def test_no_plan_holds_pointers_for_a_long_empty_axis(use, held_bytes):
    used, A = (ms.CSRTensor([0, 1], [5], [2.0], (1, WIDE)) for _ in range(2))
    assert use(used).sum().item() == use(used).sum().item() == 2
    assert held_bytes(lambda: [use(A).shape for _ in range(3)]) < 100_000


def test_empty_cache_returns_plans_and_blocks_and_changes_no_result(held_bytes):
    matrix = random_matrix(30_000, 30_000, 3)
    x = np.ones(30_000, np.float32)

    def work(A):
        return [(A @ x, x @ A, (A @ A).values) for _ in range(4)][-1]

    expected, A = work(ms.from_scipy(matrix)), ms.from_scipy(matrix)
    assert held_bytes(lambda: work(ms.from_scipy(matrix)) and work(A)) > 1_000_000
    ms.empty_cache()
    assert held_bytes(lambda: work(A) and ms.empty_cache()) < 100_000
    for found, wanted in zip(work(A), expected, strict=True):
        assert_dense(found, wanted.asnumpy())


def test_empty_cache_serves_any_device(device):
    A = ms.sparse.eye(3).to(device).optimize()
    ms.empty_cache()
    assert (A @ [1, 2, 3]).tolist() == [1, 2, 3]
