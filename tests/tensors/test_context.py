"""The user's code, when an operation calls it, runs in the user's own context."""

import contextvars

import numpy as np
import pytest

import msparse as ms
from msparse._core.scoping import call_back, scoped

request_name = contextvars.ContextVar("request_name")


@pytest.mark.parametrize("solver", [ms.linalg.cg, ms.linalg.bicgstab, ms.linalg.gmres])
def test_a_solvers_functions_read_and_set_the_callers_variables(solver, device):
    A, seen = ms.tensor([[4.0, 1], [1, 3]], device=device).to_csr(), set()

    def identity(x):
        seen.add((request_name.get(), np.geterr()["divide"]))
        return x

    def solve():
        request_name.set("caller's")
        solver(A, [6, 7], M=identity, callback=identity)
        solver(A, [6, 7], callback=lambda x: request_name.set("callback's"))
        return request_name.get()

    assert contextvars.Context().run(solve) == "callback's"
    assert seen == {("caller's", "warn")}


def test_only_the_users_function_has_the_users_float_warnings():
    def function():
        with np.errstate(divide="print"):
            assert ms.zeros(1).log().item() == -np.inf
        return np.geterr()["divide"]

    @scoped
    def operation():
        return [scoped(call_back)(function) for _ in range(2)], np.geterr()["divide"]

    with np.errstate(divide="raise"):
        assert operation() == (["raise", "raise"], "ignore")
        assert np.geterr()["divide"] == "raise"
