"""Naming devices, and keeping data on the one that holds it."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLE, assert_dense, dense, sparse

import msparse as ms


@pytest.fixture
def default_device(device):
    yield ms.set_device(device)
    ms.set_device("cpu")


def run(script, **variables):
    options = {"cwd": Path(ms.__file__).parent.parent, "env": os.environ | variables}
    return subprocess.check_output([sys.executable, "-c", script], text=True, **options).strip()


def test_device_names():
    assert ms.device("gpu:1") == ms.device("cuda", 1) == "cuda:1" != ms.device("cuda")
    assert (ms.device("cuda:1").type, ms.device("cuda:1").index) == ("cuda", 1)
    assert pickle.loads(pickle.dumps(ms.device("cuda:1"))) == "cuda:1"
    for name in ("tpu", "cuda:-1", "cuda:", "CUDA"):
        with pytest.raises(ValueError, match="unknown device"):
            ms.ones(1).to(name)


def test_work_on_the_cpu_loads_nothing_of_cuda():
    script = """
import sys, msparse as ms
ms.ones(2, 2).to_csr().mv([1, 2])
ms.synchronize()
print([name for name in ("cupy", "numba.cuda", "msparse.kernels_cuda") if name in sys.modules])
"""
    assert run(script) == "[]"


@pytest.mark.parametrize("hide_cupy", ["sys.modules['cupy'] = None", ""])
def test_a_missing_gpu_says_what_to_install(hide_cupy):
    script = f"""
import sys, msparse as ms
{hide_cupy}
assert not ms.cuda_is_available()
for attempt in (lambda: ms.ones(1).to("cuda"), lambda: ms.set_device("gpu")):
    try:
        attempt()
    except RuntimeError as error:
        print("Install" in str(error) and "cuda13" in str(error), ms.ones(1).device)
"""
    assert run(script, CUDA_VISIBLE_DEVICES="", NUMBA_ENABLE_CUDASIM="0") == "True cpu\nTrue cpu"


def test_paddle_examples_on_the_default_device(default_device):
    assert ms.device.set_device(default_device) == default_device
    csr = ms.sparse.sparse_csr_tensor([0, 1, 2, 3], [1, 2, 0], [1.0, 2.0, 3.0], [3, 3])
    coo = ms.sparse.sparse_coo_tensor(np.array([[0, 1, 2], [1, 2, 0]]), [1.0, 2.0, 3.0])
    for matrix in (csr, coo):
        product = ms.sparse.matmul(matrix, ms.ones([3, 2]))
        assert product.device == matrix.device == default_device
        assert_dense(product, [[1, 1], [2, 2], [3, 3]], "float32")
    assert ms.from_numpy(np.ones(1)).device == "cpu"
    assert pickle.loads(pickle.dumps(ms.ones(1, device="cpu"))).device == "cpu"


def test_mixed_devices_raise(format, gpu):
    here, there = sparse(SAMPLE, format, gpu), sparse(SAMPLE, format, "cpu")
    attempts = [
        lambda: here.mv(np.ones(4)),
        lambda: here.mm(ms.ones(4, 2)),
        lambda: there.mv(ms.ones(4, device=gpu)),
        lambda: here.mv([1, 1, 1, 1], out=np.ones(3)),
        lambda: np.ones(3) @ here,
        lambda: here @ there.T,
        lambda: here.with_values(there.values),
        lambda: type(here)(*there.to_tuple()[:-2], here.values, here.shape),
        lambda: np.asarray(here.values),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match="cuda"):
            attempt()


def test_a_gpu_that_is_not_there(gpu):
    with pytest.raises(RuntimeError, match="no cuda:99"):
        ms.ones(1).to("cuda:99")


def test_moving_is_a_copy_and_staying_is_not(format, gpu):
    original = sparse(SAMPLE, format, "cpu")
    moved = original.to(gpu)
    original.values[...] = 0
    ms.synchronize(gpu)
    assert moved.to(moved.device) is moved
    assert moved.indices.device == moved.device == ms.ones(1).to(moved).device
    assert_dense(moved.to("cpu").to_dense(), SAMPLE)


def test_cupy_arrays_serve_as_operands(gpu):
    import cupy

    matrix = sparse(SAMPLE, "csr", gpu)
    with cupy.cuda.Device(matrix.device.index):
        vector = cupy.ones(4)
        shared = ms.as_tensor(vector)
        vector *= 2
    assert_dense(shared, [2.0] * 4)
    assert_dense(matrix.mv(vector), 2 * SAMPLE.sum(1))


def test_products_run_on_the_current_stream(gpu):
    import cupy

    matrix, vector = sparse(SAMPLE, "csr", gpu), dense(np.ones(4), gpu)
    ms.synchronize(gpu)
    with cupy.cuda.Device(matrix.device.index), cupy.cuda.Stream():
        assert_dense(matrix.mv(vector), SAMPLE.sum(1))


def test_launches_go_to_the_current_stream_and_the_operands_gpu(simulator, gpu):
    import cupy

    matrix = sparse(SAMPLE, "csr", gpu)
    with cupy.cuda.Device(matrix.device.index), cupy.cuda.Stream() as stream:
        matrix @ (matrix.T @ matrix)
    places = {(launch.device, launch.stream) for launch in simulator.launches}
    assert places == {(matrix.device.index, stream.ptr)}


def test_operations_read_only_a_few_numbers_on_the_host(format, simulator, gpu):
    matrix = sparse(np.random.default_rng(0).integers(0, 2, (20, 20)), format, gpu, "float32")
    factor = ms.ones(20, 20, device=gpu)
    operations = [
        lambda: (matrix.mv(factor[0]), matrix.mm(factor), factor @ matrix),
        lambda: matrix @ matrix,
        lambda: (matrix.T, matrix.sum(0), matrix.sum(1), matrix.abs(), matrix.astype("int8")),
        lambda: (matrix.to_csr(), matrix.to_coo(), matrix.to_dense(), matrix.coalesce()),
    ]
    for operation in operations:
        simulator.reset()
        operation()
        assert simulator.transferred < 200  # bytes
