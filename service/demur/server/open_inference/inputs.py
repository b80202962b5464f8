"""Turn a request's tensors into inputs. Sizes are checked before anything is made of them."""

import re
from collections.abc import Sequence

from demur.base.errors import InputError, TooLargeError, listing
from demur.contract.open_inference import InferenceRequest, Parameters, RequestInput
from demur.engine.batcher import DecisionRequest
from demur.inputs.kind import Element, InputKind
from demur.server.bodies import JsonLimits, parse_object, validate
from demur.server.open_inference import tensors

# So many wrong ones are still read, so that the refusal can name one.
_SPARE_TENSORS = 100
_LENGTH = re.compile(r"[0-9]{1,18}")


def split_body(
    body: bytes, json_length: str | None, schema: InputKind, limits: JsonLimits
) -> tuple[InferenceRequest, memoryview]:
    """Return the request's JSON, and the binary tensors that follow it."""
    if json_length is None:
        json_length = str(len(body))
    elif not _LENGTH.fullmatch(json_length) or int(json_length) > len(body):
        raise InputError(
            "Inference-Header-Content-Length must be a number of bytes within the body's size"
        )
    if not body:
        raise InputError("the body is empty; send an inference request")
    length = int(json_length)
    if not length:
        return _bare_image(body)
    document = parse_object(body[:length], limits)
    most = _SPARE_TENSORS + schema.value_count
    inputs = document.get("inputs")
    if isinstance(inputs, list) and len(inputs) > most:
        raise TooLargeError(f"inputs: {len(inputs):,} tensors are far more than the model takes")
    return validate(InferenceRequest, document), memoryview(body)[length:]


def read_tensors(
    request: InferenceRequest, binary: memoryview, schema: InputKind, limits: JsonLimits
) -> list[DecisionRequest]:
    names = schema.match_tensors(
        [tensor.name for tensor in request.inputs], [tensor.datatype for tensor in request.inputs]
    )
    count = _count(request.inputs, limits)
    declared = sum(tensor.binary_size or 0 for tensor in request.inputs)
    if declared != len(binary):
        raise InputError(
            f"inputs: binary_data_size adds up to {declared:,} bytes, but {len(binary):,} follow "
            "the JSON, whose length Inference-Header-Content-Length gives"
        )
    columns = []
    for name, tensor in zip(names, request.inputs, strict=True):
        size = tensor.binary_size or 0
        try:
            columns.append(_elements(tensor, binary[:size], count))
        except ValueError as error:
            raise InputError(f"inputs.{name}: {error}") from error
        binary = binary[size:]
    return [
        DecisionRequest(_source(schema, dict(zip(names, elements, strict=True))), request.id)
        for elements in zip(*columns, strict=True)
    ]


def _bare_image(body: bytes) -> tuple[InferenceRequest, memoryview]:
    """The extension's raw request: no JSON, one input, and every output in binary."""
    binary = len(body).to_bytes(4, "little") + body
    size = Parameters(binary_data_size=len(binary))
    image = RequestInput(name="image", shape=[1], datatype="BYTES", parameters=size)
    request = InferenceRequest(inputs=[image], parameters=Parameters(binary_data_output=True))
    return request, memoryview(binary)


def _count(inputs: Sequence[RequestInput], limits: JsonLimits) -> int:
    first = inputs[0]
    for tensor in inputs:
        if not tensor.shape or tensor.shape[1:] not in ([], [1]):
            raise InputError(f"inputs: the shape of {listing([tensor.name])} must be [n] or [n, 1]")
        if tensor.shape[0] != first.shape[0]:
            raise InputError(f"inputs: {listing([first.name, tensor.name])} differ in length")
    if first.shape[0] > limits.instances:
        raise TooLargeError(f"inputs: a tensor may have at most {limits.instances} elements")
    return first.shape[0]


def _elements(tensor: RequestInput, binary: memoryview, count: int) -> list[Element]:
    if (tensor.data is None) == (tensor.binary_size is None):
        raise ValueError("give exactly one of data and parameters.binary_data_size")
    if tensor.data is None:
        return tensors.from_binary(binary, tensor.datatype, count)
    return tensors.from_json(tensor.data, tensor.datatype, count)


def _source(schema: InputKind, elements: dict[str, Element]) -> object:
    try:
        return schema.from_elements(elements)
    except InputError as error:
        return error
