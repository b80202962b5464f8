"""Wrap a model that Demur never runs. Its callers send its scores, as the columns of a row.

The graphs only calibrate those scores, so torch is not needed.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from demur.bundle import check_destination, write_bundle
from demur.data.checks import ColumnChoices
from demur.data.checks.groups import with_group
from demur.inputs import TableSchema
from demur_training.calibration import calibrated_bundle
from demur_training.data.options import Options
from demur_training.data.preparation import ExistingModel, prepare, read_as_told
from demur_training.scores.columns import match_classes, read_scale
from demur_training.scores.graphs import fit_graphs


def wrap_scores(path: Path, out: Path, options: Options, *, keep: Sequence[str] = ()) -> None:
    """Write a bundle from a table of scores and true labels. `keep` names columns to carry."""
    check_destination(out)
    dataset = read_as_told(path, options, classes=())
    named = ColumnChoices(drop=options.drop, keep=keep).in_spelling_of(dataset)
    spare = {*named.drop, *named.keep, dataset.group}
    classes, names = match_classes(dataset, [name for name in dataset.columns if name not in spare])
    columns, scale = read_scale(dataset, names)
    schema = TableSchema(
        columns=tuple(columns),
        target=str(dataset.target),
        ignored=tuple(name for name in dataset.columns if name not in names),
        carried=tuple(dict.fromkeys(named.keep)),
        has_header=options.has_header,
        dtype="float64",
    )
    existing = ExistingModel(classes, {name: index for index, name in enumerate(classes)})
    data = prepare(dataset, schema, options, out, existing)
    # With the whole scale for its range, and not the part that these rows happen to use.
    whole = replace(
        data.examples,
        schema=with_group(schema, data.examples.dataset),
        warnings=[()] * len(data.examples),
    )
    data, pool = replace(data, examples=whole), data.roles.pool

    graphs = fit_graphs(scale, whole.tensors[pool], whole.labels[pool])
    settings = {"wrapped": "a model that sends only its scores"}
    bundle, report = calibrated_bundle(data, settings, *graphs)
    write_bundle(bundle, out, report)
