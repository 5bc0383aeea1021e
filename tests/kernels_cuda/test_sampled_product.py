"""Widths and alignments that lead SDDMM to each of its loads, on runs of entries that span rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_dense, dense, whole_numbers

import msparse as ms

MASK = sp.csr_array(np.arange(20) < np.array([[3], [0], [20], [1], [1], [0], [4]]))


def sampled(left, right):
    mask = ms.from_scipy(MASK).to(left.device)
    return ms.sparse.masked_matmul(left, right.T, mask).values


@pytest.mark.parametrize(
    ("width", "dtype"),
    [(3, "float32"), (6, "float32"), (64, "float32"), (260, "float32"), (131, "complex128")],
)
def test_each_width_of_load(width, dtype, device):
    random = np.random.default_rng(0)
    left, right = (whole_numbers(random, (rows, width), dtype) for rows in MASK.shape)
    found = sampled(dense(left, device), dense(right, device))
    assert_dense(found, (left @ right.T)[MASK.nonzero()])


@pytest.mark.parametrize("shift", [1, 2])
def test_the_bits_do_not_depend_on_alignment(shift, device):
    numbers = np.random.default_rng(0).standard_normal(27 * 64 + shift, np.float32)
    shifted = dense(numbers, device)[shift:].reshape(27, 64)
    aligned = shifted.clone()
    assert_dense(sampled(shifted[:7], shifted[7:]), sampled(aligned[:7], aligned[7:]).asnumpy())
