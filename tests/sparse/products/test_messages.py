"""mv and mm with `combine`, `duplicates` and `empty`, against a loop over the entries."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import shortest_path
from support import SAMPLE, arrays, dense, entries, extents, sparse

import msparse as ms

OPTIONS = st.fixed_dictionaries(
    {
        "reduce": st.sampled_from(["sum", "mean", "max", "min"]),
        "combine": st.sampled_from(["mul", "add"]),
        "duplicates": st.sampled_from(["add", "keep"]),
        "empty": st.sampled_from([0, -7, np.inf]),
    }
)


def by_loop(stored, features, reduce, combine, duplicates, empty):
    positions = stored.positions if duplicates == "keep" else np.argwhere(stored.stored)
    values = stored.values if duplicates == "keep" else stored.dense[stored.stored]
    result = np.full((*stored.shape[:-1], features.shape[1]), empty, float)
    for row in np.ndindex(stored.shape[:-1]):
        if (is_own := (positions[:, :-1] == row).all(axis=1)).any():
            weights, sources = values[is_own, None], features[positions[is_own, -1]]
            result[row] = getattr(np, reduce)(
                weights + sources if combine == "add" else weights * sources, axis=0
            )
    return result


@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.parametrize("format", ["csr", "coo"])
@given(data=st.data(), shape=st.lists(extents, min_size=2, max_size=3).map(tuple), options=OPTIONS)
def test_every_option(device, format, dtype, data, shape, options):
    if dtype == "int64" and options["empty"] == np.inf:
        options = {**options, "empty": 99}
    stored, features = (
        data.draw(entries(format, shape, dtype)),
        data.draw(arrays((shape[-1], 3), dtype)),
    )
    expected, tensor = by_loop(stored, features, **options), stored.on(device)
    assert_allclose(tensor.mm(dense(features, device), **options).asnumpy(), expected, atol=1e-6)
    assert_allclose(
        tensor.mv(dense(features[:, 0], device), **options).asnumpy(), expected[..., 0], atol=1e-6
    )


@pytest.mark.parametrize(("duplicates", "mean", "largest"), [("keep", 10 / 3, 4), ("add", 5, 6)])
@pytest.mark.parametrize("heads", [(), (2,)])
def test_a_repeated_edge(device, duplicates, mean, largest, heads):
    matrix = ms.sparse.from_edge_index(
        dense([[1, 1, 2], [0, 0, 0]], device), ms.ones(3, *heads, device=device)
    )
    for reduce, expected in ("mean", mean), ("max", largest):
        found = matrix.mm([[0.0], [3], [4]], reduce=reduce, duplicates=duplicates)
        assert_allclose(found.asnumpy()[..., 0, 0], expected, rtol=1e-6)


def test_min_plus_iteration_finds_shortest_paths(device):
    graph = sp.random_array((40, 40), density=0.05, format="csr", rng=1)
    graph.data = np.floor(3 * graph.data)
    expected = shortest_path(graph, indices=range(3)).T
    assert np.isinf(expected).any()
    assert not graph.data.all()
    incoming, known = (
        ms.from_scipy(graph).to(device).T,
        dense(np.where(np.eye(40, 3), 0, np.inf), device),
    )
    single, options = known[:, 0], {"reduce": "min", "combine": "add", "empty": np.inf}
    for _ in range(20):
        known, single = (
            known.minimum(incoming.mm(known, **options)),
            single.minimum(incoming.mv(single, **options)),
        )
    assert (known.tolist(), single.tolist()) == (expected.tolist(), expected[:, 0].tolist())


def test_nan_wins_a_min_plus_product(device):
    found = sparse(SAMPLE, "csr", device).mv([np.nan, 1, 1, 1], reduce="min", combine="add")
    assert_allclose(found.asnumpy(), [np.nan, 0, -4])


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"combine": "max"}, ValueError, "combine must be 'mul' or 'add', not 'max'"),
        ({"duplicates": True}, TypeError, "duplicates must be a string"),
        ({"empty": None}, TypeError, "empty must be a number"),
        ({"combine": "add", "alpha": 2}, TypeError, "need reduce='sum'"),
    ],
)
def test_refusals(options, error, cause):
    with pytest.raises(error, match=cause):
        sparse(SAMPLE, "csr", "cpu").mv(np.ones(4), **options)
