"""The disk cache's failures, permissions and pruning, and what a profile shows of a kernel."""

import cProfile
import os
import pstats
import time

import numba
import numpy as np
import pytest

import msparse as ms
from msparse._base import kernel_store
from msparse._base.kernel_store import digest
from msparse.kernels_cpu.compiler import disk_cache
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.matrices import CSR


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache.store, "folders", [tmp_path / "kernels-new"])
    return tmp_path / "kernels-new"


def numbered():
    def number(items, out):
        for item in items:
            out[item] = item

    out = np.zeros(3)
    ParallelKernel(number)(3, None, 0, out)
    return out.tolist()


@pytest.mark.parametrize("method", ["_reduce", "_rebuild"])
def test_any_failure_is_a_miss(method, folder, monkeypatch):
    monkeypatch.delattr(disk_cache.CompileResult, method)
    assert numbered() == numbered() == [0, 1, 2]


def test_only_our_versions_that_nobody_has_used_lately_are_pruned(folder):
    def make(name, file, age=0):
        folder.with_name(name).mkdir()
        (folder.with_name(name) / file).touch()
        os.utime(folder.with_name(name) / file, (time.time() - age,) * 2)
        return name

    mark, year = f"{digest('another installation')}.user", 365 * 24 * 3600
    make(f"kernels-{digest('stale')}", mark, year)
    kept = {
        make(f"kernels-{digest('recent')}", mark),
        make(f"kernels-{digest('of another program')}", "notes.txt", year),
        make("kernels-of-mine", mark, year),
    }
    folder.with_name("numbas_own.nbc").touch()
    numbered()
    assert {it.name for it in folder.parent.iterdir()} == {*kept, folder.name, "numbas_own.nbc"}


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A cache under NUMBA_CACHE_DIR, for an installation that only its owner can edit."""
    if os.name != "posix":
        pytest.skip("needs POSIX permissions")
    (tmp_path / "source.py").touch(0o644)
    monkeypatch.setattr(kernel_store, "__file__", tmp_path / "source.py")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "new" / "cache"))
    return kernel_store.KernelStore("msparse.kernels_cpu", "")


def test_no_umask_lets_others_write_to_the_cache(store, tmp_path):
    before = os.umask(0)
    try:
        store.write("kernel", b"code")
    finally:
        os.umask(before)
    assert store.read("kernel") == b"code"
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o644, 0o755}


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_a_file_that_others_can_change_is_not_loaded(store, mode):
    store.write("kernel", b"code")
    (store.folders[0] / "kernel").chmod(mode)
    assert store.read("kernel") is None
    store.write("kernel", b"code")
    assert store.read("kernel") == b"code"


def test_another_users_file_is_not_loaded(store):
    if os.geteuid():
        pytest.skip("only the superuser can give a file away")
    store.write("kernel", b"code")
    os.chown(store.folders[0] / "kernel", 12345, -1)
    assert store.read("kernel") is None


def test_a_renamed_file_is_not_loaded(store):
    store.write("kernel", b"code")
    (store.folders[0] / "kernel").rename(store.folders[0] / "other")
    assert store.read("other") is None


def test_a_user_who_is_shut_out_of_a_shared_folder_gets_one_beside_it(store):
    store.folders[0].parents[1].mkdir(parents=True)
    store.folders[0].parent.touch()  # a file in its place stops even the superuser
    store.write("kernel", b"code")
    assert store.read("kernel") == b"code"


def test_a_profile_names_the_kernel():
    A, x = ms.sparse.eye(3), ms.ones(3)
    A @ x
    with cProfile.Profile() as profile:
        A @ x
    assert "_mv_csr" in {name for _, _, name in pstats.Stats(profile).stats}


def test_one_kernel_serves_a_named_tuple_and_a_plain_one():
    def add_ends(rows, matrix: CSR, out):
        for row in rows:
            out[row] += matrix.values[matrix.indptr[row + 1] - 1]

    kernel, out = ParallelKernel(add_ends), np.zeros(2)
    matrix = CSR(np.array([0, 1, 3]), np.arange(3), np.array([5.0, 6, 7]))
    for argument in tuple(matrix), matrix:
        kernel(2, None, 0, argument, out)
    assert out.tolist() == [10, 14]
    assert len(kernel.compiled.overloads) == 1
