"""The parts of the OpenAPI schema that FastAPI cannot derive from the routes' signatures."""

from typing import Any

from pydantic import BaseModel

from demur.contract.decision import ErrorReply

ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request is refused."},
    "5XX": {"model": ErrorReply, "description": "Overloaded, not ready, or failed."},
}

# The empty requirement says that a key may not be needed.
KEYED: dict[str, Any] = {"security": [{"key": []}, {}]}


def with_body(schema: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    content = {"application/json": {"schema": schema}}
    return KEYED | {"requestBody": {"required": required, "content": content}}


def inlined(model: type[BaseModel]) -> dict[str, Any]:
    """The model's schema without `$defs`, which a reference from within OpenAPI would not find."""
    schema = model.model_json_schema(ref_template="{model}")
    definitions = schema.pop("$defs", {})

    def resolve(node: Any) -> Any:
        if isinstance(node, list):
            return [resolve(each) for each in node]
        if not isinstance(node, dict):
            return node
        own = {key: resolve(value) for key, value in node.items() if key != "$ref"}
        return resolve(definitions[node["$ref"]]) | own if "$ref" in node else own

    return dict(resolve(schema))


def with_query(model: type[BaseModel]) -> dict[str, Any]:
    fields = model.model_json_schema()["properties"]
    parameters = [
        {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
        for name, schema in fields.items()
    ]
    return KEYED | {"parameters": parameters}
