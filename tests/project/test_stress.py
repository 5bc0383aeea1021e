"""A seeded slice of the stress checks, and proof that they notice faults."""

import sys

import numpy as np
import pytest

import msparse as ms
from stress import chains, leaks, malformed, threads
from stress.__main__ import COMMANDS
from stress.large import large_chain
from stress.runner import run_cases

FLOAT32 = ["float32"]  # every further dtype would compile dozens of kernels


def failed_seeds(case, count, device="cpu"):
    return run_cases(case, range(count), FLOAT32, device).failed_seeds


def first_failed_seed(case):
    return next(seed for seed in range(100) if run_cases(case, [seed], FLOAT32, "cpu").failed_seeds)


def test_chains_agree_with_numpy(device):
    assert failed_seeds(chains.chain, 100 if device == "cpu" else 25, device) == []


@pytest.mark.large
def test_large_chains_agree_with_scipy(device):
    assert failed_seeds(large_chain, 2, device) == []


def test_malformed_calls_raise_cleanly(device):
    assert failed_seeds(malformed.malformed_call, 300 if device == "cpu" else 25, device) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_toolbox_solvers_and_optimizers_leave_no_objects_behind(monkeypatch):
    monkeypatch.setattr("msparse.kernels_cpu.compiler.deferral.patience", 0)
    grown = leaks.growth(leaks.toolbox_round, rounds=3)
    assert grown.objects <= leaks.ALLOWANCE.objects
    assert grown.blocks <= leaks.ALLOWANCE.blocks


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_64_threads_give_the_same_bits_in_proportionate_memory():
    calls = "first transpose", "overlapping", "masked product", "top-k product"
    assert COMMANDS.run(["threads", "--entries", "200000", "--only", *calls]) == 0


def test_other_bits_or_too_much_memory_fail_the_check_of_threads():
    usual, faults = threads.Outcome(b"bits", data_bytes=100, peak_bytes=100), []
    changed = {"none": {}, "bits": {"digest": b"other"}, "memory": {"peak_bytes": 6400}}
    outcomes = {name: [usual, usual, usual._replace(**it)] for name, it in changed.items()}
    assert len(list(threads.rows(outcomes, faults))) == 3
    assert faults == ["bits", "memory"]


def test_a_wrong_result_is_reported_and_repeats_from_its_seed(monkeypatch, capsys):
    for format in (ms.CSRTensor, ms.COOTensor):
        monkeypatch.setattr(
            format, "sum", lambda self, *axes, right=format.sum: -right(self, *axes)
        )
    seed = first_failed_seed(chains.chain)
    capsys.readouterr()
    assert COMMANDS.run(f"chains --first-seed {seed} --count 2 --dtypes float32".split()) == 1
    report = capsys.readouterr().out
    assert f"FAILED seed {seed}\n  construct" in report
    assert "\n  dense_sum\n" in report
    assert "\n2 cases, " in report  # a failure does not end the run


@pytest.mark.parametrize("mv", [lambda self, x: x, lambda self, x: np.ones(2) @ np.ones(3)])
def test_a_result_or_a_foreign_error_fails_a_malformed_call(monkeypatch, capsys, mv):
    monkeypatch.setattr(ms.CSRTensor, "mv", mv)
    assert f"FAILED seed {first_failed_seed(malformed.malformed_call)}" in capsys.readouterr().out
