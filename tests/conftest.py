import math
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from simulator.machine import activity

pytest.register_assert_rewrite("support")

settings.register_profile(
    "msparse",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("msparse"), max_examples=1000)
settings.register_profile("simulated", settings.get_profile("msparse"), max_examples=12)
settings.load_profile("msparse")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests put their tensors")
    parser.addoption("--simulate", action="store_true", help="simulate the GPU of --device cuda")
    parser.addoption("--ptx", action="store_true", help="compile what the simulated tests launch")
    parser.addoption(
        "--record",
        type=Path,
        help="--record=FILE: the launched kernels that --simulate writes and --ptx reads, "
        "for work on a few tests; by default a whole run is recorded under build/",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "large: has inputs too large for a simulated device")
    # numba-cuda uses features that NumPy 2.5 deprecates.
    config.addinivalue_line("filterwarnings", r"ignore::DeprecationWarning:numba\.cuda\.")
    if config.getoption("--simulate"):
        if config.getoption("--device") == "cpu" or config.getoption("--ptx"):
            raise pytest.UsageError("--simulate needs --device cuda, and excludes --ptx")
        config.pluginmanager.import_plugin("simulator.plugin")
        if not config.getoption("--hypothesis-profile"):
            settings.load_profile("simulated")
    if config.getoption("--ptx"):
        config.pluginmanager.import_plugin("ptx.plugin")


def pytest_ignore_collect(collection_path, config):
    """The tests in two folders need CUDA's packages, set up in ways that exclude each other."""
    folder = collection_path.parent.name
    if collection_path.is_file() and (folder == "ptx") != config.getoption("--ptx"):
        return True
    return True if folder == "simulator" and not config.getoption("--simulate") else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") == "cpu":
        return

    def runs(item):
        too_large = config.getoption("--simulate") and item.get_closest_marker("large")
        return "device" in item.fixturenames and not too_large

    config.hook.pytest_deselected(items=[item for item in items if not runs(item)])
    items[:] = filter(runs, items)


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("--device")
    # Simulated GPU 0 stays the current one, so an operation that does not switch to its own fails.
    return "cuda:1" if name == "cuda" and request.config.getoption("--simulate") else name


@pytest.fixture(scope="session")
def gpu(device):
    if device == "cpu":
        pytest.skip("needs --device cuda")
    return device


@pytest.fixture(scope="session")
def simulator(request, gpu):
    """The launches and the transfers to the host since the test began, or since `reset()`."""
    if not request.config.getoption("--simulate"):
        pytest.skip("needs --simulate")
    return activity


@pytest.fixture
def peak_bytes(monkeypatch):
    """A function that makes a call and returns the most memory that it held."""
    monkeypatch.setattr(
        "msparse.kernels_cpu.recycling.LEAST_BYTES", math.inf
    )  # those blocks are untraced

    def measure(call):
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


@pytest.fixture(scope="session", params=["csr", "coo", "row"])
def format(request):
    return request.param
