"""The changes of policy, in order. Change n holds version n."""

import os
from pathlib import Path

from demur.api.schemas import PolicyChange


class PolicyLog:
    def __init__(self) -> None:
        self._changes: list[PolicyChange] = []

    def read(self) -> list[PolicyChange]:
        return self._changes

    def append(self, change: PolicyChange) -> bool:
        """Return False, and record nothing, if that version is taken."""
        self._changes.append(change)
        return True


class SharedPolicyLog(PolicyLog):
    """For several processes: a file for each version, which only one of them can create."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def read(self) -> list[PolicyChange]:
        while os.access(path := self._path(len(self._changes) + 1), os.F_OK):
            self._changes.append(PolicyChange.model_validate_json(Path(path).read_bytes()))
        return self._changes

    def append(self, change: PolicyChange) -> bool:
        draft = self._folder / f"draft-{os.getpid()}"
        try:
            draft.write_text(change.model_dump_json(), encoding="utf-8")
            os.link(draft, self._path(change.version))  # Unlike a rename, this never replaces.
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        return True

    def _path(self, version: int) -> str:
        return f"{self._folder}/policy-{version}.json"  # A Path is too slow for every request.
