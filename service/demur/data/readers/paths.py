"""Choose the reader for a path or a DataFrame."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from demur.base.errors import DataError, listing, suggestion
from demur.data.dataset import Dataset, Part, Source, SourceLike, as_source
from demur.data.labels import with_one_spelling
from demur.data.notation import warn_of_other_notation
from demur.data.readers.archives import has_test_part, read_archive
from demur.data.readers.folders import choose_part, find_splits, read_folder
from demur.data.readers.grids import Grid, count_filled, is_parquet, read_grid
from demur.data.readers.images import by_patient, is_image_list, list_if_export, read_image_list
from demur.data.readers.layout import usual_width
from demur.data.readers.tables import Table, make_table, numbered_names
from demur.data.weights import weight_column
from demur.inputs import ImageSchema, InputKind, TableSchema
from demur.inputs.image.decoding import is_image_file
from demur.inputs.table.cells import is_number, name_key

logger = logging.getLogger(__name__)

# id, customer_id, "Order ID", PassengerId, id_client, uuid and the like, but not paid or VALID.
_ID_NAME = re.compile(r"(?i:([\w .-]*[_ .-])?(uu|gu)?id|id[_ ][\w ]+)|\w*[a-z0-9]I[dD]")

_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".gz", ".jsonl")
_USUAL_TARGETS = ("label", "target", "class")


def read_for_training(
    data: SourceLike,
    target: str | None,
    *,
    has_header: bool,
    drop: Sequence[str] = (),
    group: str | None = None,
    needs_target: bool = True,
    category: Sequence[str] = (),
    classes: Sequence[str] | None = None,
) -> Dataset:
    """Read data of any kind, before there is a schema for it.

    A column's labels that differ only in case are one, unless `category` names it, or there is a
    model already: then give its `classes`, or () if they are not yet known.
    """
    source = list_if_export(_existing(data))
    if isinstance(source, Path) and not _is_grid(source):
        if not holds_images(source):
            raise DataError(f"{source} is one image; give a folder with a subfolder for each class")
        return by_patient(_read_files(source, "train"), group)
    grid = read_grid(source, target or "label", parts=_files_of(source, "train"))
    if not drop and is_image_list(grid):
        dataset = by_patient(read_image_list(grid, target, group), group)
    else:
        names = None if has_header else numbered_names(usual_width(grid.rows))
        table = make_table(grid, names, target)
        table.check_whole()
        if has_header and grid.is_sheet:
            _check_header_is_no_data(table, target)
        target = target or _usual_target(table, needs_target)
        target, group = (table.require(name) if name else None for name in (target, group))
        if group and group == target:
            raise DataError(f"the column {group!r} cannot be both the target and the group")
        dropped = [own for own, name in table.repeats.items() if name in map(table.find, drop)]
        spare = (target, weight_column(table.columns), *dropped)
        features = [name for name in table.columns if name not in spare]
        if not features:
            raise DataError(f"{grid.path} has no column besides the target {target!r}")
        dataset = table.as_dataset(features, target, group, classes or ())
    is_exact = name_key(dataset.target or target or "label") in map(name_key, category)
    return dataset if is_exact or classes is not None else with_one_spelling(dataset)


def read_for_model(
    data: SourceLike,
    schema: InputKind,
    *,
    labelled: bool,
    group: str | None = None,
    classes: Sequence[str] = (),
) -> Dataset:
    """Read data of the kind that a trained model takes. Its `classes` show how labels are meant."""
    source = _existing(data)
    part: Part | None = "test" if labelled else None
    if isinstance(schema, TableSchema):
        dataset = _read_rows(source, schema, part, group, classes)
    else:
        assert isinstance(schema, ImageSchema)
        source = list_if_export(source)
        if isinstance(source, Path) and (source.is_dir() or source.suffix.lower() not in _TABLES):
            dataset = _read_files(source, part)
        else:
            dataset = read_image_list(read_grid(source), schema.target if part else None, group)
        if labelled or group:
            dataset = by_patient(dataset, group)
    if dataset.kind is not type(schema):
        raise DataError(f"this model takes {schema.plural}, but {dataset.path} holds none")
    return dataset


def read_with_ids(path: Path, schema: InputKind, column: str | None, *, find: bool) -> Dataset:
    """Read inputs to predict. The `column` that the user knows them by becomes their `group`."""
    if column and not _is_grid(path):
        raise DataError(f"{path} has no columns, so --id-column cannot name one")
    dataset = read_for_model(path, schema, labelled=False, group=column)
    column = _id_column(dataset) if find and not column else dataset.group
    if column not in dataset.all_columns:
        return dataset
    ids = [str(cell) or None for cell in dataset.all_columns[column]]
    return replace(dataset, group=column, groups=ids)


def _id_column(dataset: Dataset) -> str | None:
    """`id` itself, or else the most varied of those named like it, such as order_id."""
    columns = dataset.all_columns
    variety = {name: len(set(columns[name])) for name in columns if _ID_NAME.fullmatch(name)}
    # A store_id that the model reads, and that rows share, is a category.
    ids = [n for n in variety if n not in dataset.columns or variety[n] == len(dataset)]
    ids = [name for name in variety if name_key(name) == "id"] or ids
    column = max(ids, key=variety.__getitem__, default=None)
    if column:
        logger.info("Keeping the column %r; --id-column names another", column)
    return column


def _is_grid(path: Path) -> bool:
    """Whether it is taken for cells: a table, or a list of images."""
    return not holds_images(path) and not is_image_file(path)


def holds_images(source: Source) -> bool:
    """Whether it is an archive of them, or a folder with a file for each input."""
    if not isinstance(source, Path):
        return False
    return (source.is_dir() and not is_parquet(source)) or source.suffix.lower() == ".npz"


def held_out_parts(source: Source) -> list[Path]:
    """What to give `read_for_model` for the parts of split data that training leaves out."""
    if not isinstance(source, Path):
        return []
    if source.is_dir():
        return [path for path, part in find_splits(source).items() if part != "train"]
    return [source] if source.suffix.lower() == ".npz" and has_test_part(source) else []


def _files_of(source: Source, part: Part | None) -> list[Path]:
    """Empty unless it is a folder of Parquet files that are named after splits."""
    if not isinstance(source, Path) or not source.is_dir():
        return []
    splits = find_splits(source)
    is_split = len(set(splits.values())) > 1
    return choose_part(source, splits, part) if part and is_split else list(splits)


def _read_files(path: Path, part: Part | None) -> Dataset:
    if not holds_images(path):
        return Dataset(path, ImageSchema, [str(path)], [path], [None])
    return read_folder(path, part) if path.is_dir() else read_archive(path, part or "test")


def _read_rows(
    source: Source,
    schema: TableSchema,
    part: Part | None,
    group: str | None,
    classes: Sequence[str],
) -> Dataset:
    if isinstance(source, Path) and not _is_grid(source):
        if not (source.is_dir() and schema.text and len(schema.columns) == 1):
            raise DataError(f"this model takes rows of a table, but {source} is not a table")
        return by_patient(read_folder(source, part, schema.names[0]), group)
    first, *others = schema.required
    grid = read_grid(source, first, is_enough=not others, parts=_files_of(source, part))
    path, names = grid.path, _names_without_header(grid, schema)
    table = make_table(grid, names, first)
    expected = (table.find(group or ""), weight_column(table.columns))
    unknown = [name for name in table.columns if not schema.resolve(name) and name not in expected]
    absent = [name for name in schema.required if not table.find(name)]
    if absent:
        hint = suggestion(absent[0], unknown) if unknown else "leave cells empty where unknown"
        raise DataError(f"{path} lacks the columns {listing(absent)}; {hint}")
    for name in (name for name in schema.names if not table.find(name)):
        logger.warning("%s has no column %r, so that text is taken as empty", path, name)
        table = replace(table, columns=table.columns | {name: [""] * len(table.numbers)})
    # A name that training saw twice as well is not in doubt.
    repeats = {own: name for own, name in table.repeats.items() if not schema.resolve(f"{name}.1")}
    table = replace(table, repeats=repeats)
    if unknown := [name for name in unknown if not _ID_NAME.fullmatch(name)]:
        logger.warning("Ignoring columns that the model does not know: %s", listing(unknown))
    features = [table.require(name) for name in schema.names]
    target = table.require(schema.target) if part else None
    dataset = table.as_dataset(features, target, table.group_column(group), classes)
    warn_of_other_notation(dataset, schema)
    return dataset


def _names_without_header(grid: Grid, schema: TableSchema) -> list[str] | None:
    """Name the columns by position if the model was trained so, with or without the target."""
    first = [str(cell) for cell in next(filter(count_filled, grid.rows), ()) if cell != ""]
    if schema.has_header or all(map(schema.resolve, first)) or weight_column(first):
        return None
    names = numbered_names(len(schema.columns) + len(schema.ignored) + bool(schema.target))
    width = usual_width(grid.rows)
    if schema.target and width == len(names) - 1:
        names.remove(schema.target)
    if width < len(names):
        raise DataError(f"{grid.path} has {width} columns; the training file had {len(names)}")
    return names


def _check_header_is_no_data(table: Table, target: str | None) -> None:
    """A name that recurs among its column's values, in most columns, is a value."""

    def reads_as_value(own: str) -> bool:
        name, cells = table.repeats.get(own, own), table.columns[own]
        return name in cells or (is_number(name) and any(is_number(str(cell)) for cell in cells))

    names = list(table.columns)
    # Wavelengths or years make a numeric header, which a real name for the target gives away.
    named = [name for name in map(table.find, [target] if target else _USUAL_TARGETS) if name]
    if not all(map(reads_as_value, named)):
        return
    counts_up = names == [str(position) for position in range(len(names))]  # As pandas writes.
    if not counts_up and sum(map(reads_as_value, names)) >= 0.9 * len(names):
        raise DataError(
            f"the first row of {table.grid.path} ({listing(names, limit=4)}) looks like data; pass "
            f"--no-header, and the columns are named c1 to c{len(names)}"
        )


def _usual_target(table: Table, needed: bool) -> str | None:
    found = [name for name in table.columns if name_key(name) in _USUAL_TARGETS]
    if len(found) == 1:
        logger.info("Predicting the column %r", found[0])
        return found[0]
    if needed:
        columns = listing(table.columns, limit=40)
        raise DataError(
            f"name the column to predict with --target; {table.grid.path} has {columns}"
        )
    return None


def _existing(data: SourceLike) -> Source:
    source = as_source(data)
    if isinstance(source, Path) and not source.exists():
        raise DataError(f"{source} does not exist")
    return source
