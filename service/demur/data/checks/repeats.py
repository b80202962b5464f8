"""Tell copies of a case from separate cases that happen to be equal.

Calibration must stand for the traffic, in which common rows and short messages come again and
again. But a copy is no new evidence, and on both sides of a split it flatters the model. Equal
images are copies. Equal rows are copies only where chance cannot explain them.
"""

from collections.abc import Callable

import numpy as np

from demur.base.arrays import Digests, Flags, Indices
from demur.bundle.seen import find_known, rank_among_equals
from demur.data import Dataset
from demur.data.checks.groups import id_columns, index_columns
from demur.data.encoding import OnFinding
from demur.inputs import InputSchema

# A data set, the places of its readable inputs, and their digests.
Digested = tuple[Dataset, Indices, Digests]

_MANY_REPEATS = 0.05
_BLOCK = 10  # So many different rows do not recur in order by chance, even among millions.
_SHOWN = 3
_FEWEST_DRAWN = 20
_FEWEST_REPEATS = 0.25  # For each distinct row.
_MOST_SHARED = 0.1
_FAR_MORE = 10


def find_copies(dataset: Dataset, schema: InputSchema, rows: Indices, digests: Digests) -> Indices:
    """For each of these inputs, return the place among them of its original, or else its own.

    A copy has its original's label too.
    """
    labels = [dataset.labels[row] for row in rows.tolist()]
    keys = _first_equal(digests.tolist(), labels)
    places = np.arange(len(rows))
    if dataset.kind.repeats_are_copies or np.array_equal(keys, places):
        return keys
    ids, index = (
        [[column[row] for row in rows.tolist()] for column in columns.values()]
        for columns in (id_columns(dataset, schema), index_columns(dataset))
    )
    originals = _by_id(keys, ids or index) if ids or index else places.copy()
    # Resampling copies a row's ids with it, though it may renumber an index.
    named = _first_equal(keys.tolist(), *ids)
    for find, equal in ((_by_block, keys), (_by_count, named)):
        left = np.flatnonzero(originals == places)
        originals[left] = left[find(equal[left])]
    left = np.flatnonzero(originals == places)
    inputs = _first_equal(digests.tolist(), *ids)
    drawn = left[_is_oversampled(inputs[left], _first_equal(labels)[left])]
    originals[drawn] = named[drawn]
    return originals


def _first_equal(*columns: list[int] | list[str | None]) -> Indices:
    first: dict[tuple[object, ...], int] = {}
    keys = enumerate(zip(*columns, strict=True))
    return np.array([first.setdefault(key, place) for place, key in keys], np.int64)


def _by_id(keys: Indices, ids: list[list[str | None]]) -> Indices:
    """Equal rows with equal ids, if these name cases. A customer's id comes with other rows too."""
    places = np.arange(len(keys))
    has_id = np.array([any(each) for each in zip(*ids, strict=True)])
    first = np.where(has_id, _first_equal(*ids), places)
    recurring, varying = np.unique(first[first != places]), np.unique(first[keys != keys[first]])
    if len(varying) > len(recurring) / 5:
        return places
    return np.where(has_id, _first_equal(keys.tolist(), *ids), places)


def _by_block(keys: Indices | Digests) -> Indices:
    """Runs of rows that came earlier in the same order, as when exports overlap."""
    originals, values = np.arange(len(keys)), keys.tolist()
    starts: dict[int, int] = {}
    start = 0
    while start + _BLOCK <= len(values):
        earlier = starts.setdefault(hash(tuple(values[start : start + _BLOCK])), start)
        end = start
        while (
            earlier < start and end < len(values) and values[end] == values[end - start + earlier]
        ):
            end += 1
        if len(set(values[start:end])) >= _BLOCK:
            originals[start:end] -= start - earlier
        start = max(end, start + 1)
    return originals


def _by_count(keys: Indices) -> Indices:
    """Rows that were multiplied and then shuffled, which leaves them too evenly repeated.

    In a sample of any traffic, the numbers N of rows that occur k times are a mixture of Poisson
    distributions, and so N[k]^2 is at most (1 + 1/k) N[k-1] N[k+1].
    """
    _, key, counts = np.unique(keys, return_inverse=True, return_counts=True)
    times = np.gcd.reduce(counts) if len(counts) >= 2 * _BLOCK else 1
    numbers = np.bincount(counts // times, minlength=counts.max() + 2)
    low, high = np.maximum(np.sqrt(numbers) - 1.5, 0) ** 2, (np.sqrt(numbers) + 1.5) ** 2
    k = np.arange(2, len(numbers) - 1)
    too_many = k[low[k] ** 2 > (1 + 1 / k) * high[k - 1] * high[k + 1]]
    folds = np.where(np.isin(counts // times, too_many), counts, times)
    return _first_equal(key.tolist(), (rank_among_equals(keys) // folds[key]).tolist())


def _is_oversampled(inputs: Indices, labels: Indices) -> Flags:
    """Flag the rows of each class that was drawn again at random.

    Traffic repeats too, but some rows far more than others, and in every class. Where the columns
    are merely coarse, the same rows also come under other labels.
    """
    rows = {label: np.unique(inputs[labels == label], return_counts=True) for label in set(labels)}
    drawn = []
    for label, (distinct, counts) in rows.items():
        repeats = counts.mean() - 1
        is_even = counts.var() <= 2 * repeats  # A Poisson count's variance is its mean.
        if len(distinct) < _FEWEST_DRAWN or repeats < _FEWEST_REPEATS or not is_even:
            continue
        is_shared = np.isin(distinct, inputs[labels != label]).mean() > _MOST_SHARED
        if not is_shared and any(_repeats_far_more(counts, other) for _, other in rows.values()):
            drawn.append(label)
    return np.isin(labels, drawn)


def _repeats_far_more(counts: Indices, others: Indices) -> bool:
    """Each counts one class's distinct rows. Neither class's size may explain the difference."""
    by_row = counts.mean() - 1 > _FAR_MORE * (others.mean() - 1)
    # The chance that two rows are equal. One more pair keeps a small class from showing none.
    own, other = ((each @ (each - 1) + 2) / each.sum() ** 2 for each in (counts, others))
    return bool(by_row and own > _FAR_MORE * other)


def pair_copies(schema: InputSchema, known: Digests, digests: Digests) -> Indices:
    """For each input of one data set, return the place of its original in another, or -1."""
    if schema.repeats_are_copies:
        ranks, is_copy = np.zeros(len(digests), np.int64), np.isin(digests, known)
    else:
        ranks, is_copy = rank_among_equals(digests), find_known(digests, known)
    places = {
        pair: at
        for at, pair in enumerate(zip(known.tolist(), rank_among_equals(known), strict=True))
    }
    pairs = zip(digests.tolist(), ranks, strict=True)
    originals = np.where(is_copy, [places.get(pair, -1) for pair in pairs], -1)
    in_blocks = _by_block(np.concatenate([known, digests]))[len(known) :]
    return np.where(in_blocks < len(known), in_blocks, originals).astype(np.int64)


def in_conflict(digests: Digests, labels: Indices) -> Flags:
    """Flag each input that also stands under another label."""
    _, first, twins = np.unique(digests, return_index=True, return_inverse=True)
    return np.isin(twins, twins[labels != labels[first[twins]]])


def report_repeats(data: Digested, labels: Indices, originals: Indices, report: OnFinding) -> None:
    dataset, rows, digests = data

    def examples(firsts: Indices, which: Indices, name: Callable[[int], str]) -> str:
        pairs = zip(rows[firsts[which[:_SHOWN]]], rows[which[:_SHOWN]], strict=True)
        return "; ".join(f"{name(one)} and {name(other)}" for one, other in pairs)

    def with_label(row: int) -> str:
        return f"{dataset.locate(row)} ({dataset.labels[row]!r})"

    places, first = np.arange(len(rows)), _first_equal(digests.tolist())
    if dataset.kind.repeats_are_copies:
        originals = first
    copies = np.flatnonzero(originals != places)
    if len(copies):
        shown = examples(originals, copies, dataset.locate)
        report(f"Duplicate inputs: {len(copies):,}, such as {shown}. Each case counts once.")
    equal = np.flatnonzero((first != places) & (originals == places))
    if len(equal) > _MANY_REPEATS * len(rows):
        shown = examples(first, equal, dataset.locate)
        report(f"Equal rows that count as separate cases: {len(equal):,}, such as {shown}.")
    disputed = np.flatnonzero(labels != labels[first])
    if len(disputed):
        count, shown = len(np.unique(first[disputed])), examples(first, disputed, with_label)
        report(f"Inputs with conflicting labels: {count:,}, such as {shown}.")


def report_overlap(schema: InputSchema, one: Digested, other: Digested, report: OnFinding) -> None:
    (dataset, rows, digests), (other_dataset, other_rows, other_digests) = one, other
    originals = pair_copies(schema, digests, other_digests)
    theirs = np.flatnonzero(originals >= 0)
    if not len(theirs):
        return
    examples = "; ".join(
        f"{dataset.locate(rows[originals[index]])} is {other_dataset.locate(other_rows[index])}"
        for index in theirs[:_SHOWN]
    )
    name = "its test part" if other_dataset.path == dataset.path else other_dataset.path
    report(
        f"Overlap: {len(set(originals[theirs])):,} of the {len(rows):,} inputs of {dataset.path} "
        f"are also in {name}, where they are {len(theirs):,} of {len(other_rows):,}. For example, "
        f"{examples}."
    )
