"""Results recorded on the CPU from MindSpore 2.10.0 and Paddle 3.3.1.

A case applies `op` to `args` and `kwargs`. Dense forms are compared, since msparse may sort or
merge the raw arrays. COO indices are (nnz, sparse axes) in both files.
"""

import builtins
import json
import operator
from pathlib import Path

import numpy as np
import pytest
from support import CLASSES, dense

import msparse as ms

FILES = [
    Path(__file__).parents[1] / "data" / "recorded" / f"{name}.json"
    for name in ("mindspore", "paddle")
]
CASES = [case for path in FILES for case in json.loads(path.read_text(encoding="utf-8"))]
CONSTRUCTORS = {"__init__", "sparse_csr_tensor"}


def built(argument, device, constructor=None):
    kind = argument["kind"]
    if kind == "scalar":
        value = argument["value"]
        return tuple(value) if isinstance(value, list) else value
    if kind == "dense":
        return dense(argument["data"], device, argument["dtype"])
    names = ["indptr", "indices"] if kind == "csr" else ["indices"]
    indices = [dense(argument[name], device, argument["index_dtype"]) for name in names]
    values = dense(argument["values"], device, argument["dtype"])
    return (constructor or CLASSES[kind])(*indices, values, tuple(argument["shape"]))


def run(case, device):
    path, keywords = case["op"], case["kwargs"]
    owner, _, name = path.rpartition(".")
    if name in CONSTRUCTORS:
        return built(
            case["args"][0], device, getattr(ms.sparse, name) if owner == "sparse" else None
        )
    arguments = [built(argument, device) for argument in case["args"]]
    if owner.endswith("Tensor"):
        member = getattr(arguments[0], name)
        return member(*arguments[1:], **keywords) if callable(member) else member
    function = getattr(operator, name) if owner == "operator" else operator.attrgetter(path)(ms)
    return function(*([arguments] if name == "coo_concat" else arguments), **keywords)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_recorded_case(case, device):
    expected = case["expect"]
    if "raises" in expected:
        with pytest.raises(getattr(builtins, expected["raises"])):
            run(case, device)
        return
    result = run(case, device)
    if expected["kind"] == "scalar":
        assert (type(result), result) == (type(expected["dense"]), expected["dense"])
        return
    assert type(result) is CLASSES.get(expected["kind"], ms.Tensor)
    assert (result.shape, result.dtype) == (tuple(expected["shape"]), expected["dtype"])
    assert result.device == ms.device(device)
    wanted = np.array(expected["dense"], expected["dtype"])
    np.testing.assert_allclose(result.to_dense().asnumpy(), wanted, rtol=1e-5, atol=1e-7)
