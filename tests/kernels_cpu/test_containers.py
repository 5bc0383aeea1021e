"""A container's limits, read from control groups that are made up in a temporary folder."""

import numba
import pytest

from msparse._base import memory
from msparse.kernels_cpu.compiler import threads

V1 = "3:memory:/pod/box\n2:cpu,cpuacct:/pod/box\n1:cpuset:/other\n0::/\n"
V2 = "0::/pod/box\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Makes the groups, on a machine of 64 cores."""
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_MOUNTS", tmp_path)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 64)
    for name in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)

    def make(membership, files):
        for path, text in (files | ({"membership": membership} if membership else {})).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)

    return make


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "50000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 64),
        (None, {"cpu.max": "400000 100000\n"}, 4),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "120000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("nonsense", {"cpu.max": ""}, 64),
        (V2, {"pod/box/cpu.max": "max 1000", "pod/cpu.max": "3000 1000"}, 3),
        (V2, {"pod/box/cpu.max": "8000 1000", "pod/cpu.max": "3000 1000"}, 3),
        (V2, {"pod/box/cpu.max": "2000 1000", "pod/other/cpu.max": "1000 1000"}, 2),
        (V1, v1_quota("cpu/pod/box", -1), 64),
        (V1, v1_quota("cpu/pod/box", -1) | v1_quota("cpu/pod", 250_000), 5),
        (V1, v1_quota("cpu", 100_000) | v1_quota("cpu/other", 1000), 2),  # mounted as the root
    ],
)
def test_a_quota_sets_the_default_number_of_threads(membership, files, expected, container):
    container(membership, files)
    assert threads.Pool().count == expected


@pytest.mark.parametrize(("name", "expected"), [("NUMBA_NUM_THREADS", 64), ("OMP_NUM_THREADS", 8)])
def test_a_variable_overrides_the_quota(name, expected, container, monkeypatch):
    container(V2, {"cpu.max": "2000 1000"})
    monkeypatch.setenv(name, str(expected))
    assert threads.Pool().count == expected


def test_a_call_overrides_the_quota(container, monkeypatch):
    container(V2, {"cpu.max": "2000 1000"})
    monkeypatch.setattr(threads, "pool", threads.Pool())
    threads.set_num_threads(8)
    assert threads.get_num_threads() == 8


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (V2, {"pod/box/memory.max": "max\n", "pod/memory.max": "5000\n"}),
        (V1, {"memory/pod/box/memory.limit_in_bytes": "5000\n"}),
        (V1, {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_memory_is_limited_likewise(membership, files, container):
    container(membership, files)
    assert memory.host_capacity.__wrapped__() == 5000
