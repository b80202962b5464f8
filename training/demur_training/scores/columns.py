"""Find a table's columns of scores, their classes and their scale."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from demur.base.arrays import Flags, Floats
from demur.base.errors import DataError, listing
from demur.data import Dataset
from demur.data.notation import number_columns, share_of_numbers
from demur.inputs.table.cells import as_category, as_truth, name_key
from demur.inputs.table.columns import NumberColumn
from demur_training.export.graph import Graph, evaluate

logger = logging.getLogger(__name__)

_REACH = 0.5 + 1e-4  # From a half. Arithmetic leaves a probability a little outside 0 to 1.
_AFFIX = r"(p|pr|prob|proba|probability|score|logit|pred)"
_MOST = 0.95
_SHOWN = 5


@dataclass(frozen=True)
class Scale:
    """What a row's scores sum to. One score stands for the second of two classes."""

    total: float | None  # 1 for probabilities, 100 for percentages, and None for logits.

    def fits(self, scores: Floats) -> Flags:
        """(n, columns) -> (n,): whether each row is on this scale."""

        def add_flags(graph: Graph, rows: str) -> str:
            self.add_shares(graph, rows, scores.shape[1])
            return graph.unless_vetoed(graph.cast(rows, np.float32))

        return ~np.isnan(evaluate(add_flags, scores)[:, 0])

    def add_shares(self, graph: Graph, scores: str, width: int) -> str:
        """Divide by the total, with no answer for a row that is not on this scale."""
        if not self.total:
            return scores
        shares = graph.add("Div", scores, self.total)
        graph.veto(graph.add("Greater", graph.add("Abs", graph.add("Sub", shares, 0.5)), _REACH))
        if width > 1:
            gap = graph.add("Abs", graph.add("Sub", graph.add("ReduceSum", shares, [1]), 1.0))
            graph.veto(graph.add("Greater", gap, slack(width)))
        return shares


def slack(width: int) -> float:
    """How far from 1 probabilities may sum, if each was rounded to two decimals."""
    return min(0.005 * width + 1e-6, 0.05)


def match_classes(dataset: Dataset, offered: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Return the classes, and their columns in the same order: all, or the second of two."""
    labels = sorted(set(dataset.labelled_rows()[1]))
    numeric = [name for name in offered if share_of_numbers(dataset.columns[name]) > 0.5]
    found = {label: name for label in labels if (name := _column_of(label, numeric))}
    if not found:
        _check_is_not_top_class(dataset, labels, numeric)
    if len(labels) == 2 and not found and set(map(as_truth, labels)) == {True, False}:
        plain = [name for name in numeric if re.fullmatch(_AFFIX, name_key(name))] or numeric
        if len(plain) == 1:
            _check_reaches_both_classes(dataset, plain[0])
            found = {next(filter(as_truth, labels)): plain[0]}
            logger.info("Taking %r for the score of the class %r", plain[0], *found)
    lacking, names = [label for label in labels if label not in found], list(found.values())
    if len(labels) == 2 and len(found) == 1:
        return (*lacking, *found), names
    if lacking:
        raise DataError(
            f"{dataset.path} has no column of scores for {listing(lacking)}; name each after its "
            f"class. Its columns of numbers are {listing(numeric) or 'none'}"
        )
    # The model may know classes that these rows lack. Their columns complete the probabilities.
    others = [name for name in numeric if name not in names and _are_shares(dataset, name)]
    if not _sum_to_one(dataset, names) and _sum_to_one(dataset, [*names, *others]):
        found |= {name: name for name in others}
    in_file_order = sorted(found, key=lambda label: offered.index(found[label]))
    return tuple(in_file_order), [found[label] for label in in_file_order]


def _check_is_not_top_class(
    dataset: Dataset, labels: Sequence[str], numeric: Sequence[str]
) -> None:
    """Many services give the predicted class and its score, which is not one class's score."""
    cells = {n: [as_category(str(cell)) for cell in each] for n, each in dataset.columns.items()}
    holding = [n for n in cells if len(set(cells[n])) > 1 and set(cells[n]) <= set(labels)]
    for name, score in product(holding, (each for each in numeric if each not in holding)):
        shares = _values(dataset, [NumberColumn.unfitted(score)])[:, 0]
        shares /= 100 if np.nanmax(shares) > 1 else 1
        # The highest of several probabilities is never below their mean.
        if np.nanmin(shares) >= 1 / len(labels) - slack(1) and np.nanmax(shares) <= 1:
            in_order = [cells[name][row] for row in shares.argsort()]
            if len(list(groupby(in_order))) > 2:  # Or else a threshold on the score gives it.
                raise DataError(
                    f"{dataset.path} seems to hold the predicted class in {name!r} and that "
                    f"class's score in {score!r}. Give a column of scores for each class, named "
                    "after it; of two classes, the other has 1 - score"
                )


def _check_reaches_both_classes(dataset: Dataset, name: str) -> None:
    shares = _values(dataset, [NumberColumn.unfitted(name)])
    low, high = np.nanmin(shares), np.nanmax(shares)
    if 0.5 <= low <= high <= 1 or 50 <= low <= high <= 100:
        raise DataError(
            f"{dataset.path}: {name!r} is never below a half, as the predicted class's score is. "
            "Give the score of one class, in a column named after it"
        )


def _column_of(label: str, names: Sequence[str]) -> str | None:
    """`fraud`, or else one such as `p_fraud`, `P(fraud)` or `fraud probability`."""
    own = re.escape(name_key(label))
    for form in (own, rf"{_AFFIX}[ _.(]?{own}\)?|{own}[ _.]{_AFFIX}"):
        fitting = [name for name in names if re.fullmatch(form, name_key(name))]
        if len(fitting) == 1:
            return fitting[0]
    return None


def read_scale(dataset: Dataset, names: Sequence[str]) -> tuple[list[NumberColumn], Scale]:
    """Return the columns, each with the range of the scale, and that scale. Raises DataError."""
    columns = list(number_columns(dataset, names).values())
    scores = _values(dataset, columns)
    for row, place in np.argwhere(np.isnan(scores)):
        raise DataError(f"{dataset.path}: {dataset.locate(row)} has no score in {names[place]!r}")
    is_percent = np.quantile(scores.sum(axis=1), 0.95) > 5 or columns[0].unit == "%"
    total: float | None = 100.0 if is_percent else 1.0
    fits = Scale(total).fits(scores)
    # A few stray values among probabilities are faults. But lone logits can pass for percentages.
    is_clear = fits.mean() >= _MOST and (len(names) > 1 or not is_percent or scores.max() > 50)
    is_mark = len(np.unique(scores[~fits])) == 1  # Such as -1 for no score.
    if not fits.all() and scores.min() < 0 and not (is_clear or is_mark):
        total = None
        if len(names) == 1 and scores.max() <= 0:
            raise DataError(
                f"{dataset.path}: {names[0]!r} is never above 0, as the logarithm of a probability "
                "is. Give the probability itself"
            )
    elif not fits.all():
        row = int(fits.argmin())
        shown = ", ".join(f"{score:g}" for score in scores[row, :_SHOWN])
        raise DataError(
            f"{dataset.path}: the scores of {dataset.locate(row)} sum to {scores[row].sum():g} "
            f"({shown}). Give probabilities that sum to 1, percentages that sum to 100, or logits; "
            "divide one-against-the-rest scores by their sum"
        )
    low, high = (0.0, total) if total else (float(scores.min()), float(scores.max()))
    kind = {None: "logits", 1.0: "probabilities", 100.0: "percentages"}[total]
    logger.info("Reading %s as %s, which requests must send too", listing(names), kind)
    limits = {"has_missing": False, "minimum": low, "maximum": high}
    return [column.model_copy(update=limits) for column in columns], Scale(total)


def _values(dataset: Dataset, columns: Sequence[NumberColumn]) -> Floats:
    """(n, columns), with NaN for a cell that is missing or no number."""
    read = [(c.read_distinct(dataset.columns[c.name]), dataset.columns[c.name]) for c in columns]
    return np.array([[values.get(cell) for cell in cells] for values, cells in read], np.float64).T


def _are_shares(dataset: Dataset, name: str) -> bool:
    return bool(np.all(np.abs(_values(dataset, [NumberColumn.unfitted(name)]) - 0.5) <= 0.5))


def _sum_to_one(dataset: Dataset, names: Sequence[str]) -> bool:
    totals = _values(dataset, [NumberColumn.unfitted(name) for name in names]).sum(axis=1)
    return bool(np.all(np.abs(totals - 1) <= slack(len(names))))
