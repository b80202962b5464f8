from datetime import date, datetime

import pytest

from demur import DataError, InputError
from demur.data import read_for_model, read_for_training
from demur.data.checks import ColumnChoices, infer_schema
from demur.inputs import Batch, TableSchema
from demur.inputs.table.columns import DateColumn
from demur.inputs.table.dates import readings
from synthetic import write_csv

DAYS = [date(2024, 4, 3), date(1999, 12, 25)]
APRIL_3 = 19816


def model(order):
    column = DateColumn(name="day", has_missing=True, minimum=0, maximum=20000, order=order)
    return TableSchema(columns=(column,), target="label")


def inferred(path):
    dataset = read_for_training(path, "label", has_header=True)
    column = infer_schema(dataset, print, ColumnChoices(keep=["day"])).columns[0]
    return column, [column.read(cell) for cell in dataset.columns["day"]]


def table(folder, *cells, **others):
    return write_csv(folder / "t.csv", [{"day": cell, "label": "a", **others} for cell in cells])


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM"),
        "%Y-%m-%d 02:00:00+02:00",
        *("%Y-%m-%d 00:00 GMT", "%Y-%m-%d 09:00:00 JST", "%a, %d %b %Y 00:00:00 GMT"),
        *("%Y%m%d", "%Y年%m月%d日", "%d/%b/%y 12:00 AM"),
    ],
)
def test_ways_of_writing_dates_agree(tmp_path, form):
    path = table(tmp_path, *(day.strftime(form) for day in DAYS), "", "NaT")
    assert inferred(path)[1] == [APRIL_3, 10950, None, None]


@pytest.mark.parametrize(("form", "order"), [("%y-%m-%d", "year"), ("%d-%m-%y", "day")])
def test_a_short_year_is_the_number_that_moves_least(tmp_path, form, order):
    days = [date(2023, 5, 18), date(2024, 4, 3), date(2023, 11, 28), date(2024, 1, 13)]
    column, found = inferred(table(tmp_path, *(day.strftime(form) for day in days)))
    assert (column.order, found[1]) == (order, APRIL_3)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2024", "01/01/2024"], "'03/04/2024' may have the day or the month first"),
        (["23-05-18", "18-06-24"], "'23-05-18' may have the day or the year first"),
        (["25/12/2024", "12/25/2024"], "'25/12/2024' has the day first, but '12/25/2024' the"),
    ],
)
def test_an_unclear_order_is_refused(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        inferred(table(tmp_path, *cells))


def test_another_column_may_show_the_order(tmp_path):
    path = table(tmp_path, "03/04/2024", born="25/12/1999")
    assert inferred(path)[0].order == "day"


@pytest.mark.parametrize(
    ("trained_with", "cells"),
    [("day", ["03/04/2024"]), ("month", ["04/03/2024"]), ("day", ["03/04/2024", "04/30/2024"])],
)
def test_the_order_of_training_holds_whatever_the_other_rows_show(tmp_path, trained_with, cells):
    row = read_for_model(table(tmp_path, *cells), model(trained_with), labelled=False).inputs[0]
    assert model(trained_with).encode(row).tensor == [APRIL_3]


def test_one_value_follows_the_order_of_training_or_must_be_clear():
    for value in ("03/04/2024", "2024-04-03", DAYS[0], datetime(2024, 4, 3)):
        assert model("day").encode({"day": value}).tensor == [APRIL_3]
    for order, value in ((None, "03/04/2024"), (None, "23-05-18"), ("day", 45385)):
        with pytest.raises(InputError, match=r"features\.day: .*such as 2024-12-31"):
            model(order).encode({"day": value})


def test_the_near_future_is_read_as_the_latest_day():
    soon, far = (model(None).encode({"day": day}) for day in ("2030-01-01", "9999-12-31"))
    assert (soon.tensor, *Batch.of([soon, far]).out_of_range) == ([20000], False, True)


@pytest.mark.parametrize("text", ["1.2.10", "12", "May", "2024", "10 cats 2024", "1-2", "1/2/3"])
def test_codes_are_no_dates(text):
    assert not readings(text)
