"""The disk cache's failures and its pruning, and what a profile shows of a kernel."""

import cProfile
import os
import pstats

import numpy as np
import pytest

import msparse as ms
from msparse.kernels_cpu.compiler import disk_cache
from msparse.kernels_cpu.compiler.jit import ParallelKernel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache.store, "folders", [tmp_path / "kernels-new"])
    return tmp_path / "kernels-new"


def numbered():
    def number(worker, start, stop, out):
        for item in range(start, stop):
            out[item] = item

    out = np.zeros(3)
    ParallelKernel(number)(3, None, 0, out)
    return out.tolist()


@pytest.mark.parametrize("method", ["_reduce", "_rebuild"])
def test_any_failure_is_a_miss(method, folder, monkeypatch):
    monkeypatch.delattr(disk_cache.CompileResult, method)
    assert numbered() == numbered() == [0, 1, 2]


def test_only_versions_that_another_installation_has_used_lately_stay(folder):
    for name in ("recent", "stale"):
        folder.with_name(f"kernels-{name}").mkdir()
        (folder.with_name(f"kernels-{name}") / "other.user").touch()
    os.utime(folder.with_name("kernels-stale") / "other.user", (0, 0))
    for name in ("flat.nbc", "module.pyc"):
        folder.with_name(name).touch()
    numbered()
    assert {path.name for path in folder.parent.iterdir()} == {
        "kernels-new",
        "kernels-recent",
        "module.pyc",
    }


def test_a_profile_names_the_kernel():
    A, x = ms.sparse.eye(3), ms.ones(3)
    A @ x
    with cProfile.Profile() as profile:
        A @ x
    assert "_mv_csr" in {name for _, _, name in pstats.Stats(profile).stats}
