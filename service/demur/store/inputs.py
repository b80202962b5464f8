"""The inputs that are kept for reviewers. A repeat's is that of the case that it repeats."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from demur.inputs.kind import KeptInput
from demur.store.database import Database, rows_with
from demur.store.tables import decisions, inputs, is_kept, queue
from demur.store.totals import add_to_totals


class Inputs:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    def read(self, decision_ids: Sequence[str], most_bytes: int = 0) -> list[KeptInput | None]:
        """Return the inputs in order, up to the one that passes `most_bytes` in all."""
        id = inputs.c.decision_id
        kept = select(id).where(inputs.c.name == self._name, is_kept)
        with self._database.transaction() as connection:
            cases = self._cases(connection, decision_ids)
            sizes = {
                row.decision_id: row.size
                for row in rows_with(connection, kept.add_columns(inputs.c.size), id, cases)
            }
            wanted = []
            for case in cases:
                wanted.append(case)
                most_bytes -= sizes.get(case, 0)
                if most_bytes < 0:
                    break
            whole = kept.add_columns(inputs.c.media_type, inputs.c.content)
            found = {
                row[0]: KeptInput(*row[1:]) for row in rows_with(connection, whole, id, wanted)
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
        id = decisions.c.decision_id
        query = select(id, decisions.c.repeat_of).where(decisions.c.name == self._name)
        first = {row[0]: row[1] for row in rows_with(connection, query, id, decision_ids)}
        return [first.get(each) or each for each in decision_ids]
