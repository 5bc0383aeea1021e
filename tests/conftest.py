import gc
import importlib
import math
import os
import signal
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
# Or small inputs would test only the stand-ins. `tox -e defaults` tests those.
os.environ.setdefault("MSPARSE_DEFER", "0")

settings.register_profile(
    "msparse",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("msparse"), max_examples=1000)
settings.load_profile("msparse")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests put their tensors")
    parser.addoption("--simulate", action="store_true", help="simulate the GPU of --device cuda")
    parser.addoption(
        "--ptx", action="store_true", help="inspect the kernels of the simulated tests"
    )


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    config.addinivalue_line(
        "markers", "large: takes long on a simulated GPU, which runs it only if named"
    )
    # numba-cuda uses features that NumPy 2.5 deprecates.
    config.addinivalue_line("filterwarnings", r"ignore::DeprecationWarning:numba\.cuda\.")
    if config.getoption("--simulate"):
        if config.getoption("--device") == "cpu" or config.getoption("--ptx"):
            raise pytest.UsageError("--simulate needs --device cuda, and excludes --ptx")
        config.pluginmanager.import_plugin("simulator.plugin")
        config.pluginmanager.import_plugin("simulator.torch_plugin")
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
        is_slow = config.getoption("--simulate") and item.get_closest_marker("large")
        return "device" in item.fixturenames and not (is_slow and not config.getoption("markexpr"))

    config.hook.pytest_deselected(items=[item for item in items if not runs(item)])
    items[:] = filter(runs, items)


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """Or each collection would search the millions of objects that Numba and pytest keep."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def fresh_patience():
    """With stand-ins on, each test begins as a new program does."""
    importlib.import_module("msparse.kernels_cpu.compiler.deferral").spent.clear()


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("--device")
    if name != "cuda":
        return name
    # Simulated GPU 0 stays the current one, so an operation that does not switch to its own fails.
    return "cuda:1" if request.config.getoption("--simulate") else "cuda:0"


@pytest.fixture(scope="session")
def gpu(device):
    if device == "cpu":
        pytest.skip("needs --device cuda")
    return device


@pytest.fixture(scope="session")
def simulator(request, gpu):
    """The launches, waits and transfers since the test began, or since `reset()`."""
    if not request.config.getoption("--simulate"):
        pytest.skip("needs --simulate")
    return importlib.import_module("simulator.machine").activity


@pytest.fixture
def traceable_memory(monkeypatch):
    """tracemalloc does not see recycled blocks."""
    monkeypatch.setattr("msparse.kernels_cpu.recycling.LEAST_BYTES", math.inf)


@pytest.fixture
def peak_bytes(traceable_memory):
    """A function that makes a call and returns the most memory that it held."""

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


@pytest.fixture
def empty_kernel_cache(gpu, tmp_path, monkeypatch):
    """The folder to which CUDA kernels go in this test."""
    store = importlib.import_module("msparse.kernels_cuda.compiler.cubins").store
    monkeypatch.setattr(store, "folders", (tmp_path / "kernels",))
    return tmp_path / "kernels"


@pytest.fixture
def simulated_workers(simulator, tmp_path, monkeypatch):
    """Processes started from now on have the simulated GPUs too, and peers to benchmark."""
    startup = "import simulator; simulator.install(); import simulator.peers"
    (tmp_path / "sitecustomize.py").write_text(startup)
    tests = Path(__file__).parent
    paths = tmp_path, tests.parent, tests / "kernels_cuda"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))


@pytest.fixture
def torch_device(request, device):
    if request.config.getoption("--simulate"):
        request.getfixturevalue("simulated_torch")
        return "cpu"  # to PyTorch, though not to msparse
    if device != "cpu" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a PyTorch that can use the GPU")
    return device
