"""A pytest plugin for SciPy's own tests: the switch is on, and takes calls of any size."""

import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def forced_switch():
    os.environ["MSPARSE_DEFER"] = "0"
    from msparse.interop.scipy import _hooks, accelerate

    _hooks.takes_every_call = True
    with accelerate() as switch:
        assert "Left alone" not in switch.report()
        yield
