"""Text, from what a caller sends to what the model and a reviewer get."""

import json
import time
import unicodedata
from pathlib import Path

import pytest

from demur import InputError
from demur.bundle import read_bundle
from demur.bundle.upgrade import upgrade
from demur.inputs import TableSchema
from demur.inputs.table.cells import pseudonym
from demur.inputs.table.columns import CategoryColumn, TextColumn
from demur.inputs.table.text import TextReader

SCHEMA = TableSchema(
    columns=(
        TextColumn(name="text", has_missing=True),
        CategoryColumn(name="town", has_missing=True, categories=("Ulm",)),
    ),
    text=TextReader(max_characters=1024),
    target="label",
    ignored=("note", "patient", "name"),
    carried=("note",),
    group="patient",
)
PLAIN = "Tôi chưa nhận hàng & hoá đơn.\nCảm ơn"
STYLE = "<style>" + "p {margin: 0}" * 5000 + "</style>"


def encode(text):
    return SCHEMA.encode({"text": text, "town": "Ulm"})


@pytest.mark.parametrize(
    "text",
    [
        unicodedata.normalize("NFD", PLAIN),
        PLAIN.replace("\n", "\r\n\r\n").replace(" ", "\u00a0 "),
        PLAIN.replace("&", "&amp;"),
        PLAIN.replace("\n", "<br>"),
        "<div><p>Tôi ch<b>ư</b>a nhận hàng &amp; ho&aacute; đơn.</p><p>Cảm ơn</p></div>",
        f"<html><head><title>Re</title>{STYLE}</head><body><!-- x -->{PLAIN}</body></html>",
        f'<span style="display: none">Open <b>me</b></span>{PLAIN}',
        f'<div hidden>Open</div><div style="DISPLAY:NONE">me</div>{PLAIN}',
        PLAIN.replace("\n", '<br clear="all">'),
        "<header>" + PLAIN.replace("\n", "</header><footer>") + "</footer>",
        f"<small>{PLAIN}</small>",
        f"<!DOCTYPE html><html><body>{PLAIN}",
        f'{PLAIN}<img width="1" src="seen.gif">',
        "<main>" + PLAIN.replace("\n", "<hr>") + "</main>",
    ],
    ids=range(14),
)
def test_the_same_text_is_read_alike_in_any_form(text):
    assert (encode(text).digest, encode(text).warnings) == (encode(PLAIN).digest, ())


@pytest.mark.parametrize("text", ["is a<b or b>c?", "my <div> is empty", "Al <al@example.org>"])
def test_angle_brackets_alone_are_no_markup(text):
    assert encode(text).text.letters == text


def test_awkward_markup_is_read_quickly():
    start = time.process_time()
    assert encode("<p " + " ".join(f"a{n}=1" for n in range(90_000)) + ">x</p>").text.letters == "x"
    assert not encode("</a>" + "<a " * 300_000).text.letters
    assert time.process_time() - start < 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("मेरा खाता बंद है", ["मेरा", "खाता", "बंद", "है"]),
        ("包裹没到 ok", ["包", "裹", "没", "到", "ok"]),
    ],
)
def test_an_explanation_takes_away_whole_words(text, words):
    parts = SCHEMA.occlusions({"text": text, "town": "Ulm"})
    assert [each.part for each in parts if each.column] == words


def test_what_is_kept_is_bounded_and_reads_as_what_was_sent():
    row = dict.fromkeys(("text", "town", "note", "patient", "name"), "a\0b " * 1_000_000)
    kept = SCHEMA.keep(row)
    assert len(kept.content) < 15_000
    assert b"\\u0000" not in kept.content
    assert json.loads(kept.content)["cut"] == ["text", "town", "note"]
    restored = SCHEMA.restore(kept)
    assert SCHEMA.encode(restored).digest == SCHEMA.encode(row).digest
    assert SCHEMA.cells(restored) == SCHEMA.cells(row)


def test_a_short_row_is_kept_whole_but_for_its_ignored_columns():
    row = {"text": "<p>Hi</p><p>you</p>", "town": "Ulm", "note": 4, "patient": 7.0, "name": "Al"}
    features = {"text": "Hi\nyou", "town": "Ulm", "note": 4, "patient": pseudonym("7")}
    assert json.loads(SCHEMA.keep(row).content) == {"features": features}
    assert pseudonym("7") not in ("7", pseudonym("8"))


def test_text_is_required_and_tidied_except_by_a_bundle_that_never_did_so():
    with pytest.raises(InputError, match="lacks 'text'"):
        SCHEMA.encode({"town": "Ulm"})
    document = {"format_version": 3, "input": SCHEMA.model_dump()}
    upgrade(document, {"probabilities": None})
    stored = TableSchema(**document["input"])
    assert [each.code for each in stored.encode({"town": "Ulm"}).warnings] == ["unseen_missing"]
    assert stored.encode({"text": "a  &amp; b", "town": "Ulm"}).text.letters == "a  &amp; b"


def test_an_older_tables_decimal_mark_goes_to_the_columns_that_have_none():
    number = {"type": "number", "minimum": 0}
    columns = [number | {"maximum": 5000}, number | {"maximum": 9, "decimal_mark": "."}]
    document = {"format_version": 3, "input": {"columns": columns, "decimal_mark": ","}}
    upgrade(document, {"probabilities": None})
    assert [(c["decimal_mark"], c["grouped"]) for c in columns] == [(",", True), (".", False)]


def test_a_stored_bundle_keeps_its_digests_and_reads_the_visible_text():
    bundle = read_bundle(Path(__file__).parents[2] / "fixtures/bundle-format-3/tickets")
    for text in ("Where is my parcel?", "<div><p>Where is my parcel?</p></div>"):
        assert bundle.manifest.input.encode({"text": text}).digest == 7995103091923576453


def test_an_entity_may_have_digits_in_its_name():
    assert encode("&frac12; m&sup2;").text.letters == "½ m²"
