"""The types of column. Each turns one value into an entry of the model's tensor.

This is the one reader of values. It sees a value and what training stored, and nothing else, so a
value means the same in a file, over HTTP and in Python, whatever stands around it.
"""

import math
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from demur.base.arrays import Floats
from demur.base.errors import listing
from demur.inputs.encoded import OUT_OF_RANGE, UNUSUAL_VALUE
from demur.inputs.table.cells import (
    Cell,
    as_category,
    as_truth,
    folded,
    is_missing_number,
    name_key,
)
from demur.inputs.table.column_type import ColumnType
from demur.inputs.table.dates import DateOrder, as_days
from demur.inputs.table.numbers import LONGEST_NUMBER, DecimalMark, read_amount
from demur.inputs.table.visible import visible

MISSING_CODE = 1

# As shares of the training range's width: how far beyond it a number is unusual, and out of range.
_UNUSUAL_MARGIN, _RANGE_MARGIN = 0.05, 0.5
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_DATE_MARGIN_DAYS = 3653
_STAND_INS = 5
_LONGEST_MARK = 10  # Of a missing value, with its padding.
_LONGEST_TEXT = 10_000  # As much as is kept for a reviewer.
_USUAL_GAPS: dict[Cell, Cell] = dict.fromkeys(("", "?", "NA", "N/A", "NULL", "null"), math.nan)
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")  # Quotes and dashes.
_SWAP_MARKS = str.maketrans(".,", ",.")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


class RangeColumn(ColumnType):
    """One whose values have an order. A missing one is encoded as NaN."""

    minimum: float
    maximum: float

    @classmethod
    def unfitted(cls, name: str, **notation: object) -> Self:
        """A column that knows how it is written, and has yet to see its range."""
        fields = {"name": name, "has_missing": True, "minimum": -math.inf, "maximum": math.inf}
        return cls.model_validate(fields | notation)

    @abstractmethod
    def read(self, value: object) -> float | None:
        """Return None for a missing value. Raises ValueError."""

    @abstractmethod
    def show(self, entry: float) -> str:
        """Write an entry for a person."""

    def read_distinct(self, cells: Iterable[Cell]) -> dict[Cell, float | None]:
        """Map each distinct cell that can be read, or is missing, to its value."""
        values = {}
        for cell in dict.fromkeys(cells):
            with suppress(ValueError):
                values[cell] = self.read(cell)
        return values

    def learn(self, cells: Sequence[Cell]) -> dict[str, Any]:
        distinct = set(self.read_distinct(cells).values())
        present = [value for value in distinct if value is not None] or [0.0]
        return {"has_missing": None in distinct, "minimum": min(present), "maximum": max(present)}

    def describe(self, cells: Sequence[Cell]) -> str:
        values = self.read_distinct(cells[:200])
        shown = {str(cell): self.show(value) for cell, value in values.items() if value is not None}
        rewritten = [
            f"{cell!r} is {value}"
            for cell, value in shown.items()
            if cell.removesuffix(".0") != value
        ]
        examples = f"; {', '.join(rewritten[:2])}" if rewritten else ""
        return f"from {self.show(self.minimum)} to {self.show(self.maximum)}{examples}"

    def synthetic(self, random: np.random.Generator) -> float:
        is_missing = self.has_missing and random.random() < 0.25
        return math.nan if is_missing else random.uniform(self.minimum, self.maximum)

    def stand_ins(self) -> Sequence[float]:
        step = (self.maximum - self.minimum) / _STAND_INS
        return [self.minimum + (number + 0.5) * step for number in range(_STAND_INS)]


class NumberColumn(RangeColumn):
    """Encoded as it is written, without its unit: 5.7% is 5.7."""

    element_type = "FP64"

    type: Literal["number"] = "number"
    decimal_mark: DecimalMark = "."
    grouped: bool = Field(default=False, description="Whether the other mark groups thousands.")
    unit: str | None = Field(default=None, description="A currency, or the percent sign.")

    def read(self, value: object) -> float | None:
        if value is None or (isinstance(value, str) and is_missing_number(value)):
            return None
        if isinstance(value, bool | np.bool_) and not self._may_be_boolean:
            raise ValueError("expected a number, not a bool")
        if isinstance(value, str):
            value = self._read_text(value.strip())
        if not isinstance(value, float | int | Real | Decimal | np.bool_):
            raise ValueError(f"expected a number, not a {type(value).__name__}")
        with suppress(OverflowError):
            if abs(float(value)) <= _FLOAT32_MAX:
                return float(value)
        raise ValueError("expected a finite number within ±3.4e38, or null for a missing value")

    def encode(self, value: object) -> tuple[float, str | None]:
        number = self.read(value)
        if number is None:
            return math.nan, self._missing_warning
        low, high = self.minimum, self.maximum
        beyond = max(low - number, number - high)
        if beyond > _RANGE_MARGIN * (high - low):
            return number, OUT_OF_RANGE
        # An income of 50 is near the range 8,000 to 200,000 by its width, and not by its size.
        is_too_small = (low >= 0 and number < low / 2) or (high <= 0 and number > high / 2)
        is_unusual = is_too_small or beyond > _UNUSUAL_MARGIN * (high - low)
        return number, UNUSUAL_VALUE if is_unusual else None

    def show(self, entry: float) -> str:
        return f"{entry:.12g}"

    def example(self) -> float:
        return (self.minimum + self.maximum) / 2

    def as_cell(self, value: object) -> object:
        has_three_decimals = isinstance(value, float) and re.search(r"\.\d{3}$", str(value))
        if self.decimal_mark == "," and has_three_decimals:
            return f"{value}0"  # No group of thousands has four digits.
        return value

    @property
    def plain_range(self) -> tuple[float, float]:
        return self.minimum, self.maximum

    @property
    def _may_be_boolean(self) -> bool:
        return 0 <= self.minimum <= self.maximum <= 1

    def _read_text(self, text: str) -> float:
        amount = read_amount(text)
        if amount is None:
            truth = as_truth(text) if self._may_be_boolean else None
            if truth is None:
                raise ValueError("expected a number, or null for a missing value")
            return truth
        if amount.unit == "%" and self.unit is None:
            raise ValueError("training saw no percentages here; give the number as it did")
        if amount.unit and self.unit not in (None, amount.unit):
            raise ValueError(f"expected a number in {self.unit}, as in training")
        if not amount.is_ambiguous:
            return next(iter(amount.by_mark.values()))
        if not self.grouped and self.decimal_mark not in folded(text):
            raise ValueError(
                f"{text!r} may have decimals or thousands; write it as in training, with "
                f"{self.decimal_mark!r} before decimals and no grouping"
            )
        return amount.by_mark[self.decimal_mark]

    def _plain_numbers(self, cells: Sequence[Cell]) -> Floats:
        texts = [cell for cell in cells if type(cell) is str]
        letters = "".join(texts)
        is_short = max(map(len, texts), default=0) <= LONGEST_NUMBER
        if is_short and letters.isascii() and "_" not in letters:  # Python reads more than we do.
            if self.decimal_mark == ",":
                cells = [c.translate(_SWAP_MARKS) if type(c) is str else c for c in cells]
            with suppress(ValueError, OverflowError):
                return np.fromiter(map(float, map(_USUAL_GAPS.get, cells, cells)), np.float64)
        return super()._plain_numbers(cells)


class DateColumn(RangeColumn):
    """Encoded as days since 1970, held within the training range.

    Traffic comes after training, so only a date ten years beyond that range is out of it.
    """

    type: Literal["date"] = "date"
    order: DateOrder | None = Field(description="What the training file put first, if in doubt.")

    def read(self, value: object) -> float | None:
        return as_days(value, self.order)

    def encode(self, value: object) -> tuple[float, str | None]:
        days = self.read(value)
        if days is None:
            return math.nan, self._missing_warning
        nearest = min(max(days, self.minimum), self.maximum)
        return nearest, None if abs(days - nearest) <= _DATE_MARGIN_DAYS else OUT_OF_RANGE

    def show(self, entry: float) -> str:
        seconds = math.floor(entry * 86_400 + 0.01)
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
        return f"{moment:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC")

    def example(self) -> str:
        return self.show(self.maximum)


class CategoryColumn(ColumnType):
    """Encoded as 0 when unseen, 1 when missing, and from 2 in the order of `categories`."""

    type: Literal["category"] = "category"
    categories: tuple[str, ...]
    exact: bool = Field(default=False, description="Whether a respelling, as in case, is unseen.")
    keeps_decimals: bool = Field(default=False, description="Whether 250 and 250.0 are two codes.")
    keeps_case: bool = Field(default=False, description="Whether training kept a and A apart.")

    @property
    def code_count(self) -> int:
        return len(self.categories) + 2

    def learn(self, cells: Sequence[Cell]) -> dict[str, Any]:
        """Spellings that are one value become one category, under the commonest of them."""
        spellings: Counter[str | None] = Counter()
        for cell, count in Counter(cells).items():
            spellings[self._spelling(cell)] += count
        present = [each for each, _ in spellings.most_common() if each is not None]
        # T, F, Y and N together are more likely four codes.
        letters = {each.casefold() for each in present if len(each) == 1 and each.isalpha()}
        meaning: Callable[[str], object] = folded if self.keeps_case else name_key
        if _are_boolean(present) and len(letters) <= 2 and not self.keeps_case:
            meaning = as_truth
        names: dict[object, str] = {}
        counts: Counter[str] = Counter()
        for each in present:
            counts[names.setdefault(meaning(each), each)] += spellings[each]
        by_frequency = tuple(name for name, _ in counts.most_common())
        return {"has_missing": None in spellings, "categories": by_frequency}

    def encode(self, value: object) -> tuple[float, str | None]:
        if type(value) is str and value in self._codes:  # Most values.
            return self._codes[value], None
        spelling = self._spelling(value)
        if spelling is None:
            # To a wrapped model, a mark such as "?" can be a category like any other.
            code = self._codes.get(value.strip()) if isinstance(value, str) else None
            return (code, None) if code else (MISSING_CODE, self._missing_warning)
        if spelling in self._codes:
            return self._codes[spelling], None
        for loosen, codes in self._respellings:
            if code := codes.get(loosen(spelling)):
                return code, None
        return 0, "unseen_category"

    def spelt(self, cell: Cell) -> Cell:
        """Return the category that a cell is read as, or the cell itself if it is none."""
        code = int(self.encode(cell)[0])
        return self.categories[code - 2] if code > MISSING_CODE else cell

    def describe(self, cells: Sequence[Cell]) -> str:
        return listing((each[:30] for each in self.categories), limit=4)

    def synthetic(self, random: np.random.Generator) -> float:
        return int(random.integers(self.code_count))

    def stand_ins(self) -> Sequence[float]:
        return range(2, self.code_count)[:_STAND_INS] or [MISSING_CODE]

    def example(self) -> str | None:
        return next(iter(self.categories), None)

    def shown(self, value: str) -> tuple[str, int]:
        return (value.strip(), len(value)) if value.strip() in self._codes else super().shown(value)

    def _spelling(self, value: object) -> str | None:
        category = as_category(value)
        is_written = category and self.keeps_decimals and isinstance(value, str) and value.isascii()
        return str(value).strip() if is_written else category

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories, start=2)}

    @cached_property
    def _respellings(self) -> list[tuple[Callable[[str], object], dict[object, int]]]:
        """Ever looser ways to match a value. Each holds where only one category can be meant."""
        ways: list[Callable[[str], object]] = [] if self.exact else [folded, _loosen]
        if not self.exact and _are_boolean(self.categories):
            ways.append(as_truth)
        respellings = []
        for way in ways:
            meanings = Counter(map(way, self.categories))
            codes = {way(name): code for name, code in self._codes.items()}
            respellings.append((way, {key: codes[key] for key in codes if meanings[key] == 1}))
        return respellings


class TextColumn(ColumnType):
    """Its entry is only the logarithm of its length. The schema's `TextReader` reads the words."""

    type: Literal["text"] = "text"
    optional: bool = Field(default=False, description="Whether a row may leave it out.")
    as_written: bool = Field(default=False, description="Whether spacing and a bare &amp; count.")

    def read(self, value: object) -> str:
        """Empty for a missing value. Raises ValueError."""
        is_long = isinstance(value, str) and len(value) > _LONGEST_MARK
        if not (is_long or as_category(value) or value == "?"):
            return ""
        text, longest = self.shown(str(value))
        return text if self.as_written else " ".join(text[:longest].translate(_AS_TYPED).split())

    def shown(self, value: str) -> tuple[str, int]:
        return visible(value, entities=not self.as_written), _LONGEST_TEXT

    def learn(self, cells: Sequence[Cell]) -> dict[str, Any]:
        return {"has_missing": not all(map(self.read, cells))}

    def encode(self, value: object) -> tuple[float, str | None]:
        return self.measure(self.read(value))

    def measure(self, text: str) -> tuple[float, str | None]:
        return (math.log(len(text)), None) if text else (math.nan, self._missing_warning)

    def describe(self, cells: Sequence[Cell]) -> str:
        texts = [text[:40] for text in map(self.read, cells[:50]) if text]
        return f"such as {listing(texts[:2])}"

    def synthetic(self, random: np.random.Generator) -> float:
        return random.uniform(2, 6)

    def stand_ins(self) -> Sequence[float]:
        return ()  # Its words are taken away instead.

    def example(self) -> str:
        return "Where is my order?"


Column = Annotated[
    NumberColumn | DateColumn | CategoryColumn | TextColumn, Field(discriminator="type")
]


def _are_boolean(spellings: Iterable[str]) -> bool:
    return set(map(as_truth, spellings)) == {True, False}


def _loosen(category: str) -> str:
    """Without case, leading zeros or the kind of decimal mark."""
    text = folded(category).casefold()
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    text = as_category(text) or text
    return text.lstrip("0") if text.isdigit() else text
