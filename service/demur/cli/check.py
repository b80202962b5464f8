"""`demur check`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli.options import (
    CategoryOption,
    DataArgument,
    DropOption,
    GroupOption,
    KeepOption,
    NoHeaderOption,
    NumberOption,
    TargetOption,
    TextOption,
)
from demur.cli.terminal import printable
from demur.data import held_out_parts, read_for_training
from demur.data.checks import ColumnChoices, infer_schema, inspect
from demur.data.checks.groups import NO_GROUPS, grouped
from demur.inputs import ImageSchema, InputSchema

# Images are compared as a model sees them. This is the smallest default size for one.
_IMAGE_SIZE = 112


def check(
    data: DataArgument,
    against: Annotated[
        Path | None, Option(help="Other data, such as a test set, to search for the same inputs.")
    ] = None,
    target: TargetOption = None,
    drop: DropOption = None,
    keep: KeepOption = None,
    category: CategoryOption = None,
    number: NumberOption = None,
    text: TextOption = None,
    no_header: NoHeaderOption = False,
    group: GroupOption = None,
) -> None:
    """Look for duplicates, leaks and other faults in data. Exits with 2 if `train` would stop."""
    findings = []

    def report(finding: str) -> None:
        findings.append(finding)
        print(f"- {printable(finding)}", flush=True)

    drop, keep, has_header = drop or [], keep or [], not no_header
    column = None if group == NO_GROUPS else group
    dataset = read_for_training(
        data,
        target,
        has_header=has_header,
        drop=drop,
        group=column,
        needs_target=False,
        category=category or (),
    )
    labelled = bool(dataset.target) or any(dataset.labels)
    print(printable(f"{dataset.path}: {len(dataset):,} {dataset.kind.plural}"))
    choices = ColumnChoices(drop, keep, category or (), number or (), text or ())
    schema: InputSchema = ImageSchema(size=_IMAGE_SIZE)
    if dataset.columns:
        schema = infer_schema(dataset, report, choices, has_header=has_header)
        for each in schema.columns:
            reading = each.describe(dataset.columns[each.name])
            missing = "; some missing" if each.has_missing else ""
            print(printable(f"  {each.name} ({each.type}): {reading}{missing}"))
    dataset = grouped(dataset, schema, ungrouped=group == NO_GROUPS)
    others = [against] if against else held_out_parts(data)
    inspect(dataset, schema, report, keep=keep, against=others, labelled=labelled)
    if not labelled:
        print("Labels were not checked; in a table or a list, --target names their column.")
    print("Nothing here stops training." if findings else "No problem found.")
