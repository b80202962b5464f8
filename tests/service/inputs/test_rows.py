import numpy as np
import pytest

from demur import InputError
from demur.inputs import TableSchema
from demur.inputs.table.columns import CategoryColumn, NumberColumn

SCHEMA = TableSchema(
    columns=(
        NumberColumn(name="Age", has_missing=True, minimum=20, maximum=60),
        CategoryColumn(name="code", has_missing=False, categories=("NA", "007", "1", "a", "A")),
    ),
    target="label",
    ignored=("id",),
)


def encode(age=39, code="NA"):
    encoded = SCHEMA.encode({"Age": age, "code": code})
    return encoded.tensor.tolist(), [(warning.code, warning.field) for warning in encoded.warnings]


@pytest.mark.parametrize(
    "row",
    [
        {"code": "NA", "Age": 39},
        {" AGE ": "39", "Code": " NA"},
        {"age": np.int64(39), "code": "na", "id": 4, "label": "anything"},
    ],
)
def test_respellings_of_a_row_agree(row):
    assert SCHEMA.encode(row).tensor.tolist() == [39, 2]


@pytest.mark.parametrize(
    ("value", "code"), [("007", 3), (7, 3), (1, 4), (1.0, 4), ("1.0", 4), ("a", 5), ("A", 6)]
)
def test_categories_keep_their_meaning(value, code):
    assert encode(code=value) == ([39, code], [])


@pytest.mark.parametrize("missing", [None, "", "?", "NA", "n/a"])
def test_missing_numbers(missing):
    (age, _), warnings = encode(age=missing)
    assert np.isnan(age)
    assert not warnings


def test_what_training_never_saw_gets_a_warning():
    assert encode(code="zz") == ([39, 0], [("unseen_category", "code")])
    assert encode(code=None) == ([39, 1], [("unseen_missing", "code")])
    assert encode(age=61) == ([61, 2], [])
    assert encode(age=80) == ([80, 2], [("unusual_value", "Age")])
    assert encode(age=81) == ([81, 2], [("out_of_range", "Age")])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"Agee": 39, "code": "a"}, "unknown column 'Agee'; did you mean 'Age'"),
        ({"code": "a"}, "lacks 'Age'"),
        ({"Age": 1, "age": 2, "code": "a"}, "'Age' is given twice"),
        ({"Age": "inf", "code": "a"}, "features.Age"),
        ({"Age": "39 m²", "code": "a"}, "features.Age"),
        ({"Age": "1_000", "code": "a"}, "features.Age"),
        ({"Age": 1, "code": ["a"]}, "features.code"),
        ({"Age": 1, "code": float("nan")}, "features.code"),
        (b"an image", "takes features"),
    ],
)
def test_refusals(row, message):
    with pytest.raises(InputError, match=message):
        SCHEMA.encode(row)


def test_a_wrapped_models_rows_keep_their_spelling_and_precision():
    job = CategoryColumn(name="job", has_missing=True, categories=("clerk", "?"), exact=True)
    stamp = NumberColumn(name="stamp", has_missing=False, minimum=0, maximum=2e9)
    schema = TableSchema(columns=(job, stamp), target="label", dtype="float64")
    rows = ({"job": value, "stamp": 1_700_000_001} for value in (" clerk", "Clerk", " ?", None))
    tensors = [schema.encode(row).tensor.tolist() for row in rows]
    assert tensors == [[code, 1_700_000_001] for code in (2, 0, 3, 1)]


def test_long_near_misses_are_judged_in_linear_time():
    """In quadratic time, each of these takes hours."""
    digits, marks = "1" * 2_000_000, "a" + "\u0301\u0316" * 2_000_000
    with pytest.raises(InputError, match="expected a number"):
        encode(age=digits + "x")
    with pytest.raises(InputError, match="unknown column"):
        SCHEMA.encode({marks: 1})
    assert encode(code=marks) == ([39, 0], [("unseen_category", "code")])


def test_composed_and_decomposed_letters_are_one_category():
    city = CategoryColumn(name="city", has_missing=False, categories=("Z\u00fcrich",))
    assert city.encode("Zu\u0308rich") == (2, None)


@pytest.mark.parametrize("income", [50, -5, 230_000])
def test_a_value_is_warned_of_well_before_it_is_unfamiliar(income):
    column = NumberColumn(name="income", has_missing=False, minimum=8306, maximum=200_919)
    assert column.encode(income) == (income, "unusual_value")


@pytest.mark.parametrize(
    ("trained", "text", "number"),
    [
        ({"minimum": 8000, "maximum": 200_000}, "45.125", 45.125),
        ({"minimum": 8000, "maximum": 200_000}, "9,000,000", 9e6),
        ({"minimum": 1, "maximum": 9000}, "5,25", 5.25),
        ({"minimum": 1, "maximum": 9000}, "5,125", None),
        ({"decimal_mark": ",", "minimum": 1, "maximum": 9000}, "5.125", None),
        ({"decimal_mark": ",", "minimum": 1, "maximum": 9000}, "5.25", 5.25),
        ({"minimum": 0.02, "maximum": 0.1}, "5%", None),
        ({"minimum": 0, "maximum": 100, "unit": "$"}, "5 €", None),
        ({"minimum": 0, "maximum": 1}, "True", 1),
        ({"minimum": 0, "maximum": 2}, "True", None),
    ],
)
def test_another_notation_is_converted_only_where_it_is_certain(trained, text, number):
    column = NumberColumn(name="x", has_missing=False, **trained)
    if number is None:
        with pytest.raises(InputError, match=r"features\.x"):
            TableSchema(columns=(column,), target="y").encode({"x": text})
    else:
        assert column.read(text) == number


@pytest.mark.parametrize("size", [0.001, 1, 1000, 10**7])
@pytest.mark.parametrize(("mark", "numbers"), [(".", [1.25, 1250]), (",", [1250, 1.25])])
def test_the_size_of_a_column_never_decides_what_a_value_means(size, mark, numbers):
    column = NumberColumn(
        name="x", has_missing=False, minimum=size, maximum=2 * size, decimal_mark=mark, grouped=True
    )
    assert [column.read("1.250"), column.read("1,250")] == numbers
