"""List what programs can be written against, as one line for each thing.

`python tests/surface.py` prints the list, from which a release's fixture is made.
"""

import csv
import inspect
import json
import tempfile
from pathlib import Path

import typer
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import demur
from demur.base import errors
from demur.cli import app
from demur.engine.settings import Settings
from running import LOANS_BUNDLE, ROOT, serve
from running import demur as run
from synthetic import APPLICANT, loans, write_csv

# On purpose, each with its upgrade step in CHANGELOG.md.
_CHANGED = {
    "GET /model 200 input.decimal_mark",
    "GET /review/export 200 input.decimal_mark",
    "demur_training.train(int8 = False) keyword",
}

# The service uses the rest of a Predictor, which is not public.
_PREDICTOR = ("predict", "predict_frame", "policy", "classes", "model_version")


def python(package):
    """Names, the classes that catch each error, fields, methods and arguments."""
    for name in package.__all__:
        thing, path = getattr(package, name), f"{package.__name__}.{name}"
        yield path
        if inspect.isfunction(thing):
            yield from _arguments(path, thing)
        elif issubclass(thing, Exception):
            yield from (f"{path} is a {base.__name__}" for base in thing.__mro__[1:-3])
        elif issubclass(thing, BaseModel):
            yield from (f"{path}.{field}" for field in thing.model_fields)
        else:
            yield from _arguments(path, thing)
            public = [each for each in dir(thing) if not each.startswith("_")]
            for member in _PREDICTOR if thing is demur.Predictor else public:
                yield f"{path}.{member}"
                if callable(getattr(thing, member)):
                    yield from _arguments(f"{path}.{member}", getattr(thing, member))


def _arguments(path, function):
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if argument.kind == argument.KEYWORD_ONLY else f"at {position}"
        default = "" if argument.default is argument.empty else f" = {argument.default!r}"
        yield f"{path}({argument.name}{default}) {place}"


def commands():
    """Flags, settings, and the fields of what the commands print and write."""
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            yield from (
                f"demur {name} {flag}" for flag in parameter.opts + parameter.secondary_opts
            )
    yield from (f"DEMUR_{name.upper()}" for name in Settings.model_fields)
    with tempfile.TemporaryDirectory() as folder:
        data, out = write_csv(Path(folder, "rows.csv"), loans(30)), Path(folder, "out.csv")
        figures = json.loads(run("evaluate", LOANS_BUNDLE, data, "--json").stdout)
        yield from _keys("demur evaluate prints ", figures)
        run("predict", LOANS_BUNDLE, data, "--out", out)
        header = next(csv.reader(out.read_text().splitlines()))
        yield from (f"demur predict writes {name}" for name in header)


def _keys(path, value):
    if isinstance(value, list):
        yield from (line for item in value for line in _keys(path, item))
    elif isinstance(value, dict):
        for name, item in value.items():
            yield path + name
            yield from _keys(f"{path}{name}.", item)


def service(client):
    """Routes, their fields, error codes, tensors and metrics, from a server of the loans model."""
    document = client.get("/openapi.json").json()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} ?{each['name']}" for each in operation.get("parameters", ()))
            bodies = {"takes": operation.get("requestBody", {}), **operation["responses"]}
            for role, body in bodies.items():
                for content in body.get("content", {}).values():
                    yield from _fields(f"{route} {role} ", content.get("schema", {}), document)
    for error in vars(errors).values():
        if inspect.isclass(error) and issubclass(error, demur.DemurError):
            yield f"error {error.code} {error.status}"
    for output in client.get("/v2/models/loans").json()["outputs"]:
        yield f"tensor {output['name']} {output['datatype']}"
    for age in (3900, "old"):  # An abstention and an error, so that every label shows.
        client.post("/predict", json={"features": APPLICANT | {"age": age}})
    for family in text_string_to_metric_families(client.get("/metrics").text):
        for sample in family.samples if family.name.startswith("demur_") else ():
            yield f"metric {sample.name} {family.type}"
            yield from (f"metric {sample.name} label {label}" for label in sample.labels)


def _fields(path, schema, document):
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    items = [schema["items"]] if "items" in schema else []
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *items):
        yield from _fields(path, part, document)
    for name, field in schema.get("properties", {}).items():
        yield path + name
        yield from _fields(f"{path}{name}.", field, document)


def released():
    """Every line of every release."""
    releases = (ROOT / "tests" / "fixtures" / "public-surface").glob("*.txt")
    return {line for path in releases for line in path.read_text().splitlines()} - _CHANGED


if __name__ == "__main__":
    import demur_training

    with serve(LOANS_BUNDLE) as server:
        lines = {*python(demur), *python(demur_training), *commands(), *service(server)}
    print("\n".join(sorted(lines)))
