"""Finite-difference cases. Each `gradient_cases_*.py` module lists some in `CASES`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import msparse as ms

STEP = 1e-6


class Case(NamedTuple):
    """A function from dense tensors to one dense tensor, and the arrays to try it at."""

    name: str
    function: Callable
    inputs: list


def numbers(*shape, low=-2.0, high=2.0, seed=0, imaginary=False):
    """Distinct float64 or complex128 numbers. Give each input of a case its own seed."""
    random = np.random.default_rng([seed, *shape])
    real = random.uniform(low, high, shape)
    return real + 1j * random.uniform(low, high, shape) if imaginary else real


def assert_gradients_match_finite_differences(case, device):
    """Compare along random directions, for a random linear function of the output."""
    inputs = [np.asarray(array) for array in case.inputs]
    leaves = [ms.Tensor(array, device=device).requires_grad_() for array in inputs]
    output = case.function(*leaves)
    weights = numbers(*output.shape, seed=100, imaginary=output.dtype.kind == "c")
    output.backward(ms.Tensor(weights, device=output.device))

    def loss(arrays):
        result = case.function(*(ms.Tensor(array, device=device) for array in arrays))
        return np.vdot(weights, result.asnumpy()).real

    for index, (leaf, array) in enumerate(zip(leaves, inputs, strict=True)):
        grad = leaf.grad.to_dense() if isinstance(leaf.grad, ms.RowTensor) else leaf.grad
        assert (grad.shape, grad.dtype, grad.device) == (leaf.shape, leaf.dtype, leaf.device)
        np.testing.assert_array_equal(leaf.asnumpy(), array)
        for seed in (101, 102):
            direction = numbers(*array.shape, seed=seed, imaginary=array.dtype.kind == "c")
            ahead, behind = (
                loss([*inputs[:index], array + step * direction, *inputs[index + 1 :]])
                for step in (STEP, -STEP)
            )
            slope = np.vdot(grad.asnumpy(), direction).real
            np.testing.assert_allclose(slope, (ahead - behind) / (2 * STEP), rtol=1e-5, atol=1e-6)
