"""From a file's labels to classes: find them for training, or match them to a model's."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from demur.base.arrays import Indices
from demur.base.errors import DataError, listing
from demur.data.dataset import Dataset
from demur.data.encoding import OnFinding
from demur.inputs.table.cells import (
    Cell,
    as_category,
    as_truth,
    folded,
    is_missing_number,
    is_number,
)
from demur.inputs.table.visible import writable

logger = logging.getLogger(__name__)

# A rare new class is an honest error of the model. More than this is a file of other labels.
_MAX_UNKNOWN_SHARE = 0.05

_FEW_CASES = 20  # Calibration gets three of them at most.
_SHOWN = 8

_ITEM = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|(-?\d++(?:\.\d++)?)""")
_ITEMS = rf"\s*(?:(?:{_ITEM.pattern})[,\s]*+)*"
_LIST = re.compile(rf"\[{_ITEMS}\]|\((?=['\")]){_ITEMS}\)")
_BETWEEN_LABELS = re.compile(r"\s?[#|;,]\s?")


def read_labels(cells: Sequence[Cell], names: Sequence[str] = ()) -> list[str | None]:
    """With `names`, the cells are their numbers, and any other number is no label."""
    meanings = {cell: _unlisted(as_category(str(cell))) for cell in set(cells)}
    if names:
        named = {str(number): as_category(name) for number, name in enumerate(names)}
        for cell, label in meanings.items():
            is_several = label and _LIST.fullmatch(label)  # It stays, to be refused.
            meanings[cell] = label if is_several else named.get(label or "")
    # Among words NA may be a class, but among numbers or booleans it is no label.
    others = {label for label in meanings.values() if label and not is_missing_number(label)}
    if len(others) > 1 and all(is_number(each) or as_truth(each) is not None for each in others):
        meanings = {cell: label if label in others else None for cell, label in meanings.items()}
    return [meanings[cell] for cell in cells]


def _unlisted(label: str | None) -> str | None:
    """The label in a list of one or none, as JSON, Python or NumPy writes it."""
    if not label or not _LIST.fullmatch(label) or len(items := _ITEM.findall(label)) > 1:
        return label
    if not items:
        return None
    with suppress(ValueError):
        return as_category(writable(str(json.loads(label)[0])))
    return as_category("".join(items[0]))


def with_one_spelling(dataset: Dataset) -> Dataset:
    """Give labels that differ only in case or the like the commonest of their spellings."""
    counts = Counter(filter(None, dataset.labels))
    way_out = f"If that is one class, pass --category {dataset.target}"
    _check_are_single(counts, counts, f"{dataset.path}: ", way_out)
    meaning = as_truth if _are_booleans(counts) else _loosen
    usual: dict[object, str] = {}
    spelt = {label: usual.setdefault(meaning(label), label) for label, _ in counts.most_common()}
    if others := [label for label in spelt if spelt[label] != label]:
        logger.warning(
            "Reading the labels %s as %s; --category %s keeps them apart",
            *(listing(others), listing(map(spelt.__getitem__, others)), dataset.target),
        )
    return replace(dataset, labels=[label and spelt[label] for label in dataset.labels])


def _are_booleans(labels: Iterable[str]) -> bool:
    """Each spelling has its opposite, unlike in T, F and N. Beside others, `on` is a command."""
    spellings = set(map(_loosen, labels))
    truths = Counter(map(as_truth, spellings))
    return None not in truths and truths[True] == truths[False] and "on" not in spellings


def _check_are_single(labels: Iterable[str], known: Collection[str], where: str, hint: str) -> None:
    alone = {_loosen(label).strip("[]{}") for label in known}
    for label in labels:
        parts = _BETWEEN_LABELS.split(_loosen(label).strip("[]{}"))
        # A class's name may hold a comma, but seldom a semicolon.
        are_classes = alone.intersection(parts) if ";" in label else alone.issuperset(parts)
        if _LIST.fullmatch(label) or (len(parts) > 1 and are_classes):
            raise DataError(
                f"{where}{listing([label])} holds several labels, but only one is allowed for "
                f"each input. {hint}"
            )


def class_indices(
    labels: Sequence[str], classes: Sequence[str], *, may_be_new: bool = False
) -> list[int]:
    """Return each label's class, or -1 where the model has no such class.

    Many such labels raise DataError, unless they `may_be_new`, as reviewers' labels may.
    """
    counts = Counter(labels)
    index = {label: _match(label, classes) for label in counts}
    for label, position in index.items():
        if position >= 0 and label != classes[position]:
            logger.warning("Reading the label %r as the class %r", label, classes[position])
    unknown = [label for label, position in index.items() if position < 0]
    if not may_be_new:
        _check_are_single(unknown, classes, "", "Choose one, or leave the cell empty")
    if unknown:
        rows = sum(counts[label] for label in unknown)
        problem = f"{rows:,} inputs have labels that the model lacks: {listing(unknown)}"
        if rows > _MAX_UNKNOWN_SHARE * len(labels) and not may_be_new:
            raise DataError(f"{problem}. Its classes are {listing(classes, limit=20)}")
        logger.warning("%s. They count as errors.", problem)
    return [index[label] for label in labels]


def new_classes(labels: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Return the labels that are none of these classes, however spelt, commonest first."""
    found: list[str] = []
    for label, _ in Counter(labels).most_common():
        if _match(label, classes) < 0 and _match(label, found) < 0:
            found.append(label)
    return found


def _match(label: str, classes: Sequence[str]) -> int:
    if label in classes:
        return classes.index(label)
    # To a model of 0 and 1, "yes" may be either.
    is_clear = _loosen(label) in ("true", "false") or not any(map(is_number, classes))
    meaning = as_truth if is_clear and _are_booleans(classes) else _loosen
    respelt = [i for i, name in enumerate(classes) if meaning(name) == meaning(label)]
    return respelt[0] if len(respelt) == 1 else -1


def _loosen(label: str) -> str:
    plain = folded(label).casefold().removesuffix(".")
    return plain.removeprefix("+") if is_number(plain) else plain


def find_classes(labels: Sequence[str], dataset: Dataset) -> tuple[str, ...]:
    counts = Counter(labels)
    target = f"the column {dataset.target!r}" if dataset.target else str(dataset.path)
    if len(counts) < 2:
        raise DataError(f"{target} has one class, {listing(counts)}; a classifier needs two")
    numeric = all(is_number(label.replace(",", ".", 1)) for label in counts)
    # Numbered image classes can run into the thousands; in a table, so many are a quantity.
    most_numbers = 100 if all(label.lstrip("-").isdecimal() for label in counts) else 20
    if numeric and dataset.kind.may_have_continuous_target and len(counts) > most_numbers:
        raise DataError(
            f"{target} looks continuous, with {len(counts):,} different numbers; Demur "
            "classifies, so group them into classes first"
        )
    if len(counts) > max(20, len(labels) / 2):
        raise DataError(f"{target} has {len(counts):,} classes for only {len(labels):,} examples")
    by_value = all(map(is_number, counts))
    return tuple(sorted(counts, key=lambda label: (float(label) if by_value else 0, label)))


def report_small_classes(
    classes: Sequence[str], labels: Indices, clusters: Indices, report: OnFinding
) -> None:
    cases = np.bincount(np.unique(np.column_stack([labels, clusters]), axis=0)[:, 0])
    small = [f"{classes[i]!r} ({cases[i]})" for i in np.argsort(cases) if cases[i] < _FEW_CASES]
    if small:
        more = f" and {len(small) - _SHOWN:,} more" if len(small) > _SHOWN else ""
        report(
            f"Classes too small to calibrate, with under {_FEW_CASES} independent cases: "
            f"{', '.join(small[:_SHOWN])}{more}. Add examples, or merge them into others."
        )
