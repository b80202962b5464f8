"""Programs from outside Python. A test is skipped without its program, but fails in CI."""

import itertools
import os
import shutil
import signal
import socket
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


@contextmanager
def nginx(upstream, prefix="/demur", users=None, key=None, locations=None):
    """Yield the address of a proxy on loopback. `users` sign in by password, and get `key`."""
    with tempfile.TemporaryDirectory() as folder:
        port, sign_in = free_port(), ""
        if users:
            lines = (f"{name}:{{PLAIN}}{password}\n" for name, password in users.items())
            Path(folder, "users").write_text("".join(lines), encoding="utf-8")
            sign_in = f"""auth_basic reviewers; auth_basic_user_file {folder}/users;
                proxy_set_header X-Reviewer $remote_user;
                proxy_set_header Authorization "Bearer {key}";"""
        target = str(upstream).rstrip("/")
        locations = locations or f"location {prefix}/ {{ {sign_in} proxy_pass {target}/; }}"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        Path(folder, "nginx.conf").write_text(
            f"""daemon off; master_process off; pid {folder}/pid; events {{}}
            http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; {locations} }} }}"""
        )
        command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as process:

            def listens():
                assert process.poll() is None
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            try:
                wait_until(listens)
                yield f"http://127.0.0.1:{port}{prefix}"
            finally:
                process.terminate()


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

    def new_database(self, options=""):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := next(self._names))} {options}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://demur:hunter2@127.0.0.1:{self._port}/{name}"
