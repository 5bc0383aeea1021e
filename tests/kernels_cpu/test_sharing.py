"""NumPy's work on large arrays, shared among threads, gives the bits of one whole call."""

import ctypes
import signal
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import msparse as ms
from msparse._dense.pointwise import evaluation, table
from msparse.kernels_cpu import sharing
from msparse.kernels_cpu.compiler import threads
from msparse.kernels_cpu.compiler.callbacks import call_each
from msparse.kernels_cpu.compiler.jit import planned_for

OPERATIONS = {name: it for name, it in vars(table).items() if isinstance(it, table.Operation)}
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, 2.0, 0.5]


@pytest.fixture(scope="module", autouse=True)
def modest_arrays_count_as_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharing, "LARGE_BYTES", 24_000)
        patch.setattr(sharing, "_TILE_BYTES", 4096)
        patch.setattr(sharing, "_BLOCK", 256)
        patch.setattr(sharing, "_LEAST_SORTED", 1000)
        patch.setattr(threads, "_PAUSE_PER_WAIT", 0)
        patch.setattr(threads.pool, "gil_busy_until", 0.0)
        patch.setattr(evaluation, "_SMALL_ELEMENTS", 0)
        yield


def numbers(shape, dtype="float32", seed=0):
    random = np.random.default_rng(seed)
    plain = random.normal(size=shape) * 3
    return np.where(random.random(shape) < 0.2, random.choice(SPECIAL, shape), plain).astype(dtype)


def same_on_any_threads(compute):
    """The arrays that `compute` gives on one thread, once more threads have given the same."""
    first, *others = ([np.asarray(it) for it in planned_for(n, compute)] for n in (1, 2, 7))
    for other in others:
        for found, wanted in zip(other, first, strict=True):
            assert_array_equal(found, wanted, strict=True)
            assert found.strides == wanted.strides
            if found.dtype.kind == "f":
                assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[found == 0]))
    return first


def with_gradients(function, *arrays):
    leaves = [ms.Tensor(it).requires_grad_(it.dtype.kind == "f") for it in arrays]
    result = function(*leaves)
    if result.requires_grad:
        result.backward(ms.Tensor(numbers(result.shape, result.dtype, seed=9)))
    return result.detach(), *(leaf.grad for leaf in leaves if leaf.grad is not None)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("other_shape", [(701, 37), (37,), (701, 1)])
def test_every_pointwise_operation(name, other_shape):
    operation = OPERATIONS[name]
    count = len(operation.gradients) or getattr(operation.on_host, "nin", 1)
    dtype = "float32" if "f" in operation.kinds else "int32"
    with np.errstate(invalid="ignore"):
        arrays = [numbers(other_shape if at else (701, 37), dtype, at) for at in range(count)]
    if operation.has_mask:
        arrays[0] = arrays[0] > 0
    constants = [3] if operation.factor else {"SOFTPLUS": [2, 5], "LEAKY_RELU": [0.1]}.get(name, [])

    def apply(*tensors):
        return evaluation.apply(operation, *tensors, *constants)

    same_on_any_threads(lambda: with_gradients(apply, *arrays))


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("sum", np.sum),
        ("mean", np.mean),
        ("var", lambda x, axis: np.var(x, axis, ddof=1)),
        ("cumsum", np.cumsum),
        ("argmax", np.argmax),
        ("argsort", lambda x, axis: np.argsort(x, axis, kind="stable")),
        ("softmax", special.softmax),
        ("log_softmax", special.log_softmax),
        ("logsumexp", special.logsumexp),
    ],
)
@pytest.mark.parametrize("shape", [(2003, 7), (5, 5003), (301, 9, 11)])
def test_work_along_each_axis(name, oracle, shape):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    for axis in range(x.ndim):

        def function(tensor, axis=axis):
            return getattr(ms, name)(tensor, axis)

        result, *_ = same_on_any_threads(lambda: with_gradients(function, x))
        assert_allclose(result, oracle(x.astype(float), axis), atol=1e-3, rtol=1e-4)


@given(st.integers(1, 3000), st.lists(st.integers(1, 20), max_size=2), st.data())
def test_reductions_in_blocks_miss_no_element(rows, others, data):
    x = np.random.default_rng(0).integers(-99, 99, (rows * (1 if others else 9), *others))
    axes = tuple(data.draw(st.sets(st.integers(0, x.ndim - 1), min_size=1)))

    sums, *extremes = same_on_any_threads(lambda: [ms.sum(x, axes), ms.max(x), ms.min(x)])
    assert_array_equal(sums, x.sum(axes))
    assert extremes == [x.max(), x.min()]


def test_long_lines_are_added_in_double_precision_on_any_threads():
    x = np.random.default_rng(0).normal(size=(8, 90, 90)).astype("float32") * 1e18
    (found,) = same_on_any_threads(lambda: [ms.var(x, (1, 2))])
    assert_allclose(found, x.astype(float).var((1, 2), ddof=1), rtol=1e-5)


def test_complex_gradients_beyond_the_size_at_which_numpy_reuses_temporaries():
    x = np.random.default_rng(0).normal(size=(40_000, 2)).view(complex)[:, 0]
    same_on_any_threads(lambda: with_gradients(ms.tanh, x))


def test_a_training_step():
    scores = np.random.default_rng(0).normal(size=(999, 13))
    labels = np.arange(999) % 13

    def loss(x):
        return ms.cross_entropy(ms.relu(x) * 2 + x, labels)

    _, gradient = same_on_any_threads(lambda: with_gradients(loss, scores))
    slopes = special.softmax(np.maximum(scores, 0) * 2 + scores, 1) - np.eye(13)[labels]
    assert_allclose(gradient, numbers((), float, 9) * slopes * (1 + 2 * (scores > 0)) / 999)


@pytest.mark.parametrize("layout", [np.transpose, lambda x: x[::-1], lambda x: x[:, ::2]])
def test_other_layouts(layout):
    x = layout(numbers((300, 200)))
    (result,) = same_on_any_threads(lambda: [ms.from_numpy(x) * 2])
    assert_array_equal(result, x * 2)


def test_an_update_reads_its_own_elements_before_it_writes_them():
    def compute():
        x = ms.arange(50_000)
        x[1:] += x[:-1]
        x *= x
        return [x]

    assert_array_equal(same_on_any_threads(compute)[0][1:], (2 * np.arange(1, 50_000) - 1) ** 2)


def test_a_refused_update_changes_nothing():
    x, divisors = ms.full((50_000,), 7), ms.arange(49_999, -1, -1)
    with pytest.raises(ValueError, match="division by zero"):
        planned_for(4, x.__ifloordiv__, divisors)
    with pytest.raises(ValueError, match="division by zero"):
        planned_for(4, x.__floordiv__, divisors)
    assert_array_equal(x, 7)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
@pytest.mark.parametrize("bad", [-1, 100])
def test_a_bad_index_is_found_among_many(dtype, bad):
    indices = np.zeros(200_000, dtype)
    indices[150_001] = np.array(bad).astype(dtype)
    with pytest.raises(ValueError, match=r"indices\[150001\] is"):
        planned_for(4, ms.CSRTensor, [0, len(indices)], indices, np.ones(len(indices)), (1, 100))


@pytest.mark.parametrize("span", [1, 7, 20_000, 10**6])
@pytest.mark.parametrize("count", [1, 2, 16])
def test_keys_are_sorted_within_their_spans(span, count):
    keys = np.random.default_rng(span).integers(50_000, size=30_000)
    wanted, keys = np.sort(keys), keys[np.argsort(keys // span, kind="stable")]
    planned_for(count, sharing.sort_within, keys, span)
    assert_array_equal(keys, wanted)


@pytest.mark.parametrize(("python_threads", "is_shared"), [(1, True), (2, False)])
def test_sharing_stops_after_waiting_beside_another_thread(python_threads, is_shared, monkeypatch):
    def waiting(part):
        lengths.append(len(part))
        time.sleep(2 * sys.getswitchinterval())
        return part + 1

    monkeypatch.setattr(threading, "active_count", lambda: python_threads)
    monkeypatch.setattr(threads, "_PAUSE_PER_WAIT", 10**6)
    monkeypatch.setattr(threads, "_CROWDED_SECONDS", 1000)
    monkeypatch.setattr(threads.pool, "gil_busy_until", 0.0)
    monkeypatch.setattr(threads.pool, "expect_crowding", lambda: None)
    for _ in range(2):
        lengths = []
        assert_array_equal(planned_for(2, sharing.by_rows, waiting, np.ones(4096)), 2)
    assert (lengths != [4096]) == is_shared


@pytest.mark.parametrize("number", [signal.SIGINT, getattr(signal, "SIGUSR1", signal.SIGTERM)])
def test_a_signal_waits_for_all_items(number, request):
    done, usual = [], signal.signal(number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(number, usual))

    def item(position):
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(number)
        done.append(position)

    with pytest.raises(KeyboardInterrupt):
        call_each(item, 400, 10**7)
    assert sorted(done) == list(range(400))


def test_a_launch_within_a_launch():
    cells = np.zeros((4, 3))
    call_each(lambda row: call_each(lambda at: cells.put(3 * row + at, 1), 3, 10**7), 4, 10**7)
    assert cells.all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs the symbols of the process")
def test_launches_from_threads_that_end_leave_no_states_behind():
    def states():
        api, count = ctypes.PyDLL(None), 0
        for function in api.PyInterpreterState_ThreadHead, api.PyThreadState_Next:
            function.argtypes, function.restype = [ctypes.c_void_p], ctypes.c_void_p
        api.PyInterpreterState_Main.restype = ctypes.c_void_p
        state = api.PyInterpreterState_ThreadHead(api.PyInterpreterState_Main())
        while state:
            state, count = api.PyThreadState_Next(state), count + 1
        return count

    before = states()
    for _ in range(20):
        launcher = threading.Thread(target=call_each, args=[lambda _: time.sleep(1e-3), 2, 10**7])
        launcher.start()
        launcher.join()
    assert states() <= before + 1


def test_python_exits_cleanly_while_a_daemon_thread_shares_work():
    script = """
        import threading, msparse as ms
        x, busy = ms.ones(4_000_000), threading.Event()
        def work():
            while True:
                ms.sigmoid(x)
                busy.set()
        threading.Thread(target=work, daemon=True).start()
        print(busy.wait())
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True, timeout=100) == "True\n"
