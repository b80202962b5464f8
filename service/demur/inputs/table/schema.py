"""How a model takes its rows: their columns, and the ways in which one is sent."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field
from pydantic_core import from_json, to_json

from demur.base.arrays import Tensors
from demur.base.errors import InputError, listing, suggestion
from demur.inputs.encoded import EMPTY_TEXT, Batch, Encoded, InputWarning
from demur.inputs.kind import Element, ElementType, InputKind, KeptInput, Occlusion, Preview
from demur.inputs.table.cells import Cell, name_key, plain_value, pseudonym
from demur.inputs.table.column_type import REFUSED, shown_cell
from demur.inputs.table.columns import Column
from demur.inputs.table.text import NGRAMS, TOKENIZER_FILE, TOKENS, TextReader
from demur.inputs.table.visible import without_each_word

_MOST_FAULTS = 20
_MOST_WORDS = 100  # Each costs an explanation one run of the encoder.
_SOME_WORDS = ("my", "order", "is", "late", "please", "help", "with", "the", "bill", "today")


class _Absent(str):
    """Empty text that stands for a column that was left out."""


_ABSENT = _Absent()


class TableSchema(InputKind):
    """A row as a float for each column, with its text beside them if it has any.

    Scaling and embedding happen inside `classifier.onnx`.
    """

    plural = "rows"
    json_field = "features"
    is_large = False
    ragged_tensors = (TOKENS, NGRAMS)
    repeats_are_copies = False
    may_have_continuous_target = True

    kind: Literal["table"] = "table"
    columns: tuple[Column, ...]
    target: str
    ignored: tuple[str, ...] = Field(default=(), description="Columns left out in training.")
    has_header: bool = Field(default=True, description="Whether the training file had one.")
    text: TextReader | None = Field(default=None, description="How its texts are read, as one.")
    carried: tuple[str, ...] = Field(default=(), description="Of `ignored`: reviewers see them.")
    group: str | None = Field(default=None, description="Of `ignored`: kept as a pseudonym.")
    dtype: Literal["float32", "float64"] = Field(default="float32", description="Of the tensor.")

    def encode(self, source: object) -> Encoded:
        if not isinstance(source, Mapping):
            raise InputError("this model takes features, as an object of column names and values")
        entries, warnings, faults, texts = [], [], [], {}
        values = self._values_in_order(source)
        for column, (low, high), value in zip(self.columns, self._ranges, values, strict=True):
            if type(value) in (int, float) and low <= value <= high:  # Most values, so no call.
                entries.append(value)
                continue
            try:
                if column.type == "text":
                    texts[column.name] = column.read(value)
                    entry, warning = column.measure(texts[column.name])
                    warning = "unseen_missing" if value is _ABSENT else warning
                else:
                    entry, warning = column.encode(value)
            except ValueError as error:
                faults.append(f"features.{column.name}: {error}")
                continue
            entries.append(entry)
            if warning:
                warnings.append(InputWarning(code=warning, field=column.name))
        if faults:
            raise InputError("; ".join(faults[:_MOST_FAULTS]))
        tensor = np.array(entries, self.dtype)
        if self.text is None:
            return Encoded(tensor, tuple(warnings))
        # Short texts go first, so that a title is never what is cut.
        text, is_cut = self.text.encode("\n".join(sorted(filter(None, texts.values()), key=len)))
        longest = max(texts, key=lambda name: len(texts[name]))
        if is_cut:
            warnings.append(InputWarning(code="truncated", field=longest))
        if not texts[longest] and len(texts) == len(self.columns):
            warnings = [InputWarning(code=EMPTY_TEXT, field=longest)]
        return Encoded(tensor, tuple(warnings), text=text)

    def encode_columns(self, cells: Mapping[str, Sequence[Cell]]) -> tuple[Batch, set[int]]:
        """Do as `encode` does for each row without text. Also return the places that it refuses."""
        count, refused = len(cells[self.names[0]]), set[int]()
        tensor = np.empty((count, len(self.columns)), self.dtype)
        warnings: list[tuple[InputWarning, ...]] = [()] * count
        for position, column in enumerate(self.columns):
            tensor[:, position], places = column.encode_all(cells[column.name])
            refused.update(places.pop(REFUSED, ()))
            for code in places:
                warning = InputWarning(code=code, field=column.name)
                for place in places[code].tolist():
                    warnings[place] += (warning,)
        return Batch(tensor, warnings, [None] * count), refused

    @property
    def needs_thread(self) -> bool:
        return self.text is not None

    @property
    def suits_gpu(self) -> bool:
        return self.text is not None

    def synthetic(self, random: np.random.Generator) -> Encoded:
        tensor = np.array([column.synthetic(random) for column in self.columns], self.dtype)
        if self.text is None:
            return Encoded(tensor)
        words = random.choice(_SOME_WORDS, random.integers(3, 30))
        return Encoded(tensor, text=self.text.encode(" ".join(words))[0])

    def collate(self, inputs: Iterable[Encoded]) -> Tensors:
        batch = Batch.of(inputs)
        of_text = self.text.collate(list(filter(None, batch.texts))) if self.text else {}
        return {"input": batch.tensor, **of_text}

    def batches(self, inputs: Batch | Sequence[Encoded], most: int) -> Iterator[Sequence[int]]:
        if self.text is None:
            return super().batches(inputs, most)
        return self.text.batches(list(filter(None, Batch.of(inputs).texts)), most)

    def files(self) -> dict[str, bytes]:
        tokenizer = self.text.tokenizer if self.text else ""
        return {TOKENIZER_FILE: tokenizer.encode()} if tokenizer else {}

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        if self.text is None or TOKENIZER_FILE not in files:
            return self
        reader = self.text.model_copy(update={"tokenizer": files[TOKENIZER_FILE].decode()})
        return self.changed(text=reader)

    def changed(self, **fields: object) -> Self:
        """Unlike `model_copy`, this leaves behind what was cached of the old fields."""
        own = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_validate(own | fields)

    def preview(self, source: object) -> Preview:
        assert isinstance(source, Mapping)
        return Preview(features=source)

    @cached_property
    def kept_names(self) -> tuple[str, ...]:
        """The fields that are kept of a row. Any other ignored column may hold a name."""
        return tuple(dict.fromkeys(filter(None, (*self.names, *self.carried, self.group))))

    def kept(self, row: Mapping[str, object]) -> tuple[dict[str, object], list[str]]:
        """Return what reviewers see, and the names of the values that were too long and are cut."""
        given = {self.resolve(str(key)): value for key, value in row.items()}
        columns = dict(zip(self.names, self.columns, strict=True))
        values, cut = {}, []
        for name in self.kept_names:
            value = given.get(name)
            if name not in columns:
                value = plain_value(value) if name in self.carried else pseudonym(value)
            if isinstance(value, str):
                value, most = columns[name].shown(value) if name in columns else shown_cell(value)
                if len(value) > most:
                    value = f"{value[:most]}…"
                    cut.append(name)
            values[name] = value
        return values, cut

    def cells(self, row: Mapping[str, object]) -> list[object]:
        """Return the kept fields as a CSV file must hold them, to be read as the same."""
        values = self.kept(row)[0]
        values |= {column.name: column.as_cell(values[column.name]) for column in self.columns}
        return list(values.values())

    def keep(self, source: object) -> KeptInput:
        assert isinstance(source, Mapping)
        values, cut = self.kept(source)
        content = {"features": values, "cut": cut} if cut else {"features": values}
        return KeptInput("application/json", to_json(content, inf_nan_mode="null"))

    def restore(self, kept: KeptInput) -> object:
        return from_json(kept.content)["features"]

    def occlusions(self, source: object) -> Iterator[Occlusion]:
        """A column gets other values in turn, since a model may never have seen it missing."""
        whole = self.encode(source)
        assert isinstance(source, Mapping)
        row = dict(zip(self.names, self._values_in_order(source), strict=True))
        for position, column in enumerate(self.columns):
            if column.type == "text" and self.text:
                text = column.read(row[column.name])[: self.text.max_characters]
                for word, rest in without_each_word(text, _MOST_WORDS):
                    yield Occlusion(
                        word, [self.encode(row | {column.name: rest})], column=column.name
                    )
                continue
            stand_ins = column.stand_ins()
            tensors = np.tile(whole.tensor, (len(stand_ins), 1))
            tensors[:, position] = stand_ins
            yield Occlusion(column.name, [Encoded(each, text=whole.text) for each in tensors])

    @classmethod
    def from_python(cls, source: object) -> object:
        return cls.to_json(source) if isinstance(source, Mapping) else source

    @classmethod
    def is_source(cls, value: object) -> bool:
        return isinstance(value, Mapping)

    @classmethod
    def to_json(cls, source: Mapping[object, object]) -> dict[str, object]:
        return {str(name): plain_value(value) for name, value in source.items()}

    @classmethod
    def from_json(cls, value: dict[str, object]) -> dict[str, object]:
        return value

    def example(self) -> dict[str, object]:
        return {column.name: column.example() for column in self.columns}

    @property
    def value_count(self) -> int:
        return len(self.columns) + len(self.ignored)

    @property
    def tensor_types(self) -> dict[str, ElementType]:
        return {column.name: column.element_type for column in self.columns}

    def match_tensors(self, names: Sequence[str], datatypes: Sequence[str]) -> list[str]:
        return self._own_names(names, "inputs (each is one column)", "NaN or ''")

    def from_elements(self, elements: Mapping[str, Element]) -> dict[str, object]:
        row: dict[str, object] = {}
        for name, element in elements.items():
            try:
                value = element.decode() if isinstance(element, bytes) else element
            except UnicodeDecodeError:
                raise InputError(f"features.{name}: expected text in UTF-8") from None
            # A binary tensor has no null, so NaN stands for it.
            row[name] = None if value != value else value
        return row

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(c.name for c in self.columns if not (c.type == "text" and c.optional))

    def resolve(self, key: str) -> str | None:
        """Return the schema's own spelling of a column, the ignored ones and the target too."""
        return self._spellings.get(key) or self._spellings.get(name_key(key))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        known = (*self.names, *self.ignored, self.target)
        return {spelling: name for name in known for spelling in (name, name_key(name))}

    @cached_property
    def _ranges(self) -> list[tuple[float, float]]:
        return [column.plain_range for column in self.columns]

    def _values_in_order(self, row: Mapping[str, object]) -> list[Any]:
        if tuple(row) == self.names:
            return list(row.values())
        values = dict(zip(self._own_names(row, "features", "null"), row.values(), strict=True))
        return [values.get(name, _ABSENT) for name in self.names]

    def _own_names(self, given: Iterable[object], where: str, missing: str) -> list[str]:
        """Raises InputError unless each is known and comes once, and no required one is absent."""
        names: dict[str, None] = {}
        for key in map(str, given):
            name = self.resolve(key)
            if name is None:
                hint = suggestion(key, self.names)
                raise InputError(f"{where}: unknown column {listing([key])}; {hint}")
            if name in names:
                raise InputError(f"{where}: column {name!r} is given twice")
            names[name] = None
        if absent := [name for name in self.required if name not in names]:
            lacks = listing(absent)
            raise InputError(f"{where}: lacks {lacks}; send {missing} for a missing value")
        return list(names)
