"""Whose state is whose. Without --name, a service's state belongs to its bundle's path."""

import logging
import os
from hashlib import sha256
from pathlib import Path

from sqlalchemy import select

from demur.store.database import Database
from demur.store.tables import starts, totals

logger = logging.getLogger(__name__)


def claim_name(database: Database, given: str | None, bundle: Path) -> str:
    """Return the name that keys the service's rows: the folder's, unless another has that."""
    path = os.path.abspath(bundle)  # noqa: PTH100, since `resolve` would follow a link.
    name = given or Path(path).name
    with database.exclusive() as connection:
        owner = select(starts.c.path)
        usual = name
        if not given and connection.scalar(owner.filter_by(name=name)) not in (None, path):
            name += "-" + sha256(path.encode()).hexdigest()[:8]
        if connection.scalar(owner.filter_by(name=name)) is None:
            if name != usual:
                logger.warning(
                    "Starting with no state. If this bundle has only moved, give --name %s", usual
                )
            row = {"name": name, "path": "" if given else path}
            connection.execute(database.upsert(starts, "path"), row)
            connection.execute(database.upsert(totals, "name"), {"name": name})
    return name
