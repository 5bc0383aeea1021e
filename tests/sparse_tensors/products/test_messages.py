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
        "duplicates": st.sampled_from(["add", "keep", None]),
        "empty": st.sampled_from([0, -7, np.inf, None]),
    }
)


def ends_of(dtype):
    if np.dtype(dtype).kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == "bool" else (-np.inf, np.inf)


def by_loop(stored, features, reduce, combine, duplicates, empty):
    finds_paths = combine == "add" and reduce in ("max", "min")
    duplicates = duplicates or ("keep" if finds_paths else "add")
    if empty is None:
        lowest, highest = ends_of(features.dtype)
        empty = 0 if not finds_paths else lowest if reduce == "max" else highest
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
    single, options = known[:, 0], {"reduce": "min", "combine": "add"}
    for _ in range(20):
        known, single = (
            known.minimum(incoming.mm(known, **options)),
            single.minimum(incoming.mv(single, **options)),
        )
    assert (known.tolist(), single.tolist()) == (expected.tolist(), expected[:, 0].tolist())


@pytest.mark.parametrize("layout", ["csr", "coo", "heads"])
@pytest.mark.parametrize(("reduce", "far", "length"), [("min", np.inf, 3), ("max", -np.inf, 5)])
def test_parallel_edges_compete(device, layout, reduce, far, length):
    lengths = dense([3.0, 5], device, "float32").requires_grad_()
    weights = lengths[:, None] if layout == "heads" else lengths
    graph = ms.sparse.from_edge_index(dense([[0, 0], [1, 1]], device), weights, (3, 3))
    graph = graph.to_coo() if layout == "coo" else graph
    known = dense([[0], [far], [far]], device, "float32").requires_grad_()
    found = graph.mm(known, reduce=reduce, combine="add").reshape(3)
    assert found.tolist() == [far, length, far]
    found.sum().backward()
    assert lengths.grad.tolist() == [length == 3, length == 5]
    assert known.grad.tolist() == [[1], [0], [0]]


def test_parallel_edges_that_are_added_up_are_one_step(device):
    lengths = dense([3.0, 5], device, "float32").requires_grad_()
    graph = ms.sparse.from_edge_index(dense([[0, 0], [1, 1]], device), lengths, (2, 2))
    known = dense([1, 9], device, "float32").requires_grad_()
    found = graph.mv(known, reduce="min", combine="add", duplicates="add")[1]
    found.backward()
    assert (found.item(), lengths.grad.tolist(), known.grad.tolist()) == (9, [1, 1], [1, 0])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
@pytest.mark.parametrize("reduce", ["min", "max"])
def test_integer_lengths_do_not_wrap(device, dtype, reduce):
    lowest, highest = ends_of(dtype)
    no_path = lowest if reduce == "max" else highest
    numbers = [lowest, lowest + 1, max(lowest, -3), 0, 3, highest - 1, highest]

    def length(first, second):
        is_absent = no_path != 0 and no_path in (first, second)
        return no_path if is_absent else min(max(first + second, lowest), highest)

    values = dense(np.array(numbers, dtype), device)
    graph = ms.sparse.from_edge_index(dense([[0] * 7, range(7)], device), values, (8, 1))
    expected = [[length(first, second) for second in numbers] for first in numbers]
    assert graph.mm(values[None], reduce=reduce, combine="add").tolist() == [
        *expected,
        [no_path] * 7,
    ]


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_a_graph_without_edges_has_no_paths(device, dtype):
    graph, known = sparse([[0]], "csr", device, dtype), dense([1], device, dtype)
    found = [graph.mv(known, reduce=it, combine="add").item() for it in ("max", "min")]
    assert found == list(ends_of(dtype))


def test_nan_wins_a_min_plus_product(device):
    found = sparse(SAMPLE, "csr", device).mv([np.nan, 1, 1, 1], reduce="min", combine="add")
    assert_allclose(found.asnumpy(), [np.nan, np.inf, -4])


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"combine": "max"}, ValueError, "combine must be 'mul' or 'add', not 'max'"),
        ({"duplicates": True}, TypeError, "duplicates must be a string"),
        ({"empty": "inf"}, TypeError, "empty must be a number"),
        ({"combine": "add", "alpha": 2}, TypeError, "need reduce='sum'"),
    ],
)
def test_refusals(options, error, cause):
    with pytest.raises(error, match=cause):
        sparse(SAMPLE, "csr", "cpu").mv(np.ones(4), **options)
