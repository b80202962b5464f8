"""Turn an image or a row into the model's tensor. Training and serving share this code."""

from typing import Annotated

from pydantic import Field

from demur.inputs.encoded import Encoded
from demur.inputs.images import ImageSchema, ImageSource
from demur.inputs.rows import Row, TableSchema

Input = ImageSource | Row
InputSchema = Annotated[ImageSchema | TableSchema, Field(discriminator="kind")]

__all__ = ["Encoded", "ImageSchema", "Input", "InputSchema", "TableSchema"]
