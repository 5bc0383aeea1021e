"""Threads, forks and the disk cache. Most tests need a process of their own."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numba
import pytest

import msparse as ms
from msparse.kernels_cpu.compiler import threads

PACKAGE = Path(ms.__file__).parent
DEFINE_CHECK = """
import numpy as np

def doubling_shift(size):
    import msparse as ms
    columns = np.roll(np.arange(size), -1)
    return ms.CSRTensor(np.arange(size + 1), columns, np.full(size, 2.0), (size, size))

def check(size=30_000):
    x = np.arange(size, dtype=float)
    assert (doubling_shift(size).mv(x).asnumpy() == 2 * np.roll(x, -1)).all()
"""
FORK_AND_CHECK = """
    child = os.fork()
    if child == 0:
        check()
        import msparse as ms
        ms.set_num_threads(4)
        check()
        os._exit(ms.get_num_threads() - 1)
    assert os.waitpid(child, 0)[1] == 0
"""
DEFINE_IN_CHILD = """
    import os, signal

    def in_child(*steps):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            for step in steps:
                step()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""
DEFINE_OWN_LOOP = """
    import numba

    @numba.njit(parallel=True, nogil=True)
    def add_up(count):
        total = 0
        for number in numba.prange(count):
            total += number
        return total

    def check_own_loop():
        assert add_up(1000) == 499500
"""
# The cache treats all kernels alike. This one compiles quickly, and uses an intrinsic.
COUNT_COMPILATIONS = """
    from msparse.kernels_cpu import masks
    masks._list_bits(2, None, 0, np.array([8, 512]), np.arange(3), positions := np.zeros(2, int))
    assert positions.tolist() == [3, 73]
    print(len(masks._list_bits.compiled._cache_misses))
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
needs_pytorch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def start(script, folder=PACKAGE.parent, **variables):
    environment = os.environ | {"NUMBA_NUM_THREADS": "4"} | variables
    return subprocess.Popen(
        [sys.executable, "-c", DEFINE_CHECK + textwrap.dedent(script)],
        cwd=folder,
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    with process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    if "No threading layer could be loaded" in errors:
        pytest.skip("this threading layer is not installed")
    assert process.returncode == 0, errors
    return output.strip()


def run(script, **options):
    return finish(start(script, **options))


@pytest.fixture(params=["omp", "workqueue", "tbb"])
def layer(request):
    # pip puts TBB in the environment's own lib folder, where the loader does not look.
    folders = [str(Path(sys.prefix, "lib")), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return {"NUMBA_THREADING_LAYER": request.param, "LD_LIBRARY_PATH": os.pathsep.join(folders)}


def test_four_python_threads_multiply_at_once(layer):
    script = """
    import numba, scipy.sparse as sp
    from concurrent.futures import ThreadPoolExecutor
    import msparse as ms
    from msparse.kernels_cpu.compiler import driver

    def check_one_tensor(executor, size):  # whose plans the threads race to build
        matrix = sp.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()
        tensor, vectors = ms.from_scipy(matrix), np.arange(12.0 * size).reshape(12, size)
        products = list(executor.map(lambda x: (tensor @ x, x @ tensor), vectors))
        for x, found in zip(vectors, products):
            np.testing.assert_array_equal(found, (matrix @ x, x @ matrix))

    check()
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(check, [30_000] * 200))
        for size in range(30_000, 30_005):
            check_one_tensor(executor, size)
    numba.get_num_threads()  # which fails if the layer is not installed
    print(driver._team() != driver._volunteers())
    """
    assert run(script, **layer) == str(layer["NUMBA_THREADING_LAYER"] == "omp")


@needs_fork
def test_the_users_parallel_loops_run_beside_products_and_in_forked_children(layer):
    script = """
    import threading
    check()
    in_child(check, check_own_loop)
    check_own_loop()
    thread = threading.Thread(target=lambda: [check_own_loop() for _ in range(2000)])
    thread.start()
    while thread.is_alive():
        check()
    in_child(check, check_own_loop, lambda: in_child(check_own_loop))
    check()
    print("ok")
    """
    assert run(DEFINE_OWN_LOOP + DEFINE_IN_CHILD + script, **layer).endswith("ok")


@needs_fork
def test_forks_beside_other_threads_print_nothing(layer):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    os.dup2(1, 2)
    with ThreadPoolExecutor(1) as executor:
        check()
        executor.submit(check).result()
        in_child(check)
        executor.submit(in_child, check).result()
    """
    assert run(DEFINE_IN_CHILD + script, PYTHONWARNINGS="ignore::DeprecationWarning", **layer) == ""


@needs_fork
@needs_pytorch
@pytest.mark.parametrize("imports", ["import torch; check()", "check(); import torch"])
def test_pytorch_keeps_its_threads_and_works_in_a_forked_child(imports):
    script = f"""
    {imports}

    def check_pytorch():
        assert torch.ones(1000, 1000).add(1).sum() == 2e6
        assert torch.get_num_threads() <= 2

    in_child(check_pytorch)
    check_pytorch()
    in_child(check_pytorch)
    print("ok")
    """
    assert run(DEFINE_IN_CHILD + script, OMP_NUM_THREADS=2) == "ok"


def test_the_user_can_still_configure_numba_and_multiprocessing():
    script = """
    import multiprocessing, os, numba
    check()
    multiprocessing.set_start_method("spawn")
    os.environ.update(NUMBA_NUM_THREADS="3", NUMBA_THREADING_LAYER="workqueue")
    """
    report = "    check_own_loop(); check(); print(numba.threading_layer())"
    assert run(script + DEFINE_OWN_LOOP + report) == "workqueue"


def test_lowering_numbas_threads_after_the_import(layer):
    script = """
    import os, numba, msparse
    os.environ["NUMBA_NUM_THREADS"] = "1"
    for _ in range(20):
        check()
    print(msparse.get_num_threads())
    """
    assert run(script, **layer) == "4"


def test_kernels_compile_though_the_users_jit_is_disabled(tmp_path):
    script = """
    import numba
    check()
    print(numba.njit(check) is check)
    """
    assert run(script, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path) == "True"


@needs_fork
def test_fork_while_another_thread_types_its_first_array():
    script = """
    import sys, threading, time, msparse
    is_importing = threading.Event()

    class SlowFinder:
        def find_spec(self, name, *_):
            if name == "numpy.ma.core":
                is_importing.set()
                time.sleep(0.2)

    sys.meta_path.insert(0, SlowFinder())
    thread = threading.Thread(target=check, args=[30])
    thread.start()
    while thread.is_alive() and not is_importing.is_set():
        time.sleep(0.01)
    in_child(check)
    print("ok")
    """
    assert run(DEFINE_IN_CHILD + script) == "ok"


@needs_fork
def test_fork_while_another_thread_compiles(tmp_path):
    script = """
    import os, threading, msparse
    from numba.core.compiler_lock import global_compiler_lock as lock
    thread = threading.Thread(target=check, args=[30])
    thread.start()
    while thread.is_alive() and lock._lock.acquire(blocking=False):
        lock._lock.release()
    """
    assert run(f"{script}{FORK_AND_CHECK}    print('ok')", NUMBA_CACHE_DIR=tmp_path) == "ok"


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP is at risk")
def test_child_that_imports_msparse_after_its_parent_used_numba_threads():
    script = """
    import os, numba
    numba.njit(parallel=True)(lambda x: x + 1)(np.ones(100))
    """
    assert run(f"{script}{FORK_AND_CHECK}    print('ok')") == "ok"


@pytest.mark.parametrize(("requested", "expected"), [("1", 1), ("1,2", 1), ("", 4), ("0", 4)])
def test_omp_num_threads_sets_the_default(requested, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", requested)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 4)
    monkeypatch.setattr(threads, "cgroup_limits", lambda *files: [])
    assert threads.Pool().count == expected


@needs_pytorch
@pytest.mark.parametrize(("numba_threads", "expected"), [(None, "1 1"), (4, "4 1")])
def test_pytorch_keeps_its_thread_count(numba_threads, expected):
    script = """
    import torch
    torch.ones(500, 500).sum()
    import msparse as ms
    check()
    print(ms.get_num_threads(), torch.get_num_threads())
    """
    assert run(script, OMP_NUM_THREADS=1, NUMBA_NUM_THREADS=numba_threads) == expected


def test_setting_threads_leaves_numba_alone():
    script = """
    import msparse as ms, numba
    ms.set_num_threads(3)
    check()
    print(ms.get_num_threads(), numba.get_num_threads())
    ms.set_num_threads(1000)
    print(ms.get_num_threads())
    """
    assert run(script).split() == ["3", "4", "4"]


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_bad_thread_counts_change_nothing(count, error):
    before = ms.get_num_threads()
    with pytest.raises(error, match="number of threads"):
        ms.set_num_threads(count)
    assert ms.get_num_threads() == before


def test_cold_processes_share_a_cache_that_survives_damage(tmp_path):
    for process in [start(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) for _ in range(4)]:
        finish(process)
    assert run(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) == "0"
    (cached,) = tmp_path.glob("msparse/*/masks*")
    for damaged in (b"", cached.read_bytes()[:-1] + b"?"):
        cached.write_bytes(damaged)
        assert run(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) == "1"
    assert run(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) == "0"


@pytest.fixture
def installation(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "msparse", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_nowhere_to_write(installation):
    # A file in the place of each folder stops even the superuser.
    blocker = installation / "msparse" / "kernels_cpu" / "__pycache__"
    blocker.touch()
    homeless = {"HOME": blocker, "XDG_CACHE_HOME": blocker, "NUMBA_CACHE_DIR": None}
    assert run(COUNT_COMPILATIONS, folder=installation, **homeless) == "1"


def test_an_edit_outdates_the_kernels_even_if_a_process_outlives_it(installation):
    def compilations(prelude=""):
        return run(prelude + COUNT_COMPILATIONS, folder=installation, NUMBA_CACHE_DIR=None)

    edit = """
    with open("msparse/kernels_cpu/compiler/intrinsics.py", "a") as source:
        source.write("# edited")
    """
    # The first process saves a kernel from the source that it imported, which the edit outdates.
    assert compilations("\n    import msparse" + edit) == "1"
    assert (compilations(), compilations()) == ("1", "0")
    assert compilations(edit) == "1"
    assert len(list(installation.glob("msparse/kernels_cpu/__pycache__/kernels-*"))) == 1


def test_importing_counts_the_threads_but_starts_none_and_compiles_nothing(tmp_path):
    script = """
    import msparse, numba
    print(msparse.get_num_threads(), numba.np.ufunc.parallel._is_initialized)
    """
    variables = {"NUMBA_CACHE_DIR": tmp_path, "OMP_NUM_THREADS": 1, "NUMBA_NUM_THREADS": None}
    assert run(script, **variables) == "1 False"
    assert not list(tmp_path.iterdir())


def test_the_cache_works_from_a_zip(installation):
    archive = shutil.make_archive(installation / "zipped", "zip", installation, "msparse")
    shutil.rmtree(installation / "msparse")
    places = {"PYTHONPATH": archive, "XDG_CACHE_HOME": installation, "HOME": installation}
    script = COUNT_COMPILATIONS + "    import msparse; assert 'zipped.zip' in msparse.__file__"
    for expected in "10":
        assert run(script, folder=installation, NUMBA_CACHE_DIR=None, **places) == expected
