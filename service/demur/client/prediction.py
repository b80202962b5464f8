"""`predict`: any number of inputs, in requests that the service takes."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from demur.base.errors import InputError, TooLargeError
from demur.client.endpoint import Endpoint, Steps
from demur.client.errors import BatchError, ServiceError
from demur.contract.decision import Decision, Failure
from demur.contract.prediction import Results
from demur.inputs import KINDS, Frame, Input, kind_of, several

# Well within the service's default limits, so that a request is soon answered and cheap to repeat.
_MAX_INPUTS = 256
_MAX_LARGE_INPUTS = 32
_MAX_BYTES = 8 * 2**20


class _Instance(NamedTuple):
    position: int
    id: str | None
    json: bytes


def predict(
    endpoint: Endpoint,
    inputs: Iterable[Input] | Frame,
    *,
    ids: Iterable[object] | None = None,
    details: bool = False,
) -> Steps[list[Decision]]:
    """Decide on images (paths, bytes, PIL images or arrays), dictionaries or a DataFrame's rows.

    If any is bad, the others are still decided, and a BatchError holds every result.
    """
    sources = list(several(inputs))  # Here and now, since the steps may run on another thread.
    if isinstance(ids, str) or not isinstance(ids, Iterable | None):
        raise InputError("ids takes a list, with one id for each input")
    names = [None] * len(sources) if ids is None else [i if i is None else str(i) for i in ids]
    if len(names) != len(sources):
        raise InputError(f"there are {len(sources):,} inputs but {len(names):,} ids")
    return _Prediction(endpoint, sources, names, details).steps()


class _Prediction:
    def __init__(
        self, endpoint: Endpoint, sources: Sequence[Input], ids: Sequence[str | None], details: bool
    ) -> None:
        self._endpoint = endpoint
        self._details = details
        self._unread = self._instances(sources, ids)
        self._unsent: deque[_Instance] = deque()
        self._results: dict[int, Decision | Failure] = {}
        are_small = any(
            k.is_source(first) and not k.is_large for first in sources[:1] for k in KINDS
        )
        self._usual_count = _MAX_INPUTS if are_small else _MAX_LARGE_INPUTS
        self._count = self._usual_count

    def steps(self) -> Steps[list[Decision]]:
        try:
            while chunk := self._next_chunk():
                yield from self._send(chunk)
        except ServiceError as error:
            error.results = self._results_so_far()
            raise
        results = self._results_so_far()
        decisions = [each for each in results if isinstance(each, Decision)]
        if len(decisions) < len(results):
            raise _batch_error(results)
        return decisions

    def _instances(
        self, sources: Sequence[Input], ids: Sequence[str | None]
    ) -> Iterator[_Instance]:
        for position, (source, id) in enumerate(zip(sources, ids, strict=True)):
            try:
                yield _Instance(position, id, _instance_json(source, id))
            except InputError as error:
                self._results[position] = Failure.of(error, id)

    def _next_chunk(self) -> list[_Instance]:
        chunk: list[_Instance] = []
        size = 0
        while len(chunk) < self._count:
            instance = self._unsent.popleft() if self._unsent else next(self._unread, None)
            if instance is None:
                break
            size += len(instance.json)
            if size > _MAX_BYTES and chunk:
                self._unsent.appendleft(instance)
                break
            chunk.append(instance)
        return chunk

    def _send(self, chunk: list[_Instance]) -> Steps[None]:
        """The service, or a proxy before it, may have lower limits. Its 413s are how they show."""
        instances = b",".join(each.json for each in chunk)
        body = b'{"instances":[%b]%b}' % (instances, b',"details":true' if self._details else b"")
        try:
            reply = yield from self._endpoint.ask("POST", "/predict", Results, body=body)
        except InputError as error:
            if len(chunk) > 1:
                self._count = len(chunk) // 2
                self._unsent.extendleft(reversed(chunk))
                return
            cause = TooLargeError(str(error)) if error.status == TooLargeError.status else error
            self._results[chunk[0].position] = Failure.of(cause, chunk[0].id)
            self._count = self._usual_count  # The fault was this input's, and not the count's.
        else:
            self._results.update(zip((each.position for each in chunk), reply.results, strict=True))

    def _results_so_far(self) -> list[Decision | Failure]:
        """Up to the first input that has none, so that a caller can go on from there."""
        results: list[Decision | Failure] = []
        while len(results) in self._results:
            results.append(self._results[len(results)])
        return results


def _instance_json(source: object, id: str | None) -> bytes:
    kind = kind_of(source)
    fields: dict[str, object] = {} if id is None else {"id": id}
    fields[kind.json_field] = kind.to_json(source)
    try:
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    except ValueError as error:  # Sent as it is, it would fail all that share its request.
        raise InputError("it holds text that is not Unicode, or an overlong number") from error


def _batch_error(results: list[Decision | Failure]) -> BatchError:
    failed = [
        (place, each.error) for place, each in enumerate(results) if isinstance(each, Failure)
    ]
    position, first = failed[0]
    error = BatchError(
        f"inputs[{position}]: {first.message} ({len(failed):,} of {len(results):,} inputs failed; "
        "this error's `results` holds every result)"
    )
    error.code, error.results = first.code, results
    return error
