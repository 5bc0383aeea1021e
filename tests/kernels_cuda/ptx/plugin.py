"""What `--ptx` adds to pytest."""

import os
import subprocess
import sys

import pytest
from simulator import record


def pytest_configure(config):
    os.environ["NUMBA_ENABLE_CUDASIM"] = "0"
    if hasattr(config, "workerinput"):
        config.option.record = record.ROOT / config.workerinput["record"]
    elif config.option.record is None:
        config.option.record = record.current_path()
        if not config.option.record.exists():
            _simulate()


def _simulate():
    command = [sys.executable, "-m", "pytest", "--device=cuda", "--simulate", "--numprocesses=auto"]
    if subprocess.run(command, cwd=record.ROOT).returncode:
        pytest.exit("the simulated tests must pass first: they tell which kernels to compile", 1)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["record"] = str(node.config.option.record.resolve())


def pytest_generate_tests(metafunc):
    if "launch" in metafunc.fixturenames:
        launched = record.load(metafunc.config.option.record)
        metafunc.parametrize("launch", launched.values(), ids=launched)
