"""Programs from outside Python. A test is skipped without its program, but fails in CI."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from running import free_port, wait_until


def program(name):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    places = [os.environ["PATH"], *debian, "/usr/libexec/docker/cli-plugins"]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    return stop(f"{name} is not installed")


class Postgres:
    """A server of the tests' own, on loopback."""

    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self._names = (f"test{number}" for number in itertools.count())
        self._process = None
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, "nobody")
            self._options["user"] = "nobody"

    @classmethod
    @contextmanager
    def running(cls):
        with tempfile.TemporaryDirectory() as folder:
            server = cls(folder)
            command = [program("initdb"), "-D", "data", "-U", "demur", "-E", "UTF8", "--no-sync"]
            subprocess.run(command, check=True, **server._options)
            try:
                yield server
            finally:
                server.kill()

    def start(self):
        def answers():
            # It exits while any process of a killed server still holds the shared memory.
            if self._process is None or self._process.poll() is not None:
                address = ["-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
                command = [program("postgres"), "-D", "data", *address]
                self._process = subprocess.Popen(command, **self._options)
            with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
                return True
            return False

        wait_until(answers)

    def kill(self):
        if self._process and self._process.poll() is None:
            self.signal(signal.SIGKILL)
            self._process.wait()

    def signal(self, number):
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)  # So that it starts no more.
        children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
        for each in (*map(int, children), pid):
            with suppress(ProcessLookupError):
                os.kill(each, number)

    def new_database(self):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := next(self._names))}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://demur:hunter2@127.0.0.1:{self._port}/{name}"
