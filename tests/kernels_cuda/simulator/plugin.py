"""What `--simulate` adds to pytest."""

import pytest

import simulator

simulator.install()

from simulator import record, streams  # noqa: E402
from simulator.machine import activity  # noqa: E402


@pytest.fixture(autouse=True)
def _no_faults(request):
    streams.finish_all()
    activity.reset()
    activity.order.seed(request.node.nodeid)
    yield
    activity.raise_faults()


def pytest_sessionfinish(session, exitstatus):
    narrowing = ["file_or_dir", "keyword", "markexpr", "deselect", "ignore", "lf", "collectonly"]
    is_partial = any(session.config.getoption(option, None) for option in narrowing)
    if exitstatus == pytest.ExitCode.OK and not (
        is_partial or hasattr(session.config, "workerinput")
    ):
        record.WHOLE_RUN.touch()
