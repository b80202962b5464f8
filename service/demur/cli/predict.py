"""`demur predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli.decision_files import write_csv
from demur.cli.options import BundleArgument, CoverageOption, DeviceOption, MaxErrorOption
from demur.datasets import read_for_model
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
    out: Annotated[
        Path | None, Option(help="Write a new CSV file here, in place of printing.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Print one decision per input, as a line of JSON, in input order."""
    predictor = Predictor(bundle, policy=policy_from_flags(coverage, max_error), device=device)
    schema = predictor.bundle.manifest.input
    datasets = [read_for_model(path, schema, labelled=False) for path in inputs]
    failures = []

    def results() -> Iterator[Decision | Failure]:
        for dataset in datasets:
            scored = score_each(predictor, dataset, range(len(dataset)), find_twins=False)
            for row, result in enumerate(scored):
                if isinstance(result, InputError):
                    failures.append(f"{dataset.locate(row)}: {result}")
                    yield Failure.of(result, dataset.ids[row])
                else:
                    yield predictor.decide(result.scores, predictor.active, id=dataset.ids[row])

    if out:
        write_csv(out, results())
    else:
        for result in results():
            print(result.model_dump_json())
    if failures:
        total = sum(map(len, datasets))
        raise DataError(
            f"{len(failures):,} of {total:,} inputs cannot be read; first, {failures[0]}"
        )
