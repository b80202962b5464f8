"""Write what `tsc` checks the pages' scripts against: the service's replies and the pages' ids.

The types come from the contract, so a field that is renamed there fails `make lint`.
"""

import json
import sys
from pathlib import Path

from lxml import html
from pydantic.json_schema import models_json_schema

from demur.contract.decision import Decision
from demur.contract.policy import PolicyState
from demur.contract.prediction import ModelReply
from demur.contract.quality import Quality
from demur.contract.review import Explanation, Guess, NextCase
from demur.server import console
from demur.server.console.targets import targets_module

REPLIES = (Decision, Explanation, Guess, ModelReply, NextCase, PolicyState, Quality)
STATIC = Path(console.__file__).with_name("static")


def type_of(schema):
    """A JSON Schema as a TypeScript type."""
    match schema:
        case {"$ref": reference}:
            return reference.rpartition("/")[2]
        case {"const": value}:
            return json.dumps(value)
        case {"enum": values}:
            return " | ".join(map(json.dumps, values))
        case {"anyOf": options} | {"oneOf": options}:
            return " | ".join(map(type_of, options))
        case {"properties": fields}:
            return (
                "{" + "; ".join(f"{name}: {type_of(each)}" for name, each in fields.items()) + "}"
            )
        case {"type": "object"}:
            return f"Record<string, {type_of(schema.get('additionalProperties'))}>"
        case {"type": "array"}:
            return f"Array<{type_of(schema.get('items'))}>"
        case {"type": name}:
            return "number" if name == "integer" else name
    return "any"


def declarations():
    _, schema = models_json_schema([(reply, "serialization") for reply in REPLIES])
    yield "declare namespace Api {"
    for name, definition in schema["$defs"].items():
        yield f"  type {name} = {type_of(definition)};"
    yield "}"
    pages = [html.parse(path) for path in STATIC.glob("*.html")]
    tags = {element.get("id"): element.tag for page in pages for element in page.xpath("//*[@id]")}
    yield "interface ElementsById {"
    for id, tag in tags.items():
        yield f'  "{id}": HTMLElementTagNameMap["{tag}"];'
    yield "}"
    yield 'type State = typeof import("./state.js").state;'


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "service.d.ts").write_text("\n".join(declarations()))
    (folder / "targets.js").write_text(targets_module())
