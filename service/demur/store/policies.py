"""One service's changes of policy. Change n holds version n."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from demur.contract.policy import Policy, PolicyChange, PolicyState
from demur.store.database import Database
from demur.store.tables import accepted_files, guards, policy_changes, starts


class Policies:
    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name
        self._changes = select(policy_changes).where(policy_changes.c.name == name)

    def history(self) -> list[PolicyChange]:
        """Each change of policy, and after it the changes of the promise's state under it."""
        by_guard = select(guards.c.change).filter_by(name=self.name).order_by(guards.c.number)
        with self.database.transaction() as connection:
            rows = [dict(row) for row in connection.execute(self._changes).mappings()]
            rows += connection.scalars(by_guard.where(guards.c.change.is_not(None)))
        return sorted(map(PolicyChange.model_validate, rows), key=lambda change: change.version)

    def latest(self) -> PolicyChange | None:
        with self.database.transaction() as connection:
            return self._latest(connection)

    def accepted(self) -> dict[str, bytes]:
        """The files of the bundle in force, if another at its path has been refused."""
        query = select(accepted_files).where(accepted_files.c.name == self.name)
        with self.database.transaction() as connection:
            return {row.file: row.content for row in connection.execute(query)}

    @contextmanager
    def editing(self) -> Iterator["Edit"]:
        """No other process changes a policy until the block ends, which commits."""
        with self.database.exclusive() as connection:
            yield Edit(self, connection, self._latest(connection))

    def _latest(self, connection: Connection) -> PolicyChange | None:
        newest = self._changes.order_by(policy_changes.c.version.desc()).limit(1)
        row = connection.execute(newest).mappings().first()
        return PolicyChange.model_validate(dict(row)) if row else None


class Edit:
    def __init__(
        self, policies: Policies, connection: Connection, latest: PolicyChange | None
    ) -> None:
        self._policies = policies
        self._connection = connection
        self.latest = latest

    def append(self, state: PolicyState, author: str | None, note: str | None) -> PolicyChange:
        change = PolicyChange(**dict(state), time=datetime.now(UTC), author=author, note=note)
        row = change.model_dump(exclude={"promise"}) | {"name": self._policies.name}
        self._connection.execute(policy_changes.insert(), row)
        return change

    def swap_start_policy(self, policy: Policy | None) -> bool:
        """Store what this start's flags ask for, and return whether the last start's differed."""
        name = self._policies.name
        last = self._connection.scalar(select(starts.c.policy).where(starts.c.name == name))
        fields = policy.model_dump() | {"audit_rate": policy.audit_rate} if policy else None
        upsert = self._policies.database.upsert(starts, "policy")
        self._connection.execute(upsert, {"name": name, "policy": fields})
        if not (last and policy):
            return bool(last or policy)
        # A row that names no rate does not say whether a zero was written out.
        unsaid = {"audit_rate": None if policy.audit_rate else policy.audit_rate}
        return Policy.model_validate(unsaid | last) != policy

    def keep_accepted(self, files: Mapping[str, bytes]) -> None:
        """Store the files of the bundle in force or, given none, forget them."""
        name = self._policies.name
        self._connection.execute(accepted_files.delete().where(accepted_files.c.name == name))
        for file, content in files.items():
            row = {"name": name, "file": file, "content": content}
            self._connection.execute(accepted_files.insert(), row)
