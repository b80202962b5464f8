from pathlib import Path

import numpy as np
import pytest

from demur.data import Dataset
from demur.data.checks.groups import find_clusters, grouped
from demur.inputs import ImageSchema, TableSchema
from demur.inputs.table.columns import NumberColumn

SCHEMA = TableSchema(columns=[NumberColumn.unfitted("store_id")], target="label")
NUMBERS = list(range(300))


def clusters(digests, groups, kind):
    dataset = Dataset(Path("data"), kind, [], [], [], group="patient", groups=groups)
    return find_clusters(dataset, np.arange(len(groups)), np.array(digests, np.uint64)).tolist()


def table(**columns):
    return Dataset(Path("data"), TableSchema, list(map(str, NUMBERS)), [], [], columns=columns)


def test_a_shared_image_joins_two_groups_and_no_group_is_a_group_of_one():
    groups = ["a", "a", "b", "b", "c", None, None]
    assert clusters([1, 2, 2, 3, 4, 5, 6], groups, ImageSchema) == [0, 0, 0, 0, 1, 2, 3]


def test_equal_rows_join_no_groups():
    groups = [str(number // 2) for number in range(100)]
    assert len(set(clusters(np.arange(100) % 7, groups, TableSchema))) == 50


@pytest.mark.parametrize(
    ("name", "cells", "is_group"),
    [
        ("patient_id", [n // 5 for n in NUMBERS], True),
        ("Customer", [f"Firm {n // 3}" for n in NUMBERS], True),
        ("ref", [f"P{n * 2 // 3:04}" for n in NUMBERS], True),
        ("ref", [f"{10**6 + n * 2 // 3}-A" for n in NUMBERS], True),
        ("id", NUMBERS, False),
        ("store_id", [n // 5 for n in NUMBERS], False),  # The model reads it.
        ("region_id", [n % 4 for n in NUMBERS], False),
        ("duration", [n * 2 // 3 for n in NUMBERS], False),
        ("opened", [str(np.datetime64("2020-01-01") + n * 2 // 3) for n in NUMBERS], False),
        ("time", [f"{n // 90}:{n * 2 // 3 % 60:02}" for n in NUMBERS], False),
        ("Unnamed: 0", [n % 200 for n in NUMBERS], False),
        (
            "user_id",
            [f"u{n}" if n % 3 else ["guest", "", "N/A"][n % 9 // 3] for n in NUMBERS],
            False,
        ),
    ],
)
def test_rows_are_grouped_by_an_id_that_is_left_out_and_recurs(name, cells, is_group):
    assert grouped(table(**{name: cells}), SCHEMA).group == (name if is_group else None)


def test_a_patient_is_taken_rather_than_a_visit():
    dataset = table(visit_id=[n // 2 for n in NUMBERS], PatientID=[n // 6 for n in NUMBERS])
    assert grouped(dataset, SCHEMA).groups[:7] == ["0"] * 6 + ["1"]
