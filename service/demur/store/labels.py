"""The labels that people give. A correction adds to a decision's history, and erases nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, select

from demur.contract.review import Feedback, GivenLabel
from demur.store.database import Database
from demur.store.events import Events
from demur.store.tables import label_history, labels

_IDS_A_QUERY = 900  # Within what any SQLite takes.


class Labels:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    def add(self, items: Sequence[Feedback], classes: Collection[str]) -> None:
        """Store all or none. `classes` are the model's, by which new ones are known."""
        now, entries = datetime.now(UTC), []
        with self._database.exclusive() as connection:
            histories = read_history(connection, self._name, [item.decision_id for item in items])
            for item in items:
                history = histories[item.decision_id]
                given = GivenLabel.model_validate(item.model_dump() | {"time": now})
                if _is_news(given, history):
                    history.append(given)
                    key = self._key(item.decision_id) | {"number": len(history)}
                    entries.append(key | given.model_dump())
            if not entries:
                return
            connection.execute(label_history.insert(), entries)

            standing = {id: _standing(history) for id, history in histories.items()}
            rows = [
                self._key(id) | _summary(each, classes) for id, each in standing.items() if each
            ]
            if rows:
                connection.execute(self._database.upsert(labels), rows)
            Events(self._database, self._name).add(
                connection,
                "case.labelled",
                [{"decision_id": id} for id in dict.fromkeys(e["decision_id"] for e in entries)],
            )
            bare = [{"id": id} for id, each in standing.items() if not each]
            if bare:
                ours = labels.c.name == self._name, labels.c.decision_id == bindparam("id")
                connection.execute(labels.delete().where(*ours), bare)

    def current(self, decision_id: str) -> str | None:
        query = select(labels.c.label).filter_by(**self._key(decision_id))
        with self._database.transaction() as connection:
            label: str | None = connection.scalar(query)
        return label

    def new_classes(self) -> list[str]:
        """The standing labels that the model lacked when they were given."""
        new_class = labels.c.new_class
        query = (
            select(new_class).distinct().where(labels.c.name == self._name, new_class.is_not(None))
        )
        with self._database.transaction() as connection:
            return sorted(connection.scalars(query))

    def _key(self, decision_id: str) -> dict[str, object]:
        return {"name": self._name, "decision_id": decision_id}


def read_history(
    connection: Connection, name: str, decision_ids: Sequence[str]
) -> defaultdict[str, list[GivenLabel]]:
    """Return each decision's labels, oldest first."""
    histories: defaultdict[str, list[GivenLabel]] = defaultdict(list)
    query = select(label_history).where(label_history.c.name == name).order_by("number")
    distinct = sorted(set(decision_ids))
    for start in range(0, len(distinct), _IDS_A_QUERY):
        wanted = label_history.c.decision_id.in_(distinct[start : start + _IDS_A_QUERY])
        for row in connection.execute(query.where(wanted)).mappings():
            histories[row["decision_id"]].append(GivenLabel.model_validate(dict(row)))
    return histories


def _standing(history: Sequence[GivenLabel]) -> list[GivenLabel]:
    """The labels that have not been taken back."""
    standing: list[GivenLabel] = []
    for given in history:
        standing = standing[:-1] if given.label is None else [*standing, given]
    return standing


def _is_news(given: GivenLabel, history: Sequence[GivenLabel]) -> bool:
    """A label that is sent twice, as after a lost reply, is stored once."""
    if given.label is None:
        return bool(_standing(history))
    return not history or history[-1].model_copy(update={"time": given.time}) != given


def _summary(standing: Sequence[GivenLabel], classes: Collection[str]) -> dict[str, object]:
    last = standing[-1]
    review = next((each for each in reversed(standing) if each.source == "review"), None)
    return {
        "label": last.label,
        "time": last.time,
        "reviewed": review.label if review else None,
        "assisted": review.assisted if review else None,
        "new_class": None if last.label in classes else last.label,
    }
