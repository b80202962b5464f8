"""The user's ids and the progress bar. In this process, since a new one takes a second to start."""

import csv
import json
import logging

import numpy as np
import pytest

from demur import DataError
from demur.cli.predict import predict
from demur.data.csv_output import new_csv
from running import LOANS_BUNDLE, ROOT, SAMPLES
from synthetic import APPLICANT, loans, write_csv

FASHION = ROOT / "models" / "fashion-mnist"
IDS = ["007", "A-17", "=1+1"]
WRITTEN = ["007", "A-17", "'=1+1"]
NUMBERS = ["1", "2", "3"]


def table(path, **columns):
    rows = [APPLICANT | {name: cells[n] for name, cells in columns.items()} for n in range(3)]
    return write_csv(path, rows)


def read(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize(
    ("columns", "ids", "added"),
    [
        ({"id": IDS, "order_id": NUMBERS}, WRITTEN, {}),
        ({"ID": IDS}, WRITTEN, {}),
        ({"PassengerId": IDS}, NUMBERS, {"PassengerId": WRITTEN}),
        ({"shop_id": "aab", "Order ID": IDS}, NUMBERS, {"Order ID": WRITTEN}),
        ({"paid": IDS, "VALID": IDS}, NUMBERS, {}),
    ],
)
def test_out_keeps_the_column_that_is_named_like_an_id(tmp_path, columns, ids, added):
    predict(LOANS_BUNDLE, [table(tmp_path / "in.csv", **columns)], out=tmp_path / "out.csv")
    written = read(tmp_path / "out.csv")
    assert written["id"] == ids
    assert dict(list(written.items())[12:]) == added


def test_printed_ids_are_row_numbers_unless_a_column_is_named(tmp_path, capsys):
    def printed(**options):
        predict(LOANS_BUNDLE, [rows], **options)
        return [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()]

    rows = table(tmp_path / "in.csv", id="abc", Ticket=IDS)
    assert printed() == NUMBERS
    assert printed(id_column="ticket") == IDS
    with pytest.raises(DataError, match="did you mean 'Ticket'"):
        printed(id_column="tiket")
    with pytest.raises(DataError, match="has no columns"):
        predict(FASHION, [SAMPLES], id_column="id")


def test_ids_stay_with_their_rows_across_files_and_failures(tmp_path):
    first = table(tmp_path / "a.csv", reason=IDS, age=[20, "old", 40])
    second = table(tmp_path / "b.csv", reason="xyz")
    with pytest.raises(DataError, match="1 of 6"):
        predict(LOANS_BUNDLE, [first, second], out=tmp_path / "out.csv", id_column="reason")
    written = read(tmp_path / "out.csv")
    assert written["id"] == [*WRITTEN, "x", "y", "z"]
    assert [bool(error) for error in written["error"]] == [False, True, False, False, False, False]
    assert set(written["reason"]) <= {"", "uncertain"}


def test_a_list_of_images_keeps_its_ids_under_one_bar(tmp_path, capsys, caplog, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    caplog.set_level(logging.INFO, "demur")
    listed = write_csv(tmp_path / "in.csv", [{"scan_id": "s1", "path": SAMPLES / "bag.png"}])
    predict(FASHION, [SAMPLES / "sneaker.png", listed], out=tmp_path / "out.csv")
    written, shown = read(tmp_path / "out.csv"), capsys.readouterr()
    assert (written["prediction"], written["scan_id"]) == (["sneaker", "bag"], ["", "s1"])
    assert written["id"] == [str(SAMPLES / name) for name in ("sneaker.png", "bag.png")]
    assert (shown.out, "Scoring" in shown.err, "100%" in shown.err) == ("", True, True)


def test_a_missing_number_is_an_empty_cell(tmp_path):
    with new_csv(tmp_path / "out.csv") as write:
        write({"id": np.array(["a", None]), "mc_variance": np.array([np.nan, 0.5])})
    assert read(tmp_path / "out.csv") == {"id": ["a", ""], "mc_variance": ["", "0.5"]}


def test_out_holds_what_is_printed_and_each_probability(tmp_path, capsys):
    rows = [write_csv(tmp_path / "in.csv", loans(700))]
    predict(LOANS_BUNDLE, rows, out=tmp_path / "out.csv", details=True)
    predict(LOANS_BUNDLE, rows, details=True)
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    written = read(tmp_path / "out.csv")
    assert written["prediction"] == [each["prediction"] or "" for each in printed]
    assert written["abstained"] == [json.dumps(each["abstained"]) for each in printed]
    assert list(map(float, written["u_score"])) == [each["u_score"] for each in printed]
    late = [each["probabilities"]["late"] for each in printed]
    assert list(map(float, written["probability_late"])) == late
