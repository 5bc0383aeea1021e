"""Inputs and probes for the tests of distributed matrices."""

import time

import numpy as np
import scipy.sparse as sp

from support import assert_dense, whole_numbers


def random_matrix(rows=40, columns=30, density=0.2, seed=0):
    """Whole numbers, so that every order of addition gives the same result."""
    matrix = sp.random_array((rows, columns), density=density, format="csr", rng=seed)
    matrix.data = np.ceil(9 * matrix.data)
    return matrix


def laplacian(size):
    return sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(size, size), format="csr")


def numbers(*shape):
    return whole_numbers(np.random.default_rng(1), shape, np.float64)


def saved(folder, parts):
    paths = [folder / f"{index}.npz" for index in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        sp.save_npz(path, part)
    return paths


def assert_products(matrix, expected):
    rows, columns = expected.shape
    assert_dense(matrix.mv(numbers(columns)), expected @ numbers(columns))
    assert_dense(matrix.T.mm(numbers(rows, 3)), expected.T @ numbers(rows, 3))


def assert_lazy(client, lazy, expected):
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(client.compute(lazy).result(60), expected, strict=True)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stored_keys(client):
    return {key for keys in client.has_what().values() for key in keys}


def holders(client, matrix):
    futures = matrix._placed.futures
    return [list(client.who_has([future])[future.key]) for future in futures]
