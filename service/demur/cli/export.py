"""`demur export`."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.base.errors import DataError
from demur.base.progress import track
from demur.cli.remote import UrlOption, connect
from demur.contract.review import ReviewedCase
from demur.data.export import Exported, write_export
from demur.data.weights import REFUSALS
from demur.inputs import InputKind

if TYPE_CHECKING:
    from demur.client.clients import Client

logger = logging.getLogger(__name__)

_CASES_AT_ONCE = 250  # Their inputs are in memory together.


def export(
    out: Annotated[
        Path, Option(help="A .csv file for rows, or a folder for images. Nothing is overwritten.")
    ],
    url: UrlOption = None,
    since: Annotated[
        str | None,
        Option(
            metavar="TIME", help="Such as 2026-03-01 or 2026-03-01T14:00. The default zone is UTC."
        ),
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only decisions before this.")] = None,
    complete: Annotated[
        bool,
        Option("--complete", help="Weigh only the newest span in which every case has a label."),
    ] = False,
) -> None:
    """Write the cases that reviewers have labelled, for `train --add`, `calibrate` or `evaluate`.

    The key is read from DEMUR_REVIEW_KEY, DEMUR_ADMIN_KEY or DEMUR_ADMIN_KEY_FILE.
    """
    with connect(url, "review") as client:
        reviewed = client.get_reviewed_cases(since=since, until=until, complete=complete)
        if not reviewed.cases:
            raise DataError(
                "no case has both a label and a kept input; serve with --keep-inputs, and label "
                "some at /review"
            )
        written = write_cases(client, reviewed.input, reviewed.cases, out)
    print(f"Wrote {len(written):,} cases to {out}")
    marks = Counter(case.weight for case in written)
    for mark, cause in REFUSALS.items():
        if marks[mark]:
            logger.warning(
                "`train --add` can use this export, but `calibrate` and `evaluate` will refuse it: "
                "%d cases are marked %s, since %s.",
                marks[mark],
                mark,
                cause,
            )
    if (span := reviewed.span) and (complete or marks["backlog"]):
        print(
            f"{'The weights are for' if complete else 'Add --complete to weigh only'} the "
            f"{span.cases:,} cases from {span.first:%Y-%m-%d %H:%M:%S} to "
            f"{span.last:%Y-%m-%d %H:%M:%S} UTC, which all have labels."
        )


def write_cases(
    client: "Client", schema: InputKind, cases: Sequence[ReviewedCase], out: Path
) -> list[ReviewedCase]:
    """Fetch the cases' inputs, write an export, and return the cases that it holds."""
    fetched = track(with_inputs(client, cases), "Fetching", len(cases))
    return write_export(out, schema, fetched)


def with_inputs(client: "Client", cases: Sequence[ReviewedCase]) -> Iterator[Exported]:
    for start in range(0, len(cases), _CASES_AT_ONCE):
        some = cases[start : start + _CASES_AT_ONCE]
        for case, source in zip(
            some, client.get_inputs([c.decision_id for c in some]), strict=True
        ):
            if source is None:
                logger.warning("Left out %s, which has just been erased", case.decision_id)
            else:
                yield Exported(case, source)
