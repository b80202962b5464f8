"""`demur predict`."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.base.errors import DataError, InputError
from demur.cli.options import (
    BundleArgument,
    CoverageOption,
    DeviceOption,
    MaxErrorOption,
    PolicyOption,
)
from demur.contract.decision import Decision, Failure
from demur.contract.policy_flags import policy_from_flags
from demur.data import Dataset
from demur.data.csv_output import check_out, write_decisions
from demur.data.dataset import chained
from demur.data.readers.id_columns import read_with_ids
from demur.data.scoring import score_in_chunks
from demur.runtime.predictor import Predictor

logger = logging.getLogger(__name__)


def predict(
    bundle: BundleArgument,
    inputs: Annotated[list[Path], Argument(help="Images, folders, lists, .npz files or tables.")],
    coverage: CoverageOption = None,
    max_error: MaxErrorOption = None,
    policy: PolicyOption = None,
    out: Annotated[
        Path | None, Option(help="Write a new CSV file here, in place of printing.")
    ] = None,
    id_column: Annotated[
        str | None,
        Option(help="Take `id` from this column. Unasked, --out keeps one that is named like id."),
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Print one decision per input, as a line of JSON, in input order."""
    if out:
        check_out(out)
    asked = policy_from_flags(coverage, max_error, policy)
    predictor = Predictor(bundle, policy=asked, device=device)
    for warning in predictor.deployment.effective.warnings:
        logger.warning("%s", warning.message)
    schema = predictor.schema
    datasets = [read_with_ids(path, schema, id_column, find=bool(out)) for path in inputs]
    whole, failures, outcomes = _joined(datasets), [], Counter[bool]()

    def results() -> Iterator[Decision | Failure]:
        places = _rows(datasets)
        for chunk in score_in_chunks(predictor, whole, range(len(whole)), find_twins=False):
            located = list(islice(places, len(chunk.inputs)))
            ids = [d.group_as_written(row) if id_column else d.ids[row] for d, row in located]
            decisions = iter(chunk.decisions(predictor.deployment, ids))
            for (dataset, row), id, each in zip(located, ids, chunk.inputs, strict=True):
                if isinstance(each, InputError):
                    failures.append(f"{dataset.locate(row)}: {each}")
                    yield Failure.of(each, id)
                else:
                    decision = next(decisions)
                    outcomes[decision.abstained] += 1
                    yield decision

    if out:
        kept = ({d.group: d.group_as_written(row)} if d.group else {} for d, row in _rows(datasets))
        columns = [dataset.group for dataset in datasets if dataset.group]
        write_decisions(out, zip(results(), kept, strict=True), columns)
        counts = f"{outcomes[False]:,} answered, {outcomes[True]:,} abstained"
        logger.info("Wrote %s: %s", out, counts)
    else:
        for result in results():
            print(result.model_dump_json())
    if failures:
        raise DataError(
            f"{len(failures):,} of {len(whole):,} inputs cannot be read; first, {failures[0]}"
        )


def _rows(datasets: Sequence[Dataset]) -> Iterator[tuple[Dataset, int]]:
    return ((dataset, row) for dataset in datasets for row in range(len(dataset)))


def _joined(datasets: Sequence[Dataset]) -> Dataset:
    """As one, so that many files named singly share batches and one progress bar."""
    first, inputs = datasets[0], chained([dataset.inputs for dataset in datasets])
    ids = [id for dataset in datasets for id in dataset.ids]
    return Dataset(first.path, first.kind, ids, inputs, [None] * len(ids))
