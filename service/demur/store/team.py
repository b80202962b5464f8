"""How the reviewers work: each one's pace and agreement, and the classes that they confuse."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import combinations, pairwise
from statistics import median

from sqlalchemy import select

from demur.contract.review import Confusion, Reviewer, Team
from demur.store.database import Database
from demur.store.opinions import histories_of
from demur.store.tables import label_history

_LATEST_LABELS = 10_000
_BREAK_SECONDS = 300


def read_team(database: Database, name: str) -> Team:
    """From the latest labels that bear a name."""
    latest = select(label_history).filter_by(name=name).order_by(label_history.c.time.desc())
    with database.transaction() as connection:
        histories = histories_of(connection.execute(latest.limit(_LATEST_LABELS)))

    times: defaultdict[str | None, list[datetime]] = defaultdict(list)
    agreed: defaultdict[str | None, list[bool]] = defaultdict(list)
    confusions: Counter[tuple[str, str]] = Counter()
    for history in histories.values():
        named = [entry for entry in history.reviews if entry.reviewer]
        for entry in named:
            times[entry.reviewer].append(entry.time)
        for one, other in combinations(named, 2):
            agreed[one.reviewer].append(one.label == other.label)
            agreed[other.reviewer].append(one.label == other.label)
        confusions.update(combinations(sorted({str(entry.label) for entry in named}), 2))

    reviewers = [
        Reviewer(
            reviewer=str(reviewer),
            labels=len(own),
            seconds_per_label=_pace(own),
            compared=len(agreed[reviewer]),
            agreement=sum(agreed[reviewer]) / len(agreed[reviewer]) if agreed[reviewer] else None,
        )
        for reviewer, own in times.items()
    ]
    return Team(
        reviewers=sorted(reviewers, key=lambda each: (-each.labels, each.reviewer)),
        confusions=[Confusion(labels=pair, cases=n) for pair, n in confusions.most_common(10)],
    )


def _pace(times: Sequence[datetime]) -> float | None:
    """Labels that came in one request have one time, and show no pace."""
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(sorted(times))]
    working = [gap for gap in gaps if 0 < gap < _BREAK_SECONDS]
    return median(working) if working else None
