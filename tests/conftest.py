import pytest
from hypothesis import HealthCheck, settings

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
settings.load_profile("msparse")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests put their tensors")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: has inputs too large for a simulated device")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session", params=["csr", "coo", "row"])
def format(request):
    return request.param
