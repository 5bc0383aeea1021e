"""What `--ptx` adds to pytest."""

import subprocess
import sys

import pytest
import simulator

simulator.install()

from simulator import record  # noqa: E402

from ptx.toolchain import ARCHITECTURES  # noqa: E402

REPORT = record.ROOT / "build" / "kernels.md"
_HEADER = ("Registers of each kernel", *(f"sm_{number}" for number in ARCHITECTURES))


def pytest_configure(config):
    command = [sys.executable, "-m", "pytest", "--device=cuda", "--simulate", "--numprocesses=auto"]
    if not record.WHOLE_RUN.exists() and subprocess.run(command, cwd=record.ROOT).returncode:
        pytest.exit("the simulated tests must pass first: they tell which kernels to inspect", 1)


def pytest_generate_tests(metafunc):
    if "compiled" in metafunc.fixturenames:
        described = {record.load(name).description: name for name in record.names()}
        metafunc.parametrize("compiled", described.values(), ids=described, indirect=True)


@pytest.fixture
def compiled(request):
    return record.load(request.param)


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.stats.get("passed", [])
    if rows := sorted(row for report in passed for _, row in report.user_properties):
        rows = [_HEADER, ["---"] * len(_HEADER), *rows]
        REPORT.write_text("".join(f"| {' | '.join(map(str, row))} |\n" for row in rows))
        terminalreporter.write_line(f"Registers: {REPORT}")
