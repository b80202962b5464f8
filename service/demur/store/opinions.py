"""A decision's history of labels, and which of them stands.

An *opinion* comes from a reviewer's turn at a case. The first stands until two others agree on
another label. Any other label is a correction, and stands at once.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row

from demur.contract.review import Feedback, Source, StandingLabel
from demur.store.database import rows_with
from demur.store.tables import label_history


@dataclass
class Entry:
    """The columns of `label_history`, in order, after the service and the decision."""

    number: int
    label: str | None
    reviewer: str | None
    note: str | None
    source: Source
    assisted: bool
    time: datetime
    opinion: bool
    taken_back: bool
    key: str | None


class History(list[Entry]):
    """Oldest first."""

    @property
    def live(self) -> list[Entry]:
        return [entry for entry in self if entry.label is not None and not entry.taken_back]

    @property
    def reviews(self) -> list[Entry]:
        """Each person's last word, complaints apart, in the order in which they first spoke."""
        return list({e.reviewer: e for e in self.live if e.source == "review"}.values())

    @property
    def reviewed(self) -> Entry | None:
        """The label that stands if complaints are left out."""
        if correction := self._correction():
            return correction
        votes = Counter(entry.label for entry in self.reviews)
        return max(self.reviews, key=lambda entry: votes[entry.label], default=None)

    @property
    def standing(self) -> Entry | None:
        live = self.live
        return live[-1] if live and live[-1].source == "complaint" else self.reviewed

    def feed_entry(self, decision_id: str, id: str | None, time: datetime) -> StandingLabel:
        """For the case or a repeat of it. If no label stands, the last entry is the undo."""
        said = self.standing or self[-1]
        return StandingLabel(
            decision_id=decision_id, id=id, label=said.label, reviewer=said.reviewer, time=time
        )

    def wants_another_opinion(self, *, is_drawn: bool, answer: str | None) -> bool:
        """`answer` is the model's, for an audit."""
        opinions = [entry.label for entry in self.reviews]
        if self._correction():
            return False
        if len(opinions) == 1:
            return is_drawn or answer not in (None, opinions[0])
        return len(opinions) == 2 and opinions[0] != opinions[1]

    def add(self, item: Feedback, time: datetime, *, has_turn: bool, has_asked: bool) -> bool:
        """Return whether anything is new. What is sent twice, as after a lost reply, counts once.

        `has_turn` says that the queue gave the case to this reviewer, or wants their opinion, and
        `has_asked` that they asked for the model's guess.
        """
        if item.key is not None and any(entry.key == item.key for entry in self):
            return False
        own = [entry for entry in self if not item.reviewer or entry.reviewer == item.reviewer]
        has_seen = has_asked or any(each.assisted for each in own if item.reviewer)
        has_withdrawn = bool(item.reviewer and own) and not History(own).live
        entry = Entry(
            len(self) + 1,
            item.label,
            item.reviewer,
            item.note,
            item.source,
            item.assisted or (has_seen and item.label is not None),
            time,
            opinion=has_turn or not self.reviews or (has_withdrawn and own[0].opinion),
            taken_back=False,
            key=item.key,
        )
        if item.key is None and self._repeats(entry, own):
            return False
        if item.label is None and (live := History(own).live):
            live[-1].taken_back = True
        self.append(entry)
        return True

    def _repeats(self, entry: Entry, own: list[Entry]) -> bool:
        if entry.label is None:
            return not History(own).live or bool(entry.reviewer and own[-1].label is None)
        for earlier in reversed(self):
            is_anothers_opinion = earlier.opinion and earlier.reviewer != entry.reviewer
            if not is_anothers_opinion or earlier.source == "complaint":
                return not earlier.taken_back and _said(earlier) == _said(entry)
        return False

    def _correction(self) -> Entry | None:
        corrections = [e for e in self.live if e.source == "review" and not e.opinion]
        return corrections[-1] if corrections else None


def _said(entry: Entry) -> tuple[object, ...]:
    return entry.label, entry.reviewer, entry.note, entry.source, entry.assisted


def read_histories(
    connection: Connection, name: str, decision_ids: Collection[str]
) -> defaultdict[str, History]:
    return histories_of(rows_with(connection, name, label_history.c.decision_id, decision_ids))


def histories_of(rows: Iterable[Row[*tuple[Any, ...]]]) -> defaultdict[str, History]:
    histories: defaultdict[str, History] = defaultdict(History)
    for _, decision_id, *values in sorted(rows, key=lambda row: row.number):
        histories[decision_id].append(Entry(*values))
    return histories
