import numpy as np
from support import sparse

import msparse as ms


def test_a_dense_tensor_shows_its_elements():
    assert repr(ms.Tensor([[1, 2], [3, 4]])).splitlines() == [
        "Tensor(shape=(2, 2), dtype=int64,",
        "       value=[[1, 2],",
        "              [3, 4]])",
    ]


def test_a_sparse_tensor_shows_its_parts():
    assert repr(ms.CSRTensor([0, 1, 2], [0, 1], [1.0, 2.5], (2, 4))).splitlines() == [
        "CSRTensor(shape=(2, 4), dtype=float32,",
        "          indptr=[0, 1, 2],",
        "          indices=[0, 1],",
        "          values=[1. , 2.5])",
    ]


def test_an_empty_tensor_shows_its_class_and_shape(format, device):
    a = sparse(np.zeros((0, 3)), format, device)
    assert repr(a).startswith(f"{type(a).__name__}(shape=(0, 3), dtype=float64")


def test_a_long_tensor_is_abbreviated(format):
    text = repr(sparse(np.ones((2000, 3)), format, "cpu"))
    assert "..." in text
    assert len(text) < 1000
