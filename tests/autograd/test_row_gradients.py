"""RowTensor gradients that add up over many backward passes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_dense, dense

import msparse as ms


def look_up(table, rows, factor=1):
    picked = table.index_select(0, rows, sparse_grad=True)
    picked.backward(factor * ms.ones_like(picked))


ROWS = st.lists(st.integers(0, 3), max_size=4)


@pytest.mark.parametrize("factor", [1.0, 1 + 2j])
@given(steps=st.lists(ROWS | st.sampled_from(["scale", "clear", "restore", "dense"]), max_size=12))
def test_any_sequence_of_passes_and_edits(device, factor, steps):
    table, expected = dense(np.full((4, 2), factor), device).requires_grad_(), np.zeros((4, 2))
    for step in [[0], *steps, [1]]:
        if step == "clear":
            table.grad, expected = None, 0 * expected
        elif step == "dense":
            table.backward(ms.ones_like(table))
            expected = expected + 1
        elif step == "scale" and isinstance(table.grad, ms.RowTensor):
            table.grad.values.mul_(2)
            expected = 2 * expected
        elif step == "restore" and isinstance(earlier := table.grad, ms.RowTensor):
            look_up(table, [2], factor)
            table.grad = earlier
        elif isinstance(step, list):
            look_up(table, step, factor)
            expected = expected + factor * np.bincount(step, minlength=4)[:, None]
    assert_dense(table.grad.to_dense(), expected.astype(table.dtype))


def test_earlier_gradients_keep_their_rows():
    first, second = (ms.zeros(9, 1, requires_grad=True) for _ in range(2))
    seen = []
    for row in range(6):
        look_up(first, [row])
        seen.append(first.grad)
    second.grad = first.grad
    look_up(second, [8])
    look_up(first, [7])
    assert [each.indices.tolist() for each in seen] == [list(range(n + 1)) for n in range(6)]
    assert (first.grad.indices[-1].item(), second.grad.indices[-1].item()) == (7, 8)


def test_earlier_rows_are_seldom_copied():
    table, copied, before = ms.zeros(9, 4, requires_grad=True), 0, np.empty(0)
    for _ in range(500):
        look_up(table, [1, 2])
        values = table.grad.values.asnumpy()
        copied += 0 if np.may_share_memory(values, before) else len(before)
        before = values
    assert copied < 2 * len(values) == 2000
