"""A DataFrame is read as its rows are in a file, or in a request."""

import pandas
import polars
import pytest

from demur import DataError
from demur.data import read_for_model, read_for_training
from demur.data.checks import ColumnChoices, infer_schema
from demur.data.encoding import encode_dataset
from demur.inputs import several

MOMENTS = ["2024-03-30 23:30", None, "2024-03-31 12:00", "2024-06-01 00:00"]


@pytest.fixture(scope="module")
def frame():
    columns = {
        "count": pandas.array([3, None, 1, 8], "Int64"),
        "rate": pandas.array([0.1, None, 1.125, 2.5], "Float32"),
        "branch": pandas.array([10, None, 20, 10], "Int64").astype("category"),
        "town": pandas.array(["Ulm", None, "NA", "Ulm"], "string"),
        "owner": pandas.array([True, None, False, True], "boolean"),
        "opened": pandas.to_datetime(MOMENTS).tz_localize("Europe/Berlin"),
        "label": ["a", None, "b", "a"],
    }
    return pandas.DataFrame(columns, index=[7, 7, 5, 1])


@pytest.fixture(scope="module")
def schema(frame):
    dataset = read_for_training(frame, None, has_header=True)
    assert dataset.labels == ["a", None, "b", "a"]
    return infer_schema(dataset, print, ColumnChoices()).changed(dtype="float64")


def test_a_frame_keeps_its_own_types(schema):
    types = [column.type for column in schema.columns]
    assert types == ["number", "number", "category", "category", "category", "date"]
    assert schema.columns[0].has_missing
    assert schema.columns[1].minimum == 0.1
    assert schema.columns[-1].show(schema.columns[-1].minimum) == "2024-03-30 22:30 UTC"


def test_every_door_reads_a_frame_alike(frame, schema, tmp_path):
    def digests(source):
        dataset = read_for_model(source, schema, labelled=False)
        [chunk] = encode_dataset(dataset, schema, range(len(dataset)), "", digests=True)
        return chunk.digests.tolist()

    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    other = polars.from_pandas(frame.astype({"branch": "string"}).astype({"branch": "category"}))
    expected = digests(tmp_path / "t.csv")
    assert len(set(expected)) == 4
    assert digests(frame) == digests(other) == digests(tmp_path / "t.parquet") == expected
    for each in (frame, other):
        assert [schema.encode(schema.to_json(row)).digest for row in several(each)] == expected


def test_mistakes_are_named(frame, schema):
    with pytest.raises(DataError, match="the DataFrame lacks the columns 'town'"):
        read_for_model(frame.drop(columns="town"), schema, labelled=False)
    with pytest.raises(DataError, match="no rows"):
        read_for_model(frame[:0], schema, labelled=False)
    with pytest.raises(DataError, match="not Series"):
        read_for_training(frame["town"], None, has_header=True)
