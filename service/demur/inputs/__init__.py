"""Turn an image or a row into the model's tensor. Training and serving share this code."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import Field

from demur.base.errors import InputError
from demur.inputs.encoded import Batch, Encoded, InputWarning
from demur.inputs.image.decoding import ImageSource
from demur.inputs.image.schema import ImageSchema
from demur.inputs.kind import InputKind
from demur.inputs.table.cells import as_category, name_key, plain_value
from demur.inputs.table.columns import Column
from demur.inputs.table.frames import Frame, frame_columns, is_frame
from demur.inputs.table.schema import TableSchema

__all__ = [
    "Batch",
    "Encoded",
    "Frame",
    "ImageSchema",
    "Input",
    "InputKind",
    "InputSchema",
    "InputWarning",
    "TableSchema",
    "as_category",
    "columns_of",
    "name_key",
    "plain_value",
    "several",
]

Input = ImageSource | Mapping[str, object]
InputSchema = Annotated[ImageSchema | TableSchema, Field(discriminator="kind")]

KINDS: tuple[type[InputKind], ...] = (TableSchema, ImageSchema)


def columns_of(schema: InputKind) -> tuple[Column, ...]:
    """The columns that a model reads, which are none unless it takes rows."""
    return schema.columns if isinstance(schema, TableSchema) else ()


def kind_of(source: object) -> type[InputKind]:
    """Tell the kind of an input from its type, for a caller that has no schema."""
    for kind in KINDS:
        if kind.is_source(source):
            return kind
    raise InputError(
        f"expected a path, bytes, a PIL image or a dictionary, not {type(source).__name__}"
    )


def several(inputs: Iterable[Input] | Frame) -> Iterable[Input]:
    """Take a DataFrame by its rows. Refuse one input in the place of a list."""
    if is_frame(inputs):
        columns = list(frame_columns(inputs))
        names = [column.name for column in columns]
        if len(set(names)) < len(names):
            raise InputError("the DataFrame has two columns of one name; rename or remove one")
        rows = zip(*(column.values for column in columns), strict=True)
        return (dict(zip(names, row, strict=True)) for row in rows)
    if not isinstance(inputs, Iterable) or any(kind.is_single(inputs) for kind in KINDS):
        raise InputError("predict takes a list of inputs; put a single one in a list")
    return inputs
