"""The two clients. Each takes a call's steps in its own way, and holds no other logic."""

import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, get_args

import anyio
import httpx
from anyio import to_thread

from demur.client import calls, prediction, review
from demur.client.endpoint import Done, Endpoint, Outcome, Pause, Steps, advance

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)
Call = Callable[Concatenate[Endpoint, P], Steps[T]]


def _blocking(call: Call[P, T]) -> Callable[Concatenate["Client", P], T]:
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._run(call(client._endpoint, *args, **kwargs))

    _describe(method, call)
    return method


def _awaitable(call: Call[P, T]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client._run(call(client._endpoint, *args, **kwargs))

    _describe(method, call)
    return method


def _describe(method: Any, call: Callable[..., object]) -> None:
    """So that `help` shows the call's own name, text, arguments and result."""
    signature = inspect.signature(call)
    _, *arguments = signature.parameters.values()
    method.__name__ = method.__qualname__ = call.__name__
    method.__doc__ = call.__doc__
    method.__signature__ = inspect.Signature(
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *arguments],
        return_annotation=get_args(signature.return_annotation)[-1],
    )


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

    predict = _blocking(prediction.predict)
    get_model = _blocking(calls.get_model)
    get_bundle = _blocking(calls.get_bundle)
    get_policy = _blocking(calls.get_policy)
    set_policy = _blocking(calls.set_policy)
    reload_model = _blocking(calls.reload_model)
    get_decisions = _blocking(review.get_decisions)
    get_decision = _blocking(review.get_decision)
    get_label = _blocking(review.get_label)
    get_state = _blocking(review.get_state)
    get_labels = _blocking(review.get_labels)
    get_input = _blocking(review.get_input)
    get_inputs = _blocking(review.get_inputs)
    delete_input = _blocking(review.delete_input)
    get_explanation = _blocking(review.get_explanation)
    next_case = _blocking(review.next_case)
    send_feedback = _blocking(review.send_feedback)
    take_back_label = _blocking(review.take_back_label)
    get_reviewed_cases = _blocking(review.get_reviewed_cases)
    get_quality = _blocking(review.get_quality)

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

    predict = _awaitable(prediction.predict)
    get_model = _awaitable(calls.get_model)
    get_bundle = _awaitable(calls.get_bundle)
    get_policy = _awaitable(calls.get_policy)
    set_policy = _awaitable(calls.set_policy)
    reload_model = _awaitable(calls.reload_model)
    get_decisions = _awaitable(review.get_decisions)
    get_decision = _awaitable(review.get_decision)
    get_label = _awaitable(review.get_label)
    get_state = _awaitable(review.get_state)
    get_labels = _awaitable(review.get_labels)
    get_input = _awaitable(review.get_input)
    get_inputs = _awaitable(review.get_inputs)
    delete_input = _awaitable(review.delete_input)
    get_explanation = _awaitable(review.get_explanation)
    next_case = _awaitable(review.next_case)
    send_feedback = _awaitable(review.send_feedback)
    take_back_label = _awaitable(review.take_back_label)
    get_reviewed_cases = _awaitable(review.get_reviewed_cases)
    get_quality = _awaitable(review.get_quality)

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
