"""The back ends' comparison, which decides whether a transpose or a pattern is still valid."""

import numpy as np
import pytest
from support import dense

from msparse._core.backends import kernels_of
from msparse._core.scoping import scoped


@scoped
def same_bits(first, second):
    return kernels_of(first._array).same_bits(first._array, second._array)


@pytest.mark.parametrize("length", [1, 9, 70_000])
def test_any_one_difference_is_found(length, device):
    numbers = np.arange(length, dtype=np.int32)
    assert same_bits(dense(numbers, device), dense(numbers.repeat(2), device)[::2])
    for position in 0, length // 2, -1:
        changed = numbers.copy()
        changed[position] += 1 << 24
        assert not same_bits(dense(numbers, device), dense(changed, device))


def test_bits_count_and_not_values(device):
    nan, zero, minus_zero, empty = ([np.nan], [0.0], [-0.0], [])
    for first, second, expected in (
        (nan, nan, True),
        (zero, minus_zero, False),
        (empty, empty, True),
    ):
        assert same_bits(*(dense(np.array(it), device) for it in (first, second))) is expected
