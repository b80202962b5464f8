"""A service in the tests' own process, which starts quickly and can be reached into."""

from contextlib import contextmanager

from demur.engine.engine import Engine
from demur.engine.settings import Settings
from running import LOANS_BUNDLE, server_thread


@contextmanager
def served_here(database=None, **settings):
    given = {"bundle": LOANS_BUNDLE} | ({"database": database} if database else {}) | settings
    engine = Engine(Settings(**given))
    with server_thread(engine) as client:
        client.engine = engine
        yield client
