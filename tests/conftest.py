import pytest
from hypothesis import settings

from demur import DeviceError, Predictor
from running import LOANS_BUNDLE, serve

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=20_000)


@pytest.fixture(scope="session")
def has_gpu():
    try:
        Predictor(LOANS_BUNDLE, device="cuda")
    except DeviceError:
        return False
    return True


@pytest.fixture(autouse=True)
def _skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and not request.getfixturevalue("has_gpu"):
        pytest.skip("no usable NVIDIA GPU")


@pytest.fixture(scope="session")
def _servers():
    with serve() as images, serve(LOANS_BUNDLE) as table:
        yield {"images": images, "table": table}


@pytest.fixture
def image_server(_servers):
    """`demur serve` with no argument, at the default policy."""
    _servers["images"].put("/policy", json={"coverage": 0.8}).raise_for_status()
    return _servers["images"]


@pytest.fixture
def table_server(_servers):
    _servers["table"].put("/policy", json={"coverage": 0.8}).raise_for_status()
    return _servers["table"]
