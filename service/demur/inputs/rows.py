"""Turn a row of named values into the model's vector."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from demur.decision import InputWarning
from demur.errors import InputError, listing, suggestion
from demur.inputs.cells import DecimalMark, as_category, as_number, name_key
from demur.inputs.dates import DateOrder, as_days
from demur.inputs.encoded import OUT_OF_RANGE, Encoded
from demur.inputs.later_fields import later_field

Row = Mapping[str, object]

MISSING_CODE = 1

# A number is out of range when it lies beyond the training range by this share of its width.
_RANGE_MARGIN = 0.5
_DATE_MARGIN_DAYS = 3653


class _Column(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    has_missing: bool

    @property
    def _missing_warning(self) -> str | None:
        return None if self.has_missing else "unseen_missing"


class NumberColumn(_Column):
    """Encoded as it is, with NaN for a missing value."""

    type: Literal["number"] = "number"
    minimum: float
    maximum: float

    def encode(self, value: object) -> tuple[float, str | None]:
        """Return the tensor's entry and a warning code."""
        if isinstance(value, bool) and not 0 <= self.minimum <= self.maximum <= 1:
            raise ValueError("expected a number, not a bool")
        number = as_number(value)
        if number is None:
            return math.nan, self._missing_warning
        margin = _RANGE_MARGIN * (self.maximum - self.minimum)
        in_range = self.minimum - margin <= number <= self.maximum + margin
        return number, None if in_range else OUT_OF_RANGE


class DateColumn(_Column):
    """Encoded as days since 1970, held within the training range, with NaN for a missing value.

    Traffic comes after training, so only a date ten years beyond that range is out of it.
    """

    type: Literal["date"] = "date"
    minimum: float
    maximum: float
    order: DateOrder | None = Field(description="What the training file put first, if not years.")

    def encode(self, value: object) -> tuple[float, str | None]:
        """Return the tensor's entry and a warning code."""
        days = as_days(value, self.order)
        if days is None:
            return math.nan, self._missing_warning
        nearest = min(max(days, self.minimum), self.maximum)
        return nearest, None if abs(days - nearest) <= _DATE_MARGIN_DAYS else OUT_OF_RANGE


class CategoryColumn(_Column):
    """Encoded as 0 when unseen, 1 when missing, and from 2 in the order of `categories`."""

    type: Literal["category"] = "category"
    categories: tuple[str, ...]
    exact: bool = later_field(False, "Whether a respelling in case or leading zeros is unseen.")

    @property
    def code_count(self) -> int:
        return len(self.categories) + 2

    def encode(self, value: object) -> tuple[float, str | None]:
        """Return the tensor's entry and a warning code."""
        category = as_category(value)
        if category is None:
            # To a wrapped model, a mark such as "?" can be a category like any other.
            code = self._codes.get(value.strip()) if isinstance(value, str) else None
            return (code, None) if code else (MISSING_CODE, self._missing_warning)
        code = self._codes.get(category) or self._loose_codes.get(_loosen(category))
        return (code, None) if code else (0, "unseen_category")

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories, start=2)}

    @cached_property
    def _loose_codes(self) -> dict[str, int]:
        """Respellings in case or leading zeros, where only one category can be meant."""
        if self.exact:
            return {}
        meanings = Counter(map(_loosen, self.categories))
        return {_loosen(c): code for c, code in self._codes.items() if meanings[_loosen(c)] == 1}


def _loosen(category: str) -> str:
    return category.lstrip("0") if category.isdigit() else category.casefold()


Column = Annotated[NumberColumn | DateColumn | CategoryColumn, Field(discriminator="type")]


class TableSchema(BaseModel):
    """A row as floats (columns,). Scaling and embedding happen inside `classifier.onnx`."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["table"] = "table"
    columns: tuple[Column, ...]
    target: str
    ignored: tuple[str, ...] = Field(default=(), description="Columns left out in training.")
    has_header: bool = Field(default=True, description="Whether the training file had one.")
    decimal_mark: DecimalMark | None = Field(
        default=None, description="The training file's, for files that do not show their own."
    )
    dtype: Literal["float32", "float64"] = later_field("float32", "The tensor's precision.")

    @property
    def format_version(self) -> int:
        """The first bundle format that can hold this schema."""
        is_exact = any(column.type == "category" and column.exact for column in self.columns)
        return 2 if is_exact or self.dtype != "float32" else 1

    def encode(self, row: object) -> Encoded:
        if not isinstance(row, Mapping):
            raise InputError("this model takes features, as an object of column names and values")
        entries, warnings = [], []
        values = self._values_in_order(row)
        for column, (low, high), value in zip(self.columns, self._ranges, values, strict=True):
            if type(value) in (int, float) and low <= value <= high:  # Most values, so no call.
                entries.append(value)
                continue
            try:
                entry, warning = column.encode(value)
            except ValueError as error:
                raise InputError(f"features.{column.name}: {error}") from error
            entries.append(entry)
            if warning:
                warnings.append(InputWarning(code=warning, field=column.name))
        return Encoded(np.array(entries, self.dtype), tuple(warnings))

    def synthetic(self, random: np.random.Generator) -> Encoded:
        """A row within the training ranges, to warm a model or compare devices with."""
        entries = [
            random.integers(c.code_count)
            if c.type == "category"
            else random.uniform(c.minimum, c.maximum)
            for c in self.columns
        ]
        return Encoded(np.array(entries, self.dtype))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def resolve(self, key: str) -> str | None:
        """Return the schema's own spelling of a column, the ignored ones and the target too."""
        return self._spellings.get(key) or self._spellings.get(name_key(key))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        known = (*self.names, *self.ignored, self.target)
        return {spelling: name for name in known for spelling in (name, name_key(name))}

    @cached_property
    def _ranges(self) -> list[tuple[float, float]]:
        """The training range of each column of numbers, and an empty one for the others."""
        return [(c.minimum, c.maximum) if c.type == "number" else (1, 0) for c in self.columns]

    def _values_in_order(self, row: Row) -> list[Any]:
        if tuple(row) == self.names:
            return list(row.values())
        values: dict[str, object] = {}
        for key, value in row.items():
            name = self.resolve(str(key))
            if name is None:
                hint = suggestion(str(key), self.names)
                raise InputError(f"features: unknown column {listing([str(key)])}; {hint}")
            if name in values:
                raise InputError(f"features: column {name!r} is given twice")
            values[name] = value
        if absent := [name for name in self.names if name not in values]:
            raise InputError(f"features: lacks {listing(absent)}; send null for a missing value")
        return [values[name] for name in self.names]
