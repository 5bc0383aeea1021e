"""Grouped batched GEMM against NumPy. Padding holds NaN, so reading or writing it shows."""

import collections
import copy
import ctypes
import gc
import mmap
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import LAYOUTS, WRITABLE_LAYOUTS, whole_numbers

import msparse as ms
from msparse import blas

PER_GROUP = ["transa", "transb", "m", "n", "k", "alpha", "lda", "ldb", "beta", "ldc", "group_size"]


def group(m, n, k, transposes="NN", alpha=1, beta=0, size=1, padding=0):
    transa, transb = transposes
    lda, ldb = (k if transa == "T" else m), (n if transb == "T" else k)
    lda, ldb, ldc = (max(rows + padding, 1) for rows in (lda, ldb, m))
    return transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, size


def column_major(matrix, leading):
    """The shortest buffer that holds `matrix`."""
    rows, columns = matrix.shape
    padded = np.full((columns, leading), np.nan, matrix.dtype)
    padded[:, :rows] = matrix.T
    return padded.reshape(-1)[: (columns - 1) * leading + rows if matrix.size else 0].copy()


def problem(groups, dtype="float32"):
    """The arguments, with host arrays, and what `c` must hold afterwards."""
    random = np.random.default_rng(0)
    arguments = {name: [each[at] for each in groups] for at, name in enumerate(PER_GROUP)}
    arguments |= {"a": [], "b": [], "c": []}
    expected = []
    for transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, size in groups:
        for _ in range(size):
            a, b, c = (whole_numbers(random, shape, dtype) for shape in ((m, k), (k, n), (m, n)))
            expected.append(column_major(alpha * (a @ b) + beta * c, ldc))
            a, b = (a, b) if alpha else (a * np.nan, b * np.nan)
            arguments["a"].append(column_major(a.T if transa == "T" else a, lda))
            arguments["b"].append(column_major(b.T if transb == "T" else b, ldb))
            arguments["c"].append(column_major(c if beta else c * np.nan, ldc))
    return arguments, expected


def converted(arguments, convert, names="abc"):
    return arguments | {name: list(map(convert, arguments[name])) for name in names}


def on(device, arguments):
    return converted(arguments, lambda array: ms.Tensor(array, device=device))


def assert_computes(arguments, expected):
    assert blas.gemm_grouped_batched(**arguments) is None
    for found, wanted in zip(arguments["c"], expected, strict=True):
        assert_array_equal(found.asnumpy() if isinstance(found, ms.Tensor) else found, wanted)


def test_the_two_group_example(device):
    arguments, expected = problem([group(4, 4, 4, size=3), group(8, 8, 4, "TN", beta=1, size=2)])
    a, b, c = (on(device, arguments)[name] for name in "abc")
    blas.gemm_grouped_batched(
        ["N", "T"], ["N", "N"], [4, 8], [4, 8], [4, 4], [1.0, 1.0],
        a, [4, 4], b, [4, 4], [0.0, 1.0], c, [4, 8], [3, 2],
    )  # fmt: skip
    assert [buffer.tolist() for buffer in c] == [buffer.tolist() for buffer in expected]


extents = st.sampled_from([5, 1, 2, 3, 4, 8, 9, 13, 17, 25, 37, 0])
transposes = st.sampled_from(["NN", "NT", "TN", "TT"])
scales = st.sampled_from([1, 0, -2, 0.5])
groups = st.builds(
    group,
    extents,
    extents,
    extents,
    transposes,
    scales,
    scales,
    st.integers(0, 2),
    st.integers(0, 3),
)


@given(st.lists(groups, max_size=3), st.sampled_from(["float32", "float64"]))
def test_any_groups(device, groups, dtype):
    arguments, expected = problem(groups, dtype)
    assert_computes(on(device, arguments), expected)


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("pair", ["NN", "NT", "TN", "TT"])
def test_every_small_height_and_large_products(dtype, pair, device):
    small = [group(m, 1 + m % 9, 1 + m % 7, pair, 2, m % 2, padding=m % 3) for m in range(1, 70)]
    large = [(301, 259, 530), (1100, 3, 70), (2, 1030, 1100), (41, 41, 2100)]
    large = [group(*sizes, pair, -1, 0.5, padding=5) for sizes in large]
    arguments, expected = problem(small + large, dtype)
    assert_computes(on(device, arguments), expected)


def test_large_products_go_to_cupy(gpu, monkeypatch):
    monkeypatch.setattr("msparse.kernels_cuda.gemm._LARGE", 100)
    large = [group(5, 6, 7, pair, 2, beta, padding=1) for pair in ("NT", "TN") for beta in (0, 3)]
    arguments, expected = problem([group(2, 2, 2), *large])
    assert_computes(on(gpu, arguments), expected)


def test_all_groups_share_one_launch(simulator, device):
    arguments, _ = problem([group(3, 40, 2, "TN", size=2), group(5, 1, 9)])
    blas.gemm_grouped_batched(**on(device, arguments))
    assert (len(simulator.launches), simulator.transferred) == (1, 0)


def test_each_tile_finds_its_product(device):
    sizes = [(33, 70, 2), (1, 1, 9), (65, 32, 0), (32, 33, 17), (5, 64, 9)]
    arguments, expected = problem([group(*each, "TN", 2, 3, padding=1) for each in sizes])
    assert_computes(on(device, arguments), expected)


def test_a_plan_runs_on_any_stream(gpu):
    from cupy.cuda import Device, Stream

    arguments, _ = problem([group(1, 1, 2, beta=1)])
    c = ms.zeros(1, device=gpu)
    plan = blas.GroupedGemm(**arguments | {"a": [[1, 2]], "b": [[3, 4]], "c": [c]})
    with Device(c.device.index):
        for stream in Stream(), Stream(), Stream.null:
            with stream:
                plan.run()
            stream.synchronize()
    assert c.tolist() == [3 * 11]


def test_bits_do_not_depend_on_threads():
    arguments, _ = problem([group(300, 280, 600, "TN")])
    arguments = converted(arguments, lambda array: array / 7, "ab")
    threads, results = ms.get_num_threads(), []
    for count in (1, threads):
        ms.set_num_threads(count)
        blas.gemm_grouped_batched(**arguments)
        results.append(arguments["c"][0].tobytes())
    assert results[0] == results[1]


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
@pytest.mark.parametrize("at_end", [True, False])
def test_nothing_outside_a_buffer_is_read(at_end):
    def guarded(array):
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
        for guard in (0, mmap.PAGESIZE + size):
            address = ctypes.c_void_p(pages.ctypes.data + guard)
            assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
        start = mmap.PAGESIZE + at_end * (size - array.nbytes)
        inside = pages[start : start + array.nbytes].view(array.dtype)
        inside[...] = array
        return inside

    sizes = [(m, 1 + m % 6, 1 + m % 5) for m in range(1, 28)] + [(101, 103, 105)]
    arguments, expected = problem([group(*each, p, beta=1) for each in sizes for p in ("NT", "TN")])
    assert_computes(converted(arguments, guarded), expected)


def test_a_plan_keeps_its_buffers_and_sees_their_new_contents(device):
    arguments, _ = problem([group(1, 1, 2, beta=1)])
    a, c = ms.tensor([1.0, 0, 2], device=device), ms.zeros(1, device=device)
    plan = blas.GroupedGemm(**arguments | {"a": [a[::2]], "b": [[3, 4]], "c": [c]})
    gc.collect()
    plan.run()
    a[0] = 10
    plan.run()
    assert c.tolist() == [11 + 38]
    with pytest.raises(TypeError, match="addresses"):
        copy.deepcopy(plan)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    arguments, expected = problem([group(3, 4, 5, "NT", 2, 3, size=2, padding=1)])
    names = "abc" if layout in [*WRITABLE_LAYOUTS, "big-endian"] else "ab"
    assert_computes(converted(arguments, LAYOUTS[layout], names), expected)


def test_blocks_of_one_matrix_may_interleave(device):
    whole = ms.zeros(8, device=device)  # 4 by 2, of which each product fills two rows
    arguments, _ = problem([group(2, 2, 1, size=2)])
    inputs = {"a": [[1, 2], [3, 4]], "b": [[1, 10]] * 2, "ldc": [4]}
    blas.gemm_grouped_batched(**arguments | inputs | {"c": [whole, whole[2:]]})
    assert whole.tolist() == [1, 2, 3, 4, 10, 20, 30, 40]
    with pytest.raises(ValueError, match=r"group 0: c\[.\] overlaps group 0 c\[.\]"):
        blas.gemm_grouped_batched(**arguments | inputs | {"c": [whole, whole[1:]]})


@pytest.mark.parametrize(
    ("name", "replace", "error", "message"),
    [
        ("transa", lambda old, _: "C", ValueError, "group 1: transa"),
        ("transb", lambda old, _: 0, TypeError, "group 1: transb"),
        ("m", lambda old, _: -1, ValueError, "group 1: m is -1"),
        ("n", lambda old, _: 2.0, TypeError, "group 1: n"),
        ("k", lambda old, _: 2**70, ValueError, "group 1: k"),
        ("group_size", lambda old, _: -1, ValueError, "group 1: group_size"),
        ("group_size", lambda old, _: 2**62, ValueError, "a has 2 buffers"),
        ("alpha", lambda old, _: 1j, TypeError, "group 1: alpha"),
        ("beta", lambda old, _: None, TypeError, "group 1: beta"),
        ("lda", lambda old, _: 4, ValueError, "group 1: lda is 4, but must be at least 5"),
        ("ldb", lambda old, _: 0, ValueError, "group 1: ldb"),
        ("ldc", lambda old, _: 2**62, ValueError, r"group 1: c\[1\] has 12 elements"),
        ("a", lambda old, _: old[1:], ValueError, r"group 1: a\[1\] has 14 elements.* 15"),
        ("a", lambda old, _: old.reshape(3, 5), ValueError, r"a\[1\] must be flat"),
        ("b", lambda old, _: old.astype("float64"), TypeError, r"group 1: b\[1\] is float64"),
        ("b", lambda old, _: None, TypeError, r"group 1: b\[1\]"),
        ("c", lambda old, _: old.tolist(), TypeError, r"group 1: c\[1\] is updated in place"),
        ("c", lambda old, given: given["a"][1], ValueError, r"c\[1\] overlaps group 1 a\[1\]"),
        ("c", lambda old, given: given["c"][0], ValueError, "overlaps"),
        ("c", lambda old, _: old.requires_grad_(), RuntimeError, "requires grad"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(name, replace, error, message, device):
    arguments, _ = problem([group(4, 4, 2, beta=2), group(3, 4, 5, "TN", beta=2)])
    given = on(device, arguments)
    given[name] = [given[name][0], replace(given[name][1], given)]
    with pytest.raises(error, match=message):
        blas.gemm_grouped_batched(**given)
    assert_array_equal(given["c"][0].asnumpy(), arguments["c"][0])


@pytest.mark.parametrize("name", [*PER_GROUP[:-1], *"abc"])
def test_lists_of_the_wrong_length(name):
    arguments, _ = problem([group(2, 2, 2)])
    with pytest.raises(ValueError, match=f"{name} has 2"):
        blas.gemm_grouped_batched(**arguments | {name: arguments[name] * 2})


def test_unfit_outputs():
    arguments, _ = problem([group(2, 2, 2)])
    with pytest.raises(ValueError, match=r"c\[0\] is read-only"):
        blas.gemm_grouped_batched(**converted(arguments, LAYOUTS["read-only"], "c"))
    with pytest.raises(TypeError, match="float32 or float64, not float16"):
        blas.gemm_grouped_batched(**converted(arguments, np.float16))
    repeated = np.lib.stride_tricks.as_strided(np.zeros(1, "float32"), (4,), (0,))
    with pytest.raises(ValueError, match="broadcast"):
        blas.gemm_grouped_batched(**arguments | {"c": [repeated]})


def test_mixed_devices(gpu):
    arguments, _ = problem([group(2, 2, 2)])
    with pytest.raises(ValueError, match=r"group 0: b\[0\] is on cpu"):
        blas.gemm_grouped_batched(**on(gpu, arguments) | {"b": arguments["b"]})


def test_backward_notices_a_run(device):
    arguments = on(device, problem([group(1, 1, 1, beta=1)])[0])
    plan = blas.GroupedGemm(**arguments)
    loss = ms.ones(1, device=device, requires_grad=True) * arguments["c"][0]
    plan.run()
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_copied_outputs_leave_each_others_rows_alone():
    whole = np.zeros(8, ">f8")
    arguments, _ = problem([group(2, 2, 1, size=2)])
    inputs = {"a": [[1, 2], [3, 4]], "b": [[1, 10]] * 2, "ldc": [4]}
    blas.gemm_grouped_batched(**arguments | inputs | {"c": [whole, whole[2:]]})
    assert whole.tolist() == [1, 2, 3, 4, 10, 20, 30, 40]


def test_an_output_that_would_be_a_copy_is_refused():
    arguments, _ = problem([group(2, 2, 1)], "float64")
    with pytest.raises(TypeError, match="updated in place"):
        blas.gemm_grouped_batched(**converted(arguments, collections.deque, "c"))
