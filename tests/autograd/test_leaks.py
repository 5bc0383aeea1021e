"""Training keeps nothing from one step, or one graph, to the next."""

import sys

import pytest

import msparse as ms
from stress import leaks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_training_leaves_no_objects_behind(monkeypatch):
    """Other tests leave the allocators too unsettled to judge resident memory in so few steps."""
    monkeypatch.setattr("msparse.kernels_cpu.compiler.deferral.patience", 0)
    training = leaks.Training()
    grown = leaks.growth(lambda: training.run_round(steps_per_graph=3), rounds=5)
    assert grown.objects <= leaks.ALLOWANCE.objects
    assert grown.blocks <= leaks.ALLOWANCE.blocks


def test_a_leak_of_one_tensor_a_graph_would_be_noticed():
    kept = []
    grown = leaks.growth(lambda: kept.extend(ms.ones(1) for _ in leaks.NODES), rounds=5)
    assert grown.objects > leaks.ALLOWANCE.objects
