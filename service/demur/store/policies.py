"""One service's changes of policy. Change n holds version n."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from demur.contract.policy import Policy, PolicyChange, PolicyState
from demur.store.database import Database
from demur.store.tables import policy_changes, starts


class Policies:
    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name
        self._changes = select(policy_changes).where(policy_changes.c.name == name)

    def history(self) -> list[PolicyChange]:
        with self.database.transaction() as connection:
            rows = connection.execute(self._changes.order_by(policy_changes.c.version)).mappings()
            return [PolicyChange.model_validate(dict(row)) for row in rows]

    def latest(self) -> PolicyChange | None:
        with self.database.transaction() as connection:
            return self._latest(connection)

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
        row = change.model_dump() | {"name": self._policies.name}
        self._connection.execute(policy_changes.insert(), row)
        return change

    def swap_start_policy(self, policy: Policy | None) -> Policy | None:
        """Store what this start's flags ask for, and return what the last start's did."""
        name = self._policies.name
        last = self._connection.scalar(select(starts.c.policy).where(starts.c.name == name))
        row = {"name": name, "policy": policy.model_dump() if policy else None}
        self._connection.execute(self._policies.database.upsert(starts, "policy"), row)
        return Policy.model_validate(last) if last else None
