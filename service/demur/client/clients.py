"""The two clients. Each takes a call's steps in its own way, and holds no other logic."""

import time
from collections.abc import Iterable, Mapping
from typing import Generic, Self, TypeVar

import anyio
import httpx
from anyio import to_thread

from demur.api.schemas import ModelReply
from demur.client import calls
from demur.client.endpoint import Endpoint
from demur.client.prediction import predict
from demur.client.steps import Done, Outcome, Pause, Steps, advance
from demur.decision import Decision
from demur.inputs import Input
from demur.selection.policy import Policy
from demur.store.records import LoggedDecision, PolicyState

T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


class _Connections(Generic[Http]):
    _http_type: type[Http]

    def __init__(
        self,
        url: str | httpx.URL,
        *,
        api_key: str | None = None,
        timeout: float | None = 60,
        retries: int = 5,
    ) -> None:
        """`api_key` is any of the service's keys, and `timeout` is in seconds for each request."""
        self._endpoint = Endpoint(url, api_key, timeout, retries)
        # A proxy from the environment cannot reach this machine's loopback.
        self._http: Http = self._http_type(trust_env=not self._endpoint.is_local)


class Client(_Connections[httpx.Client]):
    """A running service, as seen from Python. Safe to share between threads."""

    _http_type = httpx.Client

    def predict(
        self, inputs: Iterable[Input], *, ids: Iterable[object] | None = None, details: bool = False
    ) -> list[Decision]:
        """Decide on images (paths, bytes, PIL images or arrays) or on feature dictionaries.

        If any is bad, the others are still decided, and a BatchError holds every result.
        """
        return self._run(predict(self._endpoint, inputs, ids, details))

    def get_model(self) -> ModelReply:
        """The model's name, classes, input schema and risk-coverage curve."""
        return self._run(calls.get_model(self._endpoint))

    def get_policy(self) -> PolicyState:
        """The policy in force, its version and its effect."""
        return self._run(calls.get_policy(self._endpoint))

    def set_policy(
        self,
        policy: Policy | Mapping[str, object],
        *,
        author: str | None = None,
        note: str | None = None,
        expected_version: int | None = None,
        dry_run: bool = False,
    ) -> PolicyState:
        """Replace the policy whole. With `expected_version`, only if that is still in force."""
        steps = calls.set_policy(self._endpoint, policy, author, note, expected_version, dry_run)
        return self._run(steps)

    def get_decisions(
        self,
        *,
        abstained: bool | None = None,
        audited: bool | None = None,
        labelled: bool | None = None,
        after: str | None = None,
        limit: int = 1000,
    ) -> list[LoggedDecision]:
        """The oldest decisions in the log, or those that follow the decision id `after`."""
        steps = calls.get_decisions(self._endpoint, abstained, audited, labelled, after, limit)
        return self._run(steps)

    def send_feedback(self, labels: Mapping[str, object], *, new_class: bool = False) -> int:
        """Store true labels, by decision id, and return how many."""
        return self._run(calls.send_feedback(self._endpoint, labels, new_class))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        step = advance(steps, None)
        while not isinstance(step, Done):
            step = advance(steps, self._take(step))
        return step.result

    def _take(self, step: httpx.Request | Pause) -> Outcome:
        if isinstance(step, Pause):
            time.sleep(step.seconds)
            return None
        try:
            return self._http.send(step)
        except httpx.RequestError as error:
            return error


class AsyncClient(_Connections[httpx.AsyncClient]):
    """`Client`, with methods to await."""

    _http_type = httpx.AsyncClient

    async def predict(
        self, inputs: Iterable[Input], *, ids: Iterable[object] | None = None, details: bool = False
    ) -> list[Decision]:
        return await self._run(predict(self._endpoint, inputs, ids, details))

    async def get_model(self) -> ModelReply:
        return await self._run(calls.get_model(self._endpoint))

    async def get_policy(self) -> PolicyState:
        return await self._run(calls.get_policy(self._endpoint))

    async def set_policy(
        self,
        policy: Policy | Mapping[str, object],
        *,
        author: str | None = None,
        note: str | None = None,
        expected_version: int | None = None,
        dry_run: bool = False,
    ) -> PolicyState:
        steps = calls.set_policy(self._endpoint, policy, author, note, expected_version, dry_run)
        return await self._run(steps)

    async def get_decisions(
        self,
        *,
        abstained: bool | None = None,
        audited: bool | None = None,
        labelled: bool | None = None,
        after: str | None = None,
        limit: int = 1000,
    ) -> list[LoggedDecision]:
        steps = calls.get_decisions(self._endpoint, abstained, audited, labelled, after, limit)
        return await self._run(steps)

    async def send_feedback(self, labels: Mapping[str, object], *, new_class: bool = False) -> int:
        return await self._run(calls.send_feedback(self._endpoint, labels, new_class))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Steps[T]) -> T:
        # On a thread, since between its steps a call reads files and encodes images.
        step = await to_thread.run_sync(advance, steps, None)
        while not isinstance(step, Done):
            step = await to_thread.run_sync(advance, steps, await self._take(step))
        return step.result

    async def _take(self, step: httpx.Request | Pause) -> Outcome:
        if isinstance(step, Pause):
            await anyio.sleep(step.seconds)
            return None
        try:
            return await self._http.send(step)
        except httpx.RequestError as error:
            return error
