"""The parts of the OpenAPI schema that FastAPI cannot derive from the routes' signatures."""

from typing import Any

from pydantic import BaseModel

from demur.api.schemas import ErrorReply, Instance, Instances, Options

SECURITY_SCHEMES = {"key": {"type": "http", "scheme": "bearer"}}

ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request is refused."},
    "5XX": {"model": ErrorReply, "description": "Overloaded, not ready, or failed."},
}

# The empty requirement says that a key may not be needed.
KEYED: dict[str, Any] = {"security": [{"key": []}, {}]}

_FILE = {"type": "string", "format": "binary"}
_OPTIONS = Options.model_json_schema()["properties"]

PREDICT = KEYED | {
    "parameters": [
        {"name": "id", "in": "query", "schema": {"type": "string"}},
        {"name": "details", "in": "query", "schema": {"type": "boolean"}},
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"anyOf": [Instance.model_json_schema(), Instances.model_json_schema()]}
            },
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": {"image": _FILE, **_OPTIONS},
                    "required": ["image"],
                }
            },
            "image/*": {"schema": _FILE},
        },
    },
}


def with_body(schema: dict[str, Any]) -> dict[str, Any]:
    content = {"application/json": {"schema": schema}}
    return KEYED | {"requestBody": {"required": True, "content": content}}


def with_query(model: type[BaseModel]) -> dict[str, Any]:
    fields = model.model_json_schema()["properties"]
    parameters = [
        {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
        for name, schema in fields.items()
    ]
    return KEYED | {"parameters": parameters}
