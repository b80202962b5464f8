"""A table that is encoded in columns gives what its rows give one at a time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur import InputError
from demur.data.encoding import encode_dataset
from demur.data.readers.grids import Grid
from demur.data.readers.tables import make_table
from demur.inputs import TableSchema
from demur.inputs.table.columns import CategoryColumn, DateColumn, NumberColumn

CELLS = st.sampled_from(
    [
        *("", "NA", "?", "nan", "inf", "1", "007", "1.5", "1,5", "1.250", "1,250", "1e3", "-0"),
        *("1_0", "\u0661", "5%", "a", "A", "true", "2024-01-31", "3/4/2024", "0." + "0" * 99 + "1"),
        *(0, 7, 1.25, 1e39, 10**400, 20240131),
    ]
)
RANGE = {"name": "x", "has_missing": False, "minimum": 0, "maximum": 20_000}


@pytest.mark.parametrize(
    "column",
    [
        NumberColumn(**RANGE),
        NumberColumn(**RANGE, decimal_mark=",", grouped=True),
        DateColumn(**RANGE, order="day"),
        CategoryColumn(name="x", has_missing=False, categories=("a", "007", "1")),
    ],
)
@given(rows=st.lists(st.tuples(CELLS) | st.just(("1", "1")), min_size=1, max_size=3))
def test_columns_and_rows_agree(column, rows):
    schema = TableSchema(columns=(column,), target="label")
    dataset = make_table(Grid("t", [["x"], *rows])).as_dataset(["x"], None, None)
    [chunk] = encode_dataset(dataset, schema, range(len(rows)), "", digests=False)
    found = {row: (e.digest, e.warnings) for row, e in zip(chunk.rows, chunk.batch, strict=True)}
    found |= {row: str(error) for row, error in chunk.errors.items()}

    def alone(row):
        try:
            encoded = schema.encode(dataset.inputs[row])
        except InputError as error:
            return str(error)
        return encoded.digest, encoded.warnings

    assert found == {row: alone(row) for row in range(len(rows))}
