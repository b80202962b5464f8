import numpy as np
import pytest

from demur import DataError
from demur.data import read_for_training
from demur.data.checks import ColumnChoices, infer_schema, narrow_schema
from synthetic import loans, write_csv


def infer(folder, rows, **choices):
    dataset = read_for_training(write_csv(folder / "t.csv", rows), "outcome", has_header=True)
    return infer_schema(dataset, print, ColumnChoices(**choices)), dataset


def test_types_are_inferred_and_useless_columns_left_out(tmp_path):
    rows = [row | {"name": f"n{row['id']}", "country": "NZ"} for row in loans(200)]
    schema, _ = infer(tmp_path, rows)
    age, income, job, branch = schema.columns
    assert (age.type, age.has_missing, income.has_missing) == ("number", False, True)
    assert set(job.categories) == {"clerk", "nurse", "NA", "None"}
    assert set(branch.categories) == {"007", "010", "120"}
    assert schema.ignored == ("id", "name", "country")
    schema, _ = infer(tmp_path, rows, drop=["AGE"], keep=["id"])
    assert schema.ignored == ("age", "name", "country")


def test_a_stray_zero_and_an_unnamed_index_mislead_no_one(tmp_path):
    rows = [{"": 3 * row.pop("id"), **row} for row in loans(200)]
    rows[0]["age"] = "05"
    schema, _ = infer(tmp_path, rows)
    assert (schema.ignored, schema.columns[0].type) == (("Unnamed: 0",), "number")


def test_text_among_numbers_is_refused_by_row(tmp_path):
    rows = loans(200)
    rows[16]["age"] = "39 years"
    with pytest.raises(DataError, match="'age' holds numbers, but row 17 has '39 years'"):
        infer(tmp_path, rows)


def test_a_narrowed_schema_meets_other_rows_as_new(tmp_path):
    rows = loans(200)
    rows[0] |= {"age": 900, "job": "pilot"}
    schema, dataset = infer(tmp_path, rows)
    assert not schema.encode(rows[0]).warnings
    warnings = narrow_schema(schema, dataset, range(1, 200)).encode(rows[0]).warnings
    assert [warning.code for warning in warnings] == ["out_of_range", "unseen_category"]


@pytest.mark.parametrize(
    ("name", "value", "is_left_out"),
    [
        ("ref", lambda n: 1000 + 7 * n, True),
        ("Customer No.", lambda n: n * 7919 % 10007, True),
        ("body mass index", lambda n: 18 + n * 7919 % 10007 / 500, False),
        ("salary", lambda n: n * 7919 % 10007, False),
        ("patient", lambda n: n // 5, True),
        ("patient_nbr", lambda n: n // 5, True),
        ("CustomerID", lambda n: f"C{n // 5}", True),
        ("patient_age", lambda n: n // 5, False),
        ("subject", lambda n: "abcdefghijklmnopqrstuvwxyz"[n % 26], False),
    ],
)
def test_ids_are_told_from_measurements(tmp_path, name, value, is_left_out):
    schema, _ = infer(tmp_path, [row | {name: value(row["id"])} for row in loans(200)])
    assert (name in schema.ignored) == is_left_out


def test_doubtful_columns_are_used_and_named(tmp_path, capsys):
    rows = [row | {"shop_id": row["id"] // 4} for row in loans(200)]
    rows[0]["job"] = "Clerk"
    schema, _ = infer(tmp_path, rows)
    findings = capsys.readouterr().out
    assert "shop_id" in schema.names
    assert "'shop_id' looks like an id that rows share" in findings
    assert "'Clerk' in another case too, as one value" in findings


def test_a_date_column_is_a_date_or_refused_by_row(tmp_path):
    rows = [row | {"day": f"{row['id'] % 28 + 1}/1/1970"} for row in loans(200)]
    column = infer(tmp_path, rows)[0].columns[-1]
    assert (column.type, column.minimum, column.maximum, column.order) == ("date", 0, 27, "day")
    rows[4]["day"] = "31/2/1970"
    with pytest.raises(DataError, match="'day' holds dates, but row 5 has '31/2/1970'"):
        infer(tmp_path, rows)


def column_of(folder, cells, **choices):
    rows = [row | {"x": cells[row["id"] % len(cells)]} for row in loans(100)]
    return infer(folder, rows, **choices)[0].columns[-1]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$3,155.95", "-$5.00", "($120)"], [3155.95, -5, -120]),
        (["1.200,50 €", "7\u00a0€", "120- €"], [1200.5, 7, -120]),
        (["5.7%", "10 %"], [5.7, 10]),
        (["995", "1.047", "870", "12.500"], [995, 1047, 870, 12500]),
        (["5", "1.047", "2.500"], [5, 1.047, 2.5]),
        (["1'234.5", "12,34,567", "\uff11\uff12"], [1234.5, 1234567, 12]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells, numbers):
    assert list(map(column_of(tmp_path, cells).read, cells)) == numbers


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1,200", "5"], "decimals or thousands"), (["$5", "6 €"], "mixes units")],
)
def test_numbers_in_doubt_are_refused_by_name(tmp_path, cells, message):
    with pytest.raises(DataError, match=f"column 'x'.*{message}"):
        column_of(tmp_path, cells)


@pytest.mark.parametrize(
    ("cells", "choices"),
    [
        ([str(1577134800018226901 + n) for n in range(4)], {}),
        (["20240303", "20240304", "20240305"], {}),
        (["99887701", "99887702", "99887703"], {}),
        (["250", "250.0", "250.00", "V45.1"], {}),
        (["1.1", "1.10", "1,2"], {"category": ["X"]}),
        (["a", "A", "b"], {"category": ["x", "outcome"]}),
    ],
)
def test_codes_are_kept_apart(tmp_path, cells, choices):
    column = column_of(tmp_path, cells, **choices)
    assert len({np.float32(column.encode(cell)[0]) for cell in cells}) == len(cells)


def test_a_wrong_guess_is_hinted_at_and_can_be_overruled(tmp_path, capsys):
    assert column_of(tmp_path, ["1.1", "1.10", "1.9"]).type == "number"
    assert "pass --category" in capsys.readouterr().out
    assert column_of(tmp_path, ["007", "012"], number=["x"]).maximum == 12
    with pytest.raises(DataError, match="both --category and --number"):
        column_of(tmp_path, ["1"], number=["x"], category=["x"])


@pytest.mark.parametrize(
    "cells",
    [
        ["True", "false", "TRUE", "0"],
        ["New York", "Ulm", "New\u00a0York", "\uff35lm"],
        ["Leeds", "York", "leeds", "YORK"],
    ],
)
def test_spellings_of_one_value_make_one_category(tmp_path, cells):
    column = column_of(tmp_path, cells)
    assert len(column.categories) == 2
    assert [column.encode(cell) for cell in cells[:2]] == [column.encode(c) for c in cells[2:]]


def test_an_id_is_left_out_though_its_rows_were_copied(tmp_path):
    assert "id" in infer(tmp_path, loans(100) * 3)[0].ignored


def test_sentences_without_spaces_are_text_and_other_strings_are_pointed_there(tmp_path, capsys):
    words = ["សួស្តីលោក", "ខ្ញុំចង់បាន", "លុយវិញ", "ឥឡូវនេះ", "សូមជួយ"]
    sentences = [a + b + c for a in words for b in words for c in words]
    assert column_of(tmp_path, sentences).type == "text"
    assert column_of(tmp_path, [f"CAFE*{n}7 {n}" for n in range(100)]).name != "x"
    assert "--text reads it as text" in capsys.readouterr().out
