"""Two kinds of load: callers that wait for each reply (wrk), and arrivals that do not."""

import asyncio
import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local answers = summary.requests - summary.errors.status
  print(string.format("[%f, %f, %f]", answers / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
"""


@dataclass(frozen=True)
class Speed:
    per_second: float
    median_ms: float
    p99_ms: float


def wrk(url: str, bodies: Sequence[bytes], connections: int, seconds: int) -> Speed:
    with tempfile.TemporaryDirectory() as folder:
        script, lines = Path(folder, "post.lua"), Path(folder, "bodies")
        script.write_text(_SCRIPT)
        lines.write_bytes(b"\n".join(bodies))
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"]
        output = subprocess.check_output(["wrk", *options, url, "--", lines], text=True)
    return Speed(*json.loads(output.splitlines()[-1]))


@dataclass(frozen=True)
class Reply:
    sent: float  # Seconds from the start.
    seconds: float
    status: int


async def arrivals(port: int, bodies: Sequence[bytes], times: Sequence[float]) -> list[Reply]:
    """Send a request at each time, on a connection of its own, however the others are faring."""
    start = time.monotonic()

    async def ask(due: float, body: bytes) -> Reply:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        writer.write(head % len(body) + body)
        status = int((await reader.readline()).split()[1])
        writer.close()
        return Reply(due, time.monotonic() - start - due, status)

    tasks = []
    for number, due in enumerate(times):
        await asyncio.sleep(start + due - time.monotonic())
        tasks.append(asyncio.create_task(ask(due, bodies[number % len(bodies)])))
    return await asyncio.gather(*tasks)
