"""Tensors that release 0.1.0 pickled still load, and new pickles name only public paths."""

import inspect
import pickle
from pathlib import Path

import msparse as ms

FILE = Path(__file__).parents[1] / "data" / "released_tensors.pickle"  # from commit 855e29e


def test_objects_keep_their_contents():
    objects = pickle.loads(FILE.read_bytes())
    for name in ("dense", "csr", "coo", "leaf", "optimized"):
        assert objects[name].to_dense().tolist() == [[1, 0], [2, 3]]
    assert objects["row"].to_dense().tolist() == [[0, 0], [2, 3]]
    assert (objects["leaf"].is_leaf, objects["leaf"].requires_grad) == (True, True)
    assert not objects["optimized"].values.asnumpy().flags.writeable
    assert objects["pair"].indices.tolist() == [0, 1]
    assert (objects["initializer"].value, objects["device"]) == (4, "cuda:1")
    draws = (
        ms.rand(3, generator=it) for it in (objects["generator"], ms.Generator().manual_seed(7))
    )
    assert ms.equal(*draws)


def public_callables(owner):
    for name, member in inspect.getmembers(owner):
        if name.startswith(("_", "kernels_", "interop")):
            continue
        if inspect.isfunction(member) or inspect.isclass(member):
            yield member
        if inspect.ismodule(member) or inspect.isclass(member):
            yield from public_callables(member)


def test_new_pickles_name_only_public_paths():
    callables = list(public_callables(ms))
    assert len(callables) > 500
    pickled = pickle.dumps(callables, protocol=4)
    assert b"._" not in pickled
    assert pickle.loads(pickled) == callables
