"""Parse bodies within limits: JSON objects, and every form that `POST /predict` takes."""

import codecs
import re
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.datastructures import Headers, QueryParams
from starlette.formparsers import MultiPartException, MultiPartParser

from demur.base.errors import InputError, MediaTypeError, TooLargeError, describe
from demur.contract.prediction import Instance, Instances, RequestOptions
from demur.engine.batcher import DecisionRequest
from demur.engine.engine import Engine

Schema = TypeVar("Schema", bound=BaseModel)

_NO_OPTIONS = RequestOptions()
# What clients send when nobody told them the type. The body then shows what it is.
_UNTYPED = (b"", b"application/x-www-form-urlencoded", b"application/octet-stream", b"text/plain")
_IMAGE_TYPES = (b"image/", b"application/dicom")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")

_SPARE_JSON_VALUES = 1_000_000
_SHORT_ID = 200  # Well within the limit on its length.


class JsonLimits(NamedTuple):
    depth: int
    instances: int
    values: int  # Parsed, a body of tiny values takes twenty times its size.


def json_limits(engine: Engine) -> JsonLimits:
    """The limits for the model that is now served."""
    settings = engine.settings
    instances = min(settings.max_instances, settings.max_queue)
    values = instances * engine.deployment.model.schema.value_count + _SPARE_JSON_VALUES
    return JsonLimits(settings.max_json_depth, instances, values)


async def read_requests(
    body: bytes, content_type: bytes, query: bytes, limits: JsonLimits
) -> DecisionRequest | list[DecisionRequest]:
    """Return a list for the `instances` form, and one request for every other."""
    if content_type == b"application/json" and body and not query:
        return _from_json(body, limits, _NO_OPTIONS)
    media_type = content_type.partition(b";")[0].strip().lower()
    is_json = media_type == b"application/json" or media_type.endswith(b"+json")
    is_form = media_type == b"multipart/form-data"
    if not (is_json or is_form or media_type.startswith(_IMAGE_TYPES) or media_type in _UNTYPED):
        raise MediaTypeError(
            "Content-Type must be application/json, image/* or multipart/form-data"
        )
    options = validate(RequestOptions, dict(QueryParams(query))) if query else _NO_OPTIONS
    if not body:
        raise InputError("the body is empty; send JSON or an image")
    if is_form:
        return await _from_form(body, content_type, options)
    if not (is_json or (media_type in _UNTYPED and _JSON_START.match(body))):
        return DecisionRequest(body, options.id, options.details)
    return _from_json(body, limits, options)


def _from_json(
    body: bytes, limits: JsonLimits, options: RequestOptions
) -> DecisionRequest | list[DecisionRequest]:
    document = parse_object(body, limits)
    if "instances" not in document:
        return _from_instance(document, options)
    several = validate(Instances, document)
    if len(several.instances) > limits.instances:
        raise TooLargeError(f"instances: at most {limits.instances} go in one request")
    shared = RequestOptions(details=options.details or several.details)
    return [_from_instance(instance, shared) for instance in several.instances]


def parse_object(body: bytes, limits: JsonLimits) -> dict[str, object]:
    # Counted in the raw bytes, strings and all, so both are upper bounds.
    containers = body.count(b"{") + body.count(b"[")
    if len(body) > limits.values and containers + body.count(b",") > limits.values:
        raise TooLargeError(
            f"the body has over {limits.values:,} JSON values; at most {limits.instances} "
            "instances go in one request"
        )
    try:
        # NaN is let through here, so that its refusal can name the field.
        document = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=True)
    except ValueError as error:
        raise InputError(f"the body is not valid JSON in UTF-8: {error}") from error
    if not isinstance(document, dict):
        raise InputError("the body must be a JSON object")
    if containers > limits.depth and _depth(document) > limits.depth:
        raise InputError(f"the JSON is nested more than {limits.depth} deep")
    return document


def _depth(document: object) -> int:
    depth = 0
    level: list[Any] = [document]
    while level:
        depth += 1
        contents = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in contents for item in items if type(item) in (dict, list)]
    return depth


def validate(schema: type[Schema], fields: object) -> Schema:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise InputError(describe(error)) from error


def _from_instance(fields: object, shared: RequestOptions) -> DecisionRequest:
    # The usual rows have nothing for a model to check, which would take longer.
    if type(fields) is dict and type(row := fields.get("features")) is dict:
        if len(fields) == 1:
            return DecisionRequest(row, shared.id, shared.details)
        if len(fields) == 2 and type(id := fields.get("id")) is str and len(id) <= _SHORT_ID:
            return DecisionRequest(row, id, shared.details)
    try:
        instance = validate(Instance, fields)
        source = instance.source()
    except InputError as error:
        return DecisionRequest(error, _salvage_id(fields), details=False)
    own_id = shared.id if instance.id is None else instance.id
    return DecisionRequest(source, own_id, instance.details or shared.details)


def _salvage_id(fields: object) -> str | None:
    try:
        return RequestOptions(id=fields.get("id")).id if isinstance(fields, dict) else None
    except ValidationError:
        return None


async def _from_form(body: bytes, content_type: bytes, options: RequestOptions) -> DecisionRequest:
    async def replay() -> AsyncGenerator[bytes, None]:
        yield body

    headers = Headers(raw=[(b"content-type", content_type)])
    try:
        form = await MultiPartParser(headers, replay(), max_files=1, max_fields=8).parse()
    except (MultiPartException, ValueError) as error:
        raise InputError("the form is malformed, or holds more than one file") from error
    try:
        files = [await part.read() for _, part in form.multi_items() if not isinstance(part, str)]
        fields = {name: part for name, part in form.multi_items() if isinstance(part, str)}
    finally:
        await form.close()
    if not files:
        raise InputError("the form holds no file; with curl, write -F image=@FILE")
    options = validate(RequestOptions, options.model_dump() | fields)
    return DecisionRequest(files[0], options.id, options.details)
