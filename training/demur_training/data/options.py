"""The user's choices. They are stored in the bundle's manifest."""

import operator
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from demur.base.errors import SettingsError, describe
from demur.data.checks.groups import NO_GROUPS

Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Options(BaseModel):
    """What `train` and `wrap` both take."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    target: str | None = None
    drop: Names = ()
    group: str | None = None
    ungrouped: bool = Field(default=False, exclude_if=operator.not_)
    split: Literal["random", "ordered"] = "random"
    has_header: bool = True
    seed: int = Field(default=0, ge=0, lt=2**63)
    examples: bool = Field(default=False, exclude=True)  # Whether the report shows any data.

    @model_validator(mode="before")
    @classmethod
    def _no_groups_is_no_column(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_ungrouped = isinstance(values.get("group"), str) and values["group"] == NO_GROUPS
        return values | {"group": None, "ungrouped": True} if is_ungrouped else values

    @classmethod
    def checked(cls, **values: object) -> Self:
        """Take those of the values that are options. Raises SettingsError for a bad one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise SettingsError(describe(error)) from error


class TrainingOptions(Options):
    """What `train` takes besides."""

    keep: Names = ()
    category: Names = ()
    number: Names = ()
    text: Names = ()
    text_model: str | None = None
    backbone: str | None = None
    image_size: int | None = Field(default=None, ge=8, le=2048)
    fine_tune: bool = False
    int8: bool | None = None
    trees: bool = True
    method: str = "revar"
    epochs: int | None = Field(default=None, ge=1)
    # Set by retraining: the served model's columns, and the newest decisions that were used.
    columns: Names = Field(default=(), exclude=True)
    reviewed_until: str | None = Field(default=None, exclude_if=operator.not_)
    calibrated_until: str | None = Field(default=None, exclude_if=operator.not_)


def as_path(name: str, value: object) -> Path:
    """Check an argument that names a bundle."""
    if not isinstance(value, str | os.PathLike):
        raise SettingsError(f"{name} must be a path, not {type(value).__name__}")
    return Path(value)
