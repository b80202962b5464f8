from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings

from demur import DeviceError, Predictor
from demur.engine.engine import Engine
from demur.engine.settings import Settings
from programs import Postgres
from running import LOANS_BUNDLE, serve, server_thread

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=20_000)


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("slow")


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


@pytest.fixture(autouse=True)
def _own_database(monkeypatch, tmp_path_factory):
    """For services that run in the tests' process."""
    monkeypatch.setenv("DEMUR_DATABASE", f"sqlite:///{tmp_path_factory.mktemp('state')}/demur.db")


@pytest.fixture(scope="session")
def _postgres():
    with Postgres.running() as server:
        yield server


@pytest.fixture
def postgres(_postgres):
    _postgres.start()  # The last test may have failed with it stopped.
    return _postgres


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/demur.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def _image_server():
    with serve() as server:
        yield server


@pytest.fixture(scope="module")
def _table_server():
    """One for each file, since the guard would remember the labels that another's tests sent."""
    with serve(LOANS_BUNDLE) as server:
        yield server


@pytest.fixture
def image_server(_image_server):
    """`demur serve` with no argument, at the default policy."""
    _image_server.put("/policy", json={"coverage": 0.8}).raise_for_status()
    return _image_server


@pytest.fixture
def table_server(_table_server):
    _table_server.put("/policy", json={"coverage": 0.8}).raise_for_status()
    return _table_server


@pytest.fixture(scope="module")
def strict_server(tmp_path_factory):
    """The loans model with keys and low limits, and no variance, as if it had no dropout."""
    settings = Settings(
        bundle=LOANS_BUNDLE,
        database=f"sqlite:///{tmp_path_factory.mktemp('state')}/demur.db",
        api_key="caller",
        admin_key="admin",
        max_instances=5,
        max_body_bytes=3000,
    )
    engine = Engine(settings)
    model, score = engine.deployment.model, engine.deployment.model.score
    model.score = lambda batch: replace(score(batch), mc_variance=np.full(len(batch), np.nan))
    with server_thread(engine) as client:
        client.engine, client.headers["authorization"] = engine, "Bearer admin"
        yield client
