"""Two workers in one process, so that a test can hold one of them as it loads a model."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from demur.bundle import default_bundle_path
from demur.contract.policy import PolicyUpdate, Reload
from demur.engine import batcher
from demur.engine.batcher import DecisionRequest
from demur.engine.engine import Engine
from demur.engine.model_source import ModelSource
from demur.engine.settings import Settings
from demur.engine.shared_memory import SharedMemory
from running import SAMPLES, STORED

BAG = [DecisionRequest((SAMPLES / "bag.png").read_bytes())]
STOP = PolicyUpdate(coverage=0)


class Gate:
    """Holds each call of a function until it is opened."""

    def __init__(self, function):
        self.function, self.reached, self.opened = function, threading.Event(), threading.Event()

    def __call__(self, *arguments):
        self.reached.set()
        self.opened.wait(120)
        return self.function(*arguments)


@pytest.fixture
def workers(tmp_path):
    """The path that both have loaded now holds another model."""
    link, memory = tmp_path / "current", bytearray(SharedMemory.size(2))
    link.symlink_to(default_bundle_path())
    engines = [Engine(Settings(bundle=link), SharedMemory(memory, n)) for n in range(2)]
    link.unlink()
    link.symlink_to(STORED / "shapes")
    return engines


@asynccontextmanager
async def second_is_loading(workers, monkeypatch, update):
    first, second = workers
    await first.reconciler.reload(Reload())
    state = await first.reconciler.change_policy(update)
    gate = Gate(ModelSource.load)
    monkeypatch.setattr(ModelSource, "load", lambda source: gate(source))
    async with asyncio.timeout(100), second.running():
        await asyncio.to_thread(gate.reached.wait, 100)
        try:
            yield state, gate
        finally:
            gate.opened.set()


def test_a_policy_holds_on_the_old_model_while_the_new_one_loads(workers, monkeypatch):
    first, second = workers
    old = second.deployment.model.version

    async def scenario():
        async with second_is_loading(workers, monkeypatch, STOP) as (state, gate):
            [one] = await second.decide(BAG)
            assert (one.model_version, one.policy_version, one.abstained) == (old, 3, True)
            state = await first.reconciler.change_policy(PolicyUpdate(coverage=1))
            [two] = await second.decide(BAG)
            assert (two.model_version, two.policy_version, two.abstained) == (old, 4, False)
            gate.opened.set()
            while second.deployment.state != state:
                await asyncio.sleep(0.01)

    asyncio.run(scenario())


def test_requests_wait_for_the_model_if_only_it_can_follow_the_policy(workers, monkeypatch):
    async def scenario():
        update = PolicyUpdate(threshold=-1)
        async with second_is_loading(workers, monkeypatch, update) as (state, gate):
            request = asyncio.create_task(workers[1].decide(BAG))
            await asyncio.wait([request], timeout=0.2)
            gate.opened.set()
            [decision] = await request
        assert (decision.model_version, decision.policy_version) == (
            state.effective.model_version,
            state.version,
        )

    asyncio.run(scenario())


@pytest.mark.parametrize("changer", [0, 1], ids=["same worker", "other worker"])
def test_a_policy_reaches_requests_that_are_finishing_on_the_old_model(
    workers, monkeypatch, changer
):
    monkeypatch.setattr(batcher, "_INLINE_SECONDS", 0)
    serving = workers[0]
    gate = serving.deployment.model.score = Gate(serving.deployment.model.score)

    async def scenario():
        async with serving.running():
            request = asyncio.create_task(serving.decide(BAG))
            await asyncio.to_thread(gate.reached.wait, 100)
            await serving.reconciler.reload(Reload())
            await workers[changer].reconciler.change_policy(STOP)
            gate.opened.set()
            return await request

    [decision] = asyncio.run(scenario())
    assert (decision.policy_version, decision.abstained) == (3, True)
