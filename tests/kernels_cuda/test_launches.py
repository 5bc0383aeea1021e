"""What a call costs a GPU's host: compiling, launching and waiting."""

import sys
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_dense, dense, whole_numbers

import msparse as ms

MATRIX = sp.random_array((50, 50), density=0.2, format="csr", dtype=np.float32, rng=0).ceil()


@pytest.fixture
def matrix(gpu):
    return ms.from_scipy(MATRIX).to(gpu)


def test_a_repeated_mv_is_one_launch_and_no_wait(matrix, simulator, monkeypatch):
    vector = ms.ones(50, device=matrix.device)
    matrix @ vector
    simulator.reset()
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")  # it is not safe among threads
        matrix @ vector
    assert (len(simulator.launches), simulator.cupy_launches, simulator.waits) == (1, [], 0)


def test_segment_mm_uploads_no_more_for_more_rows(simulator, gpu, monkeypatch):
    cupy, sizes = sys.modules["cupy"], []
    upload, weights = cupy.asarray, ms.ones(2, 1, 1, device=gpu)
    operands = [ms.ones(rows, 1, device=gpu) for rows in (2, 300)]
    monkeypatch.setattr(cupy, "asarray", lambda table: sizes.append(table.size) or upload(table))
    simulator.reset()
    for x in operands:
        ms.segment_mm(x, [0, 1, len(x)], weights)
    assert sizes == [sizes[0]] * 2
    assert (len(simulator.launches), simulator.cupy_launches, simulator.waits) == (2, [], 0)


def test_a_sparse_product_waits_twice(matrix, simulator):
    assert matrix.is_coalesced()
    simulator.reset()
    matrix @ matrix
    assert simulator.waits == 2


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_kernel_is_compiled_again_only_if_its_file_is_damaged(
    is_damaged, matrix, empty_kernel_cache, monkeypatch
):
    def multiply_as_a_new_process():
        sys.modules["msparse.kernels_cuda.vector_product"]._vector_kernel.cache_clear()
        assert_dense(matrix @ ms.ones(50, device=matrix.device), MATRIX.sum(1))

    multiply_as_a_new_process()
    (path,) = empty_kernel_cache.glob("msparse_mv_*.cubin")
    if is_damaged:
        path.write_bytes(path.read_bytes()[:-9])
    cubins, compiled = sys.modules["msparse.kernels_cuda.compiler.cubins"], []
    assemble = cubins.assemble
    monkeypatch.setattr(cubins, "assemble", lambda *given: compiled.append(1) or assemble(*given))
    multiply_as_a_new_process()
    assert len(compiled) == is_damaged


def test_a_kernel_refuses_what_is_no_bare_device_memory(gpu):
    from msparse.kernels_cuda.convert import segment_of_each

    offsets = ms.arange(8, device=gpu)._array
    with offsets.device:
        with pytest.raises(ValueError, match="not contiguous"):
            segment_of_each(offsets[::2], 3)
        with pytest.raises(TypeError, match="takes device arrays"):
            segment_of_each(np.arange(8), 3)


@pytest.mark.parametrize(
    ("shape", "axes", "blocks"),
    [((1 << 17, 64), 0, 132), ((300, 300, 64), (0, 1), 132), ((1 << 22, 1), 0, 32)],
)
def test_a_long_sum_with_few_results_takes_many_blocks(shape, axes, blocks, simulator, gpu):
    tall = ms.ones(*shape, device=gpu)
    simulator.reset()
    assert_dense(tall.sum(axes), np.ones(shape, "float32").sum(axes))
    assert simulator.cupy_launches[0].blocks >= blocks


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1029, 3), 0),
        ((3, 1024), 1),
        ((2, 777, 3), 1),
        ((5, 2, 600), (0, 2)),
        ((30, 2, 40), (0, 2)),
        ((1029, 1), 0),
        ((900, 0), 0),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_long_sums_of_any_layout(shape, axes, dtype, device):
    values = whole_numbers(np.random.default_rng(0), shape, dtype)
    assert_dense(dense(values, device).sum(axes), values.sum(axes))
    reversed_axes = tuple(range(len(shape)))[::-1]
    permuted = dense(values.T, device).permute(reversed_axes)
    assert_dense(permuted.sum(axes), values.sum(axes))
    assert_dense(permuted[::2].sum(), values[::2].sum())
