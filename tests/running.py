"""Real processes and servers for the tests. Servers bind a free port on 127.0.0.1."""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from demur.server.app import App
from demur.server.process.fast_path import FastPathProtocol
from forking import Forked

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "models" / "samples"
STORED = ROOT / "tests" / "fixtures" / "bundle-format-1"
# What `demur train` writes for loans(14_000), with no other flag than the target.
LOANS_BUNDLE = STORED.with_name("bundle-format-4") / "main" / "loans"
FRAUD_BUNDLE = STORED.with_name("bundle-format-3") / "fraud"
DEMUR = (sys.executable, "-m", "demur")


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DEMUR_")}
    database = {"DEMUR_DATABASE": os.environ.get("DEMUR_DATABASE", "")}  # conftest.py sets it.
    return inherited | database | variables


def ray_on_loopback(home):
    """The variables under which Ray calls no other machine."""
    # Without this file, Ray asks cloud metadata addresses where it runs, reporting or not.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on loopback.
    }


def demur(*arguments, **variables):
    """Run the command to its end, in a process of its own. Python's own variables come too late."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        status = Forked(arguments, environment(**variables), *outputs).wait(900)
        return subprocess.CompletedProcess(arguments, status, *(o.read_text() for o in outputs))


def wait_until(condition, seconds=120, what="the condition"):
    """The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} never came true"
        time.sleep(0.02)
    return result


def serve(*arguments, **variables):
    """Run `demur serve`, and yield a client for it. `client.log()` is its output."""

    def start(env, log):
        return Forked(["serve", *arguments], env, log.name, log.name)

    return _serving(start, variables)


def server_process(*command, cwd=None, **variables):
    """The same for any command that serves, started as a shell would start it."""

    def start(env, log):
        options = {"stdout": log, "stderr": log, "start_new_session": True}
        return subprocess.Popen(list(map(str, command)), cwd=cwd, env=env, **options)

    return _serving(start, variables)


@contextmanager
def _serving(start, variables):
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        # A database of its own, so that no test meets another's policy, or the user's.
        own = {"DEMUR_PORT": "0", "DEMUR_DATABASE": f"sqlite:///{folder}/demur.db"}
        process = start(environment(**own | variables), log)
        output = Path(log.name).read_text

        def address():
            assert process.poll() is None, output()
            return re.search(r'Listening on ([^\s"]+)[\s"]', output())

        try:
            with _client(wait_until(address)[1]) as client:
                client.log, client.process = output, process
                yield client
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait(60)


@contextmanager
def server_thread(engine, **options):
    """Serve in this process, for tests that reach into the service to slow or break it."""
    options |= {"http": FastPathProtocol, "proxy_headers": False, "log_level": "critical"}
    server = uvicorn.Server(uvicorn.Config(App(engine), **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            assert server.started
            with _client(url) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(60)


def free_port():
    """Below the ports that the system hands out, which another socket could get meanwhile."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def request_bytes(body, length=None, headers=""):
    size = len(body) if length is None else length
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n{headers}\r\n"
    return head.encode() + body


def begin_request(client, body, length, headers=""):
    """Send the start of a prediction request, in one piece, and return the open socket."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=120)
    connection.sendall(request_bytes(body, length, headers))
    return connection


def metric(client, name, **labels):
    """Sum the samples of one metric that have these labels."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def _client(url):
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


def decide(client, rows):
    chunks = [[{"features": row} for row in rows[i : i + 500]] for i in range(0, len(rows), 500)]
    replies = [client.post("/predict", json={"instances": chunk}).json() for chunk in chunks]
    return [result for reply in replies for result in reply["results"]]


def logged(client, **filters):
    """Every page of the decision log."""
    found, after = [], ""
    while after is not None:
        page = client.get("/decisions", params={"limit": 700, "after": after, **filters}).json()
        found, after = found + page["decisions"], page["next"]
    return found
