"""`demur predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument

from demur.cli.options import BundleArgument, CoverageOption, DeviceOption, MaxErrorOption
from demur.datasets import Dataset, read_for_model
from demur.decision import Decision, Failure
from demur.errors import DataError, InputError
from demur.predictor import Predictor
from demur.scoring import score_each
from demur.selection.policy import policy_from_flags


def predict(
    bundle: BundleArgument,
    inputs: Annotated[list[Path], Argument(help="Images, folders, lists, .npz files or tables.")],
    coverage: CoverageOption = None,
    max_error: MaxErrorOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Print one decision per input, as a line of JSON, in input order."""
    predictor = Predictor(bundle, policy=policy_from_flags(coverage, max_error), device=device)
    schema = predictor.bundle.manifest.input
    datasets = [read_for_model(path, schema, labelled=False) for path in inputs]
    failures = []
    for dataset in datasets:
        for row, result in enumerate(_decide(predictor, dataset)):
            print(result.model_dump_json())
            if isinstance(result, Failure):
                failures.append(f"{dataset.locate(row)}: {result.error.message}")
    if failures:
        total = sum(map(len, datasets))
        raise DataError(
            f"{len(failures):,} of {total:,} inputs cannot be read; first, {failures[0]}"
        )


def _decide(predictor: Predictor, dataset: Dataset) -> Iterator[Decision | Failure]:
    for id, result in zip(dataset.ids, score_each(predictor, dataset.inputs), strict=True):
        if isinstance(result, InputError):
            yield Failure.of(result, id)
        else:
            yield predictor.decide(result.scores, predictor.active, id=id)
