"""The operators on a simulated GPU: their stream, their memory, their waits and their launches."""

import gc

import pytest
from support import SAMPLE

import msparse as ms

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly disabled)")

from msparse.interop.torch import edge_softmax, grouped_mm, sddmm, segment_mm, spmm  # noqa: E402

DENSE = torch.tensor(SAMPLE)


@pytest.fixture
def simulated(simulator, request):
    return request.getfixturevalue("simulated_torch")


@pytest.fixture
def cuda(simulated, gpu):
    import cupy

    with cupy.cuda.Device(ms.device(gpu).index):
        yield cupy.cuda


def attend(A, *heads):
    query, key, value = (
        torch.ones(*heads, rows, 2, dtype=torch.float64, requires_grad=True) for rows in (3, 4, 4)
    )
    result = spmm(A, value, edge_softmax(A, sddmm(A, query, key.mT)))
    result.sum().backward()
    return result


CALLS = {
    "msparse": lambda A: attend(A),
    "torch": lambda _: attend(DENSE.to_sparse_csr()),
    "grouped_mm": lambda _: grouped_mm([DENSE.clone()] * 2, [DENSE.T.clone()] * 2)[0],
    "segment_mm": lambda _: segment_mm(DENSE.clone(), [0, 3], DENSE.T[None].clone()),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_stream_and_the_memory_are_pytorchs(name, simulated, simulator, cuda, gpu):
    def refuse(_):
        raise AssertionError("CuPy's allocator was used")

    A, simulated.stream = ms.Tensor(SAMPLE).to_csr().to(gpu), cuda.Stream(non_blocking=True)
    ms.synchronize(gpu)
    own = cuda.Stream().use()
    simulator.reset()
    try:
        with cuda.using_allocator(refuse):
            result = CALLS[name](A)
        assert cuda.get_current_stream() is own
    finally:
        cuda.Stream.null.use()
        ms.synchronize(gpu)
    launches = simulator.launches + simulator.cupy_launches
    assert {launch.stream for launch in launches} <= {simulated.stream.ptr}
    assert result.untyped_storage().resizable() or (
        type(result.untyped_storage()) is simulated.UntypedStorage
    )


def test_pytorchs_stream_waits_for_an_msparse_operand(simulated, cuda, gpu, monkeypatch):
    simulated.stream, waiting, wait = cuda.Stream(non_blocking=True), [], cuda.Stream.wait_event
    A = ms.Tensor(SAMPLE).to_csr().to(gpu) * 2
    monkeypatch.setattr(cuda.Stream, "wait_event", lambda *it: (waiting.append(it[0]), wait(*it)))
    torch.testing.assert_close(spmm(A, DENSE.T.clone()), 2 * DENSE @ DENSE.T)
    ms.synchronize(gpu)
    assert set(waiting) == {simulated.stream}


@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_an_operand_can_die_while_pytorchs_stream_reads_it(
    format, earlier_calls, simulated, cuda, gpu
):
    A = getattr(ms.Tensor(SAMPLE), f"to_{format}")().to(gpu)
    for _ in range(earlier_calls):
        spmm(A, DENSE.T.clone())
    ms.synchronize(gpu)
    simulated.stream = cuda.Stream(non_blocking=True)
    x = DENSE.T.clone()
    result = spmm(A * 2, x)
    del A
    gc.collect()
    _overwriting = [ms.zeros(size, device=gpu) for size in range(1, 200, 20)]
    ms.synchronize(gpu)
    torch.testing.assert_close(result, 2 * DENSE @ DENSE.T)


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_attention_waits_nowhere_and_heads_add_no_launches(format, simulated, simulator, gpu):
    def launches(*heads):
        attend(A, *heads)
        simulator.reset()
        attend(A, *heads)
        assert not simulator.waits
        return len(simulator.launches) + len(simulator.cupy_launches)

    unsorted = ms.COOTensor([[2, 3], [0, 1], [2, 0], [1, 1]], [1.0] * 4, (3, 4))
    A = (unsorted if format == "coo" else unsorted.to_csr()).to(gpu)
    assert launches(8) <= min(launches(1), launches())


def test_no_operator_is_captured_in_a_cuda_graph():
    names = [it for it in torch._C._dispatch_get_all_op_names() if it.startswith("msparse::")]
    operators = [getattr(torch.ops.msparse, it.partition("::")[2]).default for it in names]
    assert torch.ops.msparse.spmm.default in operators
    assert all(torch.Tag.cudagraph_unsafe in each.tags for each in operators)
