"""Cases that are not independent, such as those of one patient, and the ids that show them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.base.arrays import Digests, Indices
from demur.data import Dataset
from demur.data.notation import share_of_dates, share_of_numbers
from demur.inputs import ImageSchema, InputSchema, TableSchema, columns_of
from demur.inputs.table.cells import Cell, as_category, is_missing_number, name_key

logger = logging.getLogger(__name__)

NO_GROUPS = "none"  # For --group.

_MIN_IDS = 20
_ID_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|uuid|guid|mrn|e-?mail)($|[^a-z])|[^a-z](no|nr|number|key)\.?$)|[a-z]I[dD]$"
)
_PERSON_NAME = re.compile(
    r"(account|client|customer|member|patient|person|subject|user)"
    r"[ _-]?(id|name|code|no\.?|nb?r|number)?|mrn"
)
_ROW_NUMBER_NAME = re.compile(r"index|unnamed: \d+")
_CODE = re.compile(r"(?!\d\d?:\d\d)\S*[\d@]\S*")  # Such as P0042 or a@b.org, but not 12:30.
_NOBODY = ("0", "-1", "unknown", "anonymous", "guest")

Ids = list[str | None]


def grouped(dataset: Dataset, schema: InputSchema, *, ungrouped: bool = False) -> Dataset:
    """Data that has no groups gets them from an id that the model leaves out and rows share."""
    if ungrouped:
        return replace(dataset, group=None, groups=())
    if dataset.group:
        return dataset
    columns = id_columns(dataset, schema)
    for name, ids in columns.items():
        if name_key(name) == _group_key(schema):
            return replace(dataset, group=name, groups=ids)
    counts = {name: len(set(ids) - {None}) + ids.count(None) for name, ids in columns.items()}
    shared = [name for name, count in counts.items() if count < len(dataset)]
    if not shared:
        return dataset
    name = min(shared, key=counts.__getitem__)  # A patient, rather than a visit.
    logger.info(
        "Keeping the rows of each %r together, in %d groups; --group names another column, or %s",
        name,
        counts[name],
        NO_GROUPS,
    )
    return replace(dataset, group=name, groups=columns[name])


def id_columns(dataset: Dataset, schema: InputSchema) -> dict[str, Ids]:
    """The ids among the columns that the model does not read."""
    read = set(map(name_key, [dataset.target or "", *(each.name for each in columns_of(schema))]))
    left_out = {n: cells for n, cells in dataset.all_columns.items() if name_key(n) not in read}
    known = {name_key(dataset.group or ""), _group_key(schema)}
    names = [name for name in left_out if name_key(name) in known or _is_id(name, left_out[name])]
    return {name: _as_ids(left_out[name]) for name in names}


def index_columns(dataset: Dataset) -> dict[str, Ids]:
    """The row numbers that pandas wrote."""
    columns = dataset.all_columns.items()
    return {n: _as_ids(cells) for n, cells in columns if _ROW_NUMBER_NAME.fullmatch(name_key(n))}


def identifies_people(name: str, cells: Sequence[Cell]) -> bool:
    """Whether it holds codes of patients, customers or the like, which a model would memorise."""
    if not _PERSON_NAME.fullmatch(name_key(name)):
        return False
    ids = set(filter(None, _as_ids(cells)))
    return len(ids) >= _MIN_IDS and all(map(_CODE.fullmatch, ids))


def with_group(schema: InputSchema, dataset: Dataset) -> InputSchema:
    """Have a service remember the group of each input that it keeps, for retraining."""
    if isinstance(schema, ImageSchema):
        return schema.model_copy(update={"grouped": bool(dataset.group)})
    if isinstance(schema, TableSchema) and dataset.group and schema.resolve(dataset.group):
        return schema.changed(group=schema.resolve(dataset.group))
    return schema


def _group_key(schema: InputSchema) -> str:
    return name_key(schema.group or "") if isinstance(schema, TableSchema) else ""


def _is_id(name: str, cells: Sequence[Cell]) -> bool:
    """By its name, or as codes of which most rows have their own."""
    distinct = set(cells) - {""}
    if len(distinct) < _MIN_IDS:
        return False
    if _ID_NAME.search(name) or _PERSON_NAME.fullmatch(name_key(name)):
        return True
    if len(distinct) <= len(cells) / 2 or max(share_of_numbers(cells), share_of_dates(cells)) > 0.5:
        return False
    return all(_CODE.fullmatch(str(cell)) for cell in distinct)


def _as_ids(cells: Sequence[Cell]) -> Ids:
    """None where a cell names nobody. Ids that count from 0 have a 0 that is somebody."""
    meanings = {cell: as_category(str(cell)) or "" for cell in set(cells)}
    ids: Ids = [meanings[cell] for cell in cells]
    nobody = {text for text in meanings.values() if is_missing_number(text)}
    stand_ins = (text for text in meanings.values() if text.casefold() in _NOBODY)
    nobody |= {text for text in stand_ins if text != "0" or "1" not in ids}
    return [None if text in nobody else text for text in ids]


def find_clusters(dataset: Dataset, rows: Indices, digests: Digests) -> Indices:
    """Number the sets of these inputs that must stay on one side of a split."""
    return link(dataset, rows, digests if dataset.kind.repeats_are_copies else rows)


def link(dataset: Dataset, rows: Indices, keys: Indices | Digests) -> Indices:
    """Give one number to inputs that have equal `keys`, or share a group."""
    cases = np.unique(keys, return_inverse=True)[1]
    if not dataset.group:
        return cases
    # Imported here, as it is slow to load and serving has no use for it.
    from scipy.sparse import coo_array, csgraph

    numbers: dict[str | int, int] = {}
    # An input without a group is one by itself.
    names = (dataset.groups[row] or row for row in rows.tolist())
    groups = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)
    size = len(numbers) + cases.max(initial=0) + 1
    graph = coo_array((np.ones(len(rows)), (groups, len(numbers) + cases)), shape=(size, size))
    _, component = csgraph.connected_components(graph, directed=False)
    return np.unique(component[groups], return_inverse=True)[1]


def related(clusters: Indices) -> Indices | None:
    """The `group` of outcomes that are in these clusters."""
    distinct, numbers = np.unique(clusters, return_inverse=True)
    return numbers if len(distinct) < len(clusters) else None
