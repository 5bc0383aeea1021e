"""A pytest plugin for PyG's own tests: the switch is on, and takes graphs of any size."""

from msparse.interop.pyg import _graphs, accelerate


def pytest_configure(config):
    _graphs.LEAST_EDGES = _graphs.LEAST_NUMBERS = 1
    config.switch = accelerate()


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(config.switch.report())
