"""Running one expression in msparse and in PyTorch, and comparing everything about the results."""

import numpy as np
import pytest

import msparse as ms

torch = pytest.importorskip("torch")

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "complex64": 2e-5}


def assert_close(ours, theirs):
    expected = theirs.detach().resolve_conj().numpy()
    assert type(ours) is ms.Tensor
    assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = TOLERANCES.get(expected.dtype.name, 1e-10)
        np.testing.assert_allclose(ours.asnumpy(), expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(ours.asnumpy(), expected)


def assert_like_pytorch(expression, *arrays, device="cpu", gradients=True):
    """`expression(library, *tensors)` gives the same shapes, dtypes, values and gradients."""
    arrays = [np.asarray(array) for array in arrays]
    tracked = [gradients and array.dtype.kind in "fc" for array in arrays]
    pairs = list(zip(arrays, tracked, strict=True))
    ours = [ms.Tensor(array, device=device).requires_grad_(track) for array, track in pairs]
    theirs = [torch.from_numpy(array.copy()).requires_grad_(track) for array, track in pairs]
    results = [expression(ms, *ours), expression(torch, *theirs)]
    found, expected = (each if isinstance(each, tuple | list) else [each] for each in results)
    for seed, (result, oracle) in enumerate(zip(found, expected, strict=True)):
        assert_close(result, oracle)
        assert result.requires_grad == oracle.requires_grad
        if oracle.requires_grad:
            weights = np.asarray(np.random.default_rng(seed).integers(1, 4, result.shape))
            result.backward(ms.Tensor(weights, result.dtype, device=device), retain_graph=True)
            oracle.backward(torch.from_numpy(weights).to(oracle.dtype), retain_graph=True)
    for leaf, oracle in zip(ours, theirs, strict=True):
        assert (leaf.grad is None) == (oracle.grad is None)
        if oracle.grad is not None:
            assert_close(leaf.grad, oracle.grad)
