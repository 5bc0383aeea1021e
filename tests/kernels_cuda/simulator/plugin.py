"""What `--simulate` adds to pytest."""

import importlib
import os
import sys
import warnings

import pytest

from simulator import record
from simulator.machine import activity

_RECORD = pytest.StashKey()


def pytest_configure(config):
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # read when the modules below import Numba
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # numba-cuda's own
        launches = importlib.import_module("simulator.launches")
        threads = importlib.import_module("simulator.threads")
    vars(threads.cuda).update(
        threads.INTRINSICS, jit=launches.jit, external_stream=launches.ExternalStream
    )
    sys.modules.update(importlib.import_module("simulator.namespaces").MODULES)

    narrowed = any(
        map(config.getoption, ["file_or_dir", "keyword", "markexpr", "deselect", "ignore"])
    )
    partial = narrowed or config.getoption("lf", False) or config.getoption("collectonly")
    config.stash[_RECORD] = config.getoption("record") or (
        None if partial else record.current_path()
    )


def pytest_runtest_setup(item):
    activity.reset()
    activity.order.seed(item.nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    record.launched.update(getattr(node, "workeroutput", {}).get("launched", {}))


def pytest_sessionfinish(session, exitstatus):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["launched"] = record.launched
    elif config.stash[_RECORD] and (exitstatus == pytest.ExitCode.OK or config.getoption("record")):
        record.save(config.stash[_RECORD])
