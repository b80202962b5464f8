"""The inputs that are kept for reviewers. A repeat's is that of the case that it repeats."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from demur.inputs.kind import KeptInput
from demur.store.database import Database, by_decision, rows_with
from demur.store.tables import decisions, inputs, queue
from demur.store.totals import add_to_totals


class Inputs:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    def read(self, decision_ids: Sequence[str], most_bytes: int = 0) -> list[KeptInput | None]:
        """Return the inputs in order, up to the one that passes `most_bytes` in all."""
        id = inputs.c.decision_id
        with self._database.transaction() as connection:
            cases = self._cases(connection, decision_ids)
            sizes = by_decision(connection, self._name, inputs.c.size, cases)
            wanted = []
            for case in cases:
                wanted.append(case)
                most_bytes -= sizes.get(case, 0)
                if most_bytes < 0:
                    break
            found = {
                row.decision_id: KeptInput(row.media_type, row.content)
                for row in rows_with(connection, self._name, id, wanted)
                if row.media_type
            }
        return [found.get(case) for case in wanted]

    def erase(self, decision_id: str) -> None:
        """For good, even if another worker has yet to write it."""
        with self._database.exclusive() as connection:
            [case] = self._cases(connection, [decision_id])
            key = {"name": self._name, "decision_id": case}
            size = connection.scalar(select(inputs.c.size).filter_by(**key)) or 0
            erased = key | {"size": 0, "media_type": None, "content": None}
            connection.execute(self._database.upsert(inputs), erased)
            connection.execute(queue.update().filter_by(**key).values(has_input=False))
            add_to_totals(connection, self._name, input_bytes=-size)

    def _cases(self, connection: Connection, decision_ids: Sequence[str]) -> list[str]:
        first = by_decision(connection, self._name, decisions.c.repeat_of, decision_ids)
        return [first.get(each) or each for each in decision_ids]
