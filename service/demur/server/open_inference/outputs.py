"""Turn decisions into the tensors that a request asks for."""

from collections.abc import Sequence

from fastapi import Response

from demur.base.errors import InputError, listing, suggestion
from demur.contract.decision import Decision
from demur.contract.open_inference import (
    JSON_LENGTH_HEADER,
    Datatype,
    InferenceRequest,
    InferenceResponse,
    Parameters,
    ResponseOutput,
)
from demur.engine.engine import Engine
from demur.server.open_inference.tensors import to_binary

# Each is the field of a decision that has its name.
OUTPUTS: dict[str, Datatype] = {
    "prediction": "BYTES",
    "abstained": "BOOL",
    "u_score": "FP32",
    "mc_variance": "FP32",
    "confidence": "FP32",
    "reason": "BYTES",
    "decision_id": "BYTES",
    "audit": "BOOL",
    "queued": "BOOL",
}


def wanted_outputs(request: InferenceRequest) -> dict[str, bool]:
    """Return the names of the outputs, in order, and whether each is wanted in binary."""
    by_default = (request.parameters or Parameters()).binary_data_output
    wanted = {}
    for output in request.outputs or ():
        if output.name not in OUTPUTS:
            hint = suggestion(output.name, OUTPUTS)
            raise InputError(f"outputs: there is no {listing([output.name])}; {hint}")
        in_binary = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = by_default if in_binary is None else in_binary
    return wanted or dict.fromkeys(OUTPUTS, by_default)


def render(
    engine: Engine, id: str | None, wanted: dict[str, bool], decisions: Sequence[Decision]
) -> Response:
    outputs, binary = [], []
    for name, in_binary in wanted.items():
        output = ResponseOutput(name=name, datatype=OUTPUTS[name], shape=[len(decisions)])
        elements = [getattr(decision, name) for decision in decisions]
        if output.datatype == "BYTES":
            elements = [element or "" for element in elements]
        elif output.datatype == "BOOL":
            elements = [bool(element) for element in elements]
        if in_binary:
            binary.append(to_binary(elements, output.datatype))
            output.parameters = {"binary_data_size": len(binary[-1])}
        else:
            output.data = elements
        outputs.append(output)
    # A reload may have come since these were scored.
    first, deployment = next(iter(decisions), None), engine.deployment
    reply = InferenceResponse(
        model_name=engine.name,
        model_version=(first or deployment.effective).model_version,
        id=id,
        parameters={"policy_version": first.policy_version if first else deployment.version},
        outputs=outputs,
    )
    document = reply.model_dump_json().encode()
    if not binary:
        return Response(document, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(len(document))}
    return Response(document + b"".join(binary), 200, headers, "application/octet-stream")
