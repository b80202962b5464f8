"""One service's changes of policy. Change n holds version n."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from demur.contract.policy import Policy, PolicyChange, PolicyState
from demur.store.database import Database
from demur.store.tables import accepted_files, guards, policy_changes, starts


class Policies:
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name
        self._changes = select(policy_changes).where(policy_changes.c.name == name)

    def history(self) -> list[PolicyChange]:
        """Each change of policy, and after it the changes of the promise's state under it."""
        by_guard = select(guards.c.change).filter_by(name=self._name).order_by(guards.c.number)
        with self._database.transaction() as connection:
            rows = [dict(row) for row in connection.execute(self._changes).mappings()]
            rows += connection.scalars(by_guard.where(guards.c.change.is_not(None)))
        return sorted(map(PolicyChange.model_validate, rows), key=lambda change: change.version)

    def latest(self) -> PolicyChange | None:
        with self._database.transaction() as connection:
            return self._latest(connection)

    def accepted(self) -> dict[str, bytes]:
        """The files of the bundle in force, if another at its path has been refused."""
        query = select(accepted_files).where(accepted_files.c.name == self._name)
        with self._database.transaction() as connection:
            return {row.file: row.content for row in connection.execute(query)}

    @contextmanager
    def editing(self) -> Iterator["Edit"]:
        """No other process changes a policy until the block ends, which commits."""
        with self._database.exclusive() as connection:
            yield Edit(self._database, self._name, connection, self._latest(connection))

    def _latest(self, connection: Connection) -> PolicyChange | None:
        newest = self._changes.order_by(policy_changes.c.version.desc()).limit(1)
        row = connection.execute(newest).mappings().first()
        return PolicyChange.model_validate(dict(row)) if row else None


@dataclass
class Edit:
    _database: Database
    _name: str
    _connection: Connection
    latest: PolicyChange | None

    def append(self, state: PolicyState, author: str | None, note: str | None) -> PolicyChange:
        change = PolicyChange(**dict(state), time=datetime.now(UTC), author=author, note=note)
        row = change.model_dump(exclude={"promise"}) | {"name": self._name}
        self._connection.execute(policy_changes.insert(), row)
        return change

    def swap_start_policy(self, policy: Policy | None) -> bool:
        """Store what this start's flags ask for, and return whether the last start's differed."""
        last = self._connection.scalar(select(starts.c.policy).filter_by(name=self._name))
        fields = policy.model_dump() | {"audit_rate": policy.audit_rate} if policy else None
        upsert = self._database.upsert(starts, "policy")
        self._connection.execute(upsert, {"name": self._name, "policy": fields})
        if not (last and policy):
            return bool(last or policy)
        # A row that names no rate does not say whether a zero was written out.
        unsaid = {"audit_rate": None if policy.audit_rate else policy.audit_rate}
        return Policy.model_validate(unsaid | last) != policy

    def keep_accepted(self, files: Mapping[str, bytes]) -> None:
        """Store the files of the bundle in force or, given none, forget them."""
        self._connection.execute(accepted_files.delete().filter_by(name=self._name))
        for file, content in files.items():
            row = {"name": self._name, "file": file, "content": content}
            self._connection.execute(accepted_files.insert(), row)
