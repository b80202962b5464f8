"""Recognise the cases that a model learned from, among traffic that repeats some by chance."""

from collections import Counter
from typing import cast

import numpy as np
from scipy.special import bdtrc

from demur.base.arrays import Digests, Flags, Indices
from demur.bundle.format import Bundle

SOURCE = "source_checksum"  # In a manifest's settings: the `checksum` of the training file.

_CHANCE = 0.001


def find_seen(bundle: Bundle, digests: Digests) -> Flags:
    """Flag the inputs that are copies of cases that the model learned from."""
    manifest, is_equal = bundle.manifest, np.isin(digests, bundle.seen)
    if manifest.input.repeats_are_copies:
        return is_equal
    # Whole, the training file is known again even if it is too coarse to have rare rows.
    is_copy = np.zeros(len(digests), np.bool_)
    length, total = cast(list[int], manifest.settings.get(SOURCE, [len(digests) + 1, 0]))
    sums = np.append(0, np.cumsum((digests >> 32).astype(np.int64)))
    for start in np.flatnonzero(sums[length:] - sums[:-length] == total)[:1]:
        is_copy[start : start + length] = True
    learned = sum(part.rows for role, part in manifest.data.items() if role != "calibration")
    uncounted = max(learned - len(bundle.seen), 0)
    is_copy[~is_copy] = find_known(digests[~is_copy], bundle.seen, uncounted)
    return is_copy & is_equal


def checksum(digests: Digests) -> list[int]:
    """A length and a sum, by which `find_seen` knows these inputs in any order."""
    return [len(digests), int(np.sum(digests >> 32))]


def find_known(digests: Digests, known: Digests, uncounted: int = 0) -> Flags:
    """Flag copies of the `known` cases, of which `uncounted` more repeat one that is listed.

    Rare rows tell whether there are any. If N1 known rows occur once and N2 twice, then by Good
    and Turing fresh traffic brings 2 N2 of the former for every N1 rows that are new.
    """
    counts = Counter(known.tolist())
    numbers = Counter(counts.values())
    distinct, key, sizes = np.unique(digests, return_inverse=True, return_counts=True)
    times_known = np.array([counts[digest] for digest in distinct.tolist()], np.int64)
    matched, rare = np.sum(times_known == 1), np.sum(times_known <= 1)
    once, twice = max(numbers[1] - uncounted, 0), numbers[2] + uncounted
    if len(counts) < len(known) + uncounted:
        twice = (np.sqrt(twice) + 1) ** 2  # These numbers are chance's too.
    expected = 2 * twice / max(once + 2 * twice, 1)
    if not matched or bdtrc(matched - 1, rare, expected) > _CHANCE:
        return np.zeros(len(digests), np.bool_)
    # Common rows hold the same share of copies as rare ones.
    share = (matched / rare - expected) / (1 - expected)
    return np.asarray((times_known[key] > 0) & (rank_among_equals(digests) < share * sizes[key]))


def rank_among_equals(keys: Indices | Digests) -> Indices:
    """How many equal keys come before each."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks
