"""`demur predict`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from demur.base.errors import DataError
from demur.cli.options import (
    BundleArgument,
    CoverageOption,
    DeviceOption,
    MaxErrorOption,
    PolicyOption,
)
from demur.contract.policy_flags import policy_from_flags
from demur.data import Dataset, read_with_ids
from demur.data.csv_output import check_out, new_csv
from demur.data.dataset import chained
from demur.data.decisions import Columns, DecidedChunk, decide_dataset
from demur.inputs import name_key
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
    details: Annotated[bool, Option("--details", help="Add each class's probability.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Print one decision per input, as a line of JSON, in input order."""
    if out:
        check_out(out)
    asked = policy_from_flags(coverage, max_error, policy)
    deployment = Predictor(bundle, policy=asked, device=device).deployment
    for warning in deployment.effective.warnings:
        logger.warning("%s", warning.message)
    schema = deployment.model.schema
    datasets = [read_with_ids(path, schema, id_column, find=bool(out)) for path in inputs]
    kept_names = list(dict.fromkeys(each.group for each in datasets if each.group))
    failures, answered = [], 0
    with ExitStack() as stack:
        write = stack.enter_context(new_csv(out)) if out else None
        for dataset in _with_lone_files_joined(datasets):
            kept = dataset.groups
            # A join on the name id must not meet row numbers.
            ids = kept if id_column or name_key(dataset.group or "") == "id" else dataset.ids
            for chunk in decide_dataset(deployment, dataset):
                errors = chunk.encoded.errors
                failures += [f"{dataset.locate(row)}: {error}" for row, error in errors.items()]
                answered += int(chunk.decided.answered.sum())
                if write:
                    own = {name: kept if name == dataset.group else () for name in kept_names}
                    write(_table(chunk, ids, own, details))
                else:
                    for result in chunk.results(ids, details=details):
                        print(result.model_dump_json())
    total = sum(map(len, datasets))
    if out:
        abstained = total - len(failures) - answered
        logger.info("Wrote %s: %s", out, f"{answered:,} answered, {abstained:,} abstained")
    if failures:
        raise DataError(
            f"{len(failures):,} of {total:,} inputs cannot be read; first, {failures[0]}"
        )


def _table(
    chunk: DecidedChunk,
    ids: Sequence[str | None],
    kept: dict[str, Sequence[str | None]],
    details: bool,
) -> Columns:
    """The user's own columns go last, unless one of ours has the name."""
    places = slice(chunk.places.start, chunk.places.stop)
    columns = {"id": np.array(ids[places], object), **chunk.columns(details=details)}
    for name, cells in kept.items():
        if name_key(name) not in columns:
            columns[name] = np.array(cells[places] or [None] * len(chunk.places), object)
    return columns


def _with_lone_files_joined(datasets: Sequence[Dataset]) -> Iterator[Dataset]:
    """So that many images that are named singly share batches and one progress bar."""
    for has_columns, run in groupby(datasets, lambda each: bool(each.columns or each.group)):
        parts = list(run)
        if has_columns:
            yield from parts
        else:
            ids = [id for part in parts for id in part.ids]
            inputs = chained([part.inputs for part in parts])
            yield Dataset(parts[0].path, parts[0].kind, ids, inputs, [None] * len(ids))
