"""The waits between the blocks of a sweep, under schedules that a GPU is free to choose."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_dense, dense

import msparse as ms
from msparse.linalg import solve_triangular

SLOTS = 8  # for each block


@pytest.fixture
def actions_of(gpu, monkeypatch):
    """The waits, steps and reports of a slot, from the kernels' loop run as Python."""
    module, actions = importlib.import_module("msparse.kernels_cuda.level_order"), []
    monkeypatch.setattr(module, "device_function", lambda function: function)
    monkeypatch.setattr(module, "cuda", SimpleNamespace(syncthreads=lambda: None))
    monkeypatch.setattr(module, "lower_bound", module.lower_bound.py_func)
    monkeypatch.setattr(module, "_wait_for_rows", lambda *it: actions.append(("wait", it[-1])))
    monkeypatch.setattr(module, "_report_rows", lambda *it: actions.append(("report", it[-1])))
    visit = module.in_level_order(lambda is_due: actions.append(("step", is_due)))

    def trace(bounds, slot):
        actions.clear()
        first = slot - slot % SLOTS
        ticket = module.Ticket(0, first, min(first + SLOTS, bounds[-1]), slot)
        visit(module.Schedule(None, bounds, len(bounds) - 1, 1, 1, None), ticket, ())
        return list(actions)

    return trace


@pytest.mark.parametrize("resident", [1, 2, 5, 100])
@pytest.mark.parametrize("widest", [1, 3, 8, 30])
def test_each_row_follows_all_earlier_levels(actions_of, resident, widest):
    random = np.random.default_rng(0)
    widths = random.integers(1, widest + 1, 60)
    bounds, levels = np.append(0, widths.cumsum()), np.repeat(np.arange(60), widths)
    threads = [actions_of(bounds, slot) for slot in range(len(levels))]
    # The threads of a block move together, so a block is a list of what they all do next.
    blocks = [
        (first, list(zip(*threads[first : first + SLOTS], strict=True)))
        for first in range(0, len(levels), SLOTS)
    ]
    visits, count = np.zeros(len(levels), int), 0
    while blocks := [block for block in blocks if block[1]]:
        heads = [actions[0][0] for _, actions in blocks[:resident]]
        ready = [at for at, (kind, rows) in enumerate(heads) if kind != "wait" or rows <= count]
        assert ready, "deadlock"
        first, actions = blocks[random.choice(ready)]
        (kind, *_), values = zip(*actions.pop(0), strict=True)
        if kind == "report":
            count += values[0]
        elif kind == "step":
            due = first + np.flatnonzero(values)
            assert visits[levels < levels[due].max()].all()
            visits[due] += 1
    assert (visits == 1).all()
    assert count == len(levels)


@pytest.mark.parametrize("is_unit", [False, True])
@pytest.mark.parametrize("is_lower", [False, True])
def test_blocks_wait_for_each_other_along_chains(is_lower, is_unit, device):
    """Levels have three rows, so threads besides the one that polls read another block's rows."""
    chains = sp.eye_array(300) - sp.eye_array(300, k=-3 if is_lower else 3)
    matrix, b = ms.from_scipy(chains.tocsr()).to(device), dense(np.ones(300), device)
    expected = np.arange(1.0, 101).repeat(3)[:: 1 if is_lower else -1]
    for _ in range(5):  # some simulated launches run one block at a time, and then none waits
        assert_dense(solve_triangular(matrix, b, is_lower, is_unit), expected)
