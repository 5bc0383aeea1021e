"""The grouped GEMM benchmark runs end to end, and rejects wrong answers."""

import json
from dataclasses import replace

import numpy as np
import pytest

import msparse as ms
from benchmarks import gemm
from benchmarks.__main__ import COMMANDS
from benchmarks.libraries import is_installed
from benchmarks.libraries.msparse import Adapter
from benchmarks.suite.gemm_problems import COMPARISONS_ON, Problem, mix
from benchmarks.suite.results import Case
from benchmarks.suite.worker import Worker

TINY = mix(0, largest=9, groups=3, size=2)


def run_on_tiny_groups(device, folder, monkeypatch):
    """The libraries timed in each case, and the report."""
    comparisons = [replace(each, workloads={each.title: TINY}) for each in COMPARISONS_ON[device]]
    monkeypatch.setitem(COMPARISONS_ON, device, comparisons)
    quick = f"gemm --device {device} --threads 1 --rounds 1 --seconds 0 --transposes NT TN"
    assert COMMANDS.run([*quick.split(), "--output", str(folder)]) == 0
    cases = json.loads((folder / "gemm.json").read_text())["cases"]
    libraries = [{timing["library"] for timing in case["timings"]} for case in cases]
    return libraries, (folder / "gemm.md").read_text(encoding="utf-8")


def test_every_library_is_checked_and_timed(tmp_path, monkeypatch):
    libraries, text = run_on_tiny_groups("cpu", tmp_path, monkeypatch)
    planned = {"msparse", *filter(is_installed, ["mkl", "torch"])}
    assert libraries == [planned] * 12 + [{"msparse", "numpy"}] * 4
    if len(planned) > 1:
        padded = [line for line in text.splitlines() if "padded and scaled | float" in line]
        assert [("| 1.7x, m" in line, "| 1.0x, m" in line) for line in padded] == [(True, True)] * 2
    assert text.partition("| One-off call")[2].count("| 1.0x, m") == 2


@pytest.mark.skipif(not is_installed("torch"), reason="needs PyTorch")
def test_the_gpu_row(simulated_workers, tmp_path, monkeypatch):
    libraries, text = run_on_tiny_groups("cuda", tmp_path, monkeypatch)
    assert libraries == [{"msparse", "torch"}] * 4
    assert "GPU: Simulated" in text
    assert text.count("| 3.0x, m") == 2


def test_a_wrong_result_is_not_timed(monkeypatch):
    problem, case = Problem(TINY, "NN", "float32"), Case("gemm", "tiny", "float32")
    expected = problem.expected()
    expected.fingerprint.projection[-1] *= 1.0001
    monkeypatch.setattr(Problem, "expected", lambda self: expected)
    with Worker("numpy", threads=1) as worker:
        gemm.measure(case, "gemm_one_off", problem, [worker], rounds=1, seconds=0)
    assert case.timings == []
    assert "wrong values in 1 rows" in case.failures[0]
    assert case.has_fault


def test_msparse_gets_the_aligned_operands_themselves():
    problem, adapter = Problem(TINY, "TT", "float64"), Adapter(ms.get_num_threads())
    for stacks in problem.operands():
        assert [stack.ctypes.data % 64 for stack in stacks] == [0, 0, 0]
        assert all(np.shares_memory(adapter.stack(each).asnumpy(), each) for each in stacks)
