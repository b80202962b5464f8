import asyncio
import pickle
import uuid
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from demur import AsyncClient, BatchError, Client, Decision, InputError, Predictor
from demur.client import prediction
from demur.inputs.table.cells import plain_value
from demur.inputs.table.dates import as_days
from running import LOANS_BUNDLE, SAMPLES, metric
from synthetic import APPLICANT, loans


def scores(decisions):
    return [decision.u_score for decision in decisions]


def requests(server, **labels):
    return metric(server, "demur_request_duration_seconds_count", route="/predict", **labels)


def test_every_form_of_image_is_decided_as_the_predictor_does(image_server, tmp_path):
    path, turned = SAMPLES / "sneaker.png", tmp_path / "turned.jpg"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(path).resize((400, 400)).rotate(90).save(turned, exif=exif)

    def images():
        grey, loaded = Image.open(path), Image.open(turned).copy()
        deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
        files = [path, str(path), path.read_bytes(), turned, Image.open(turned)]
        return [*files, loaded, grey, grey.convert("CMYK"), deep, np.asarray(grey)]

    with Client(image_server.base_url) as client:
        decisions = client.predict(images())
    assert scores(decisions) == pytest.approx(scores(Predictor().predict(images())), abs=1e-5)
    assert {decision.candidates[0].label for decision in decisions} == {"sneaker"}


def test_a_long_list_keeps_its_order_and_ids_in_both_clients(table_server):
    async def ask():
        async with AsyncClient(table_server.base_url) as client:
            halves = [client.predict(rows[:300], details=True), client.predict(rows[300:])]
            return await asyncio.gather(*halves)

    rows, before = loans(600), requests(table_server)
    with Client(table_server.base_url) as client:
        assert client.predict([]) == []
        decisions = client.predict(iter(rows), ids=np.arange(600))
    assert requests(table_server) - before == 3
    assert [decision.id for decision in decisions] == [str(n) for n in range(600)]
    first, second = asyncio.run(ask())
    expected = pytest.approx(scores(Predictor(LOANS_BUNDLE).predict(rows)), abs=1e-5)
    assert scores(decisions) == expected
    assert scores(first + second) == expected
    assert (len(first[0].probabilities), second[0].probabilities, first[0].id) == (3, None, None)


def test_rows_as_pandas_gives_them(table_server):
    rows = [*loans(40), APPLICANT | {"id": 0, "income": None, "job": None, "outcome": "late"}]
    frame = pd.DataFrame(rows).assign(id=[uuid.uuid4() for _ in rows], outcome=[[1, 2]] * 41)
    expected = pytest.approx(scores(Predictor(LOANS_BUNDLE).predict(rows)), abs=1e-5)
    with Client(table_server.base_url) as client:
        assert scores(client.predict(frame.to_dict("records"))) == expected
        nullable = frame.convert_dtypes()
        assert scores(client.predict(dict(nullable.iloc[n]) for n in range(41))) == expected


def test_values_keep_their_meaning():
    missing = [np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")]
    assert list(map(plain_value, missing)) == [None] * 6
    scalars = [np.float32(0.1), np.uint8(3), np.True_, np.str_("a"), Decimal("1.50")]
    assert repr(list(map(plain_value, scalars))) == "[0.1, 3, True, 'a', '1.50']"
    day = "2024-03-01"
    dates = [date(2024, 3, 1), np.datetime64(day), np.datetime64(day, "ns"), pd.Timestamp(day)]
    dates.append(pd.Timestamp("2024-03-01T02:00+02:00"))
    assert {as_days(plain_value(each), None) for each in dates} == {as_days(day, None)}


def test_bad_inputs_cost_no_other_its_decision(table_server):
    bad = {
        1: (APPLICANT | {"age": "old"}, "features.age"),
        2: (APPLICANT | {"age": float("inf")}, "finite"),
        4: (APPLICANT | {"job": ["clerk"]}, "not a list"),
        5: (APPLICANT | {"job": "\ud800"}, "not Unicode"),
        6: (SAMPLES / "absent.png", "No such file"),
        7: (b"image", "takes features"),
        8: (3, "not int"),
    }
    rows = [bad[n][0] if n in bad else APPLICANT for n in range(10)]
    with Client(table_server.base_url) as client, pytest.raises(BatchError) as caught:
        client.predict(rows, ids=list("abcdefghij"))
    error = pickle.loads(pickle.dumps(caught.value))  # As it leaves a pool of processes.
    assert isinstance(error, InputError)
    assert str(error).startswith("inputs[1]: features.age: expected a number")
    assert "".join(result.id for result in error.results) == "abcdefghij"
    assert [n for n, each in enumerate(error.results) if isinstance(each, Decision)] == [0, 3, 9]
    for position, (_, cause) in bad.items():
        assert cause in error.results[position].error.message


@pytest.mark.parametrize(
    ("inputs", "ids", "cause"),
    [
        (APPLICANT, None, "in a list"),
        ("photo.png", None, "in a list"),
        ([APPLICANT], ["a", "b"], "1 inputs but 2 ids"),
        ([APPLICANT], "a", "ids takes a list"),
    ],
)
def test_a_mistaken_call_is_named(table_server, inputs, ids, cause):
    with Client(table_server.base_url) as client, pytest.raises(InputError, match=cause):
        client.predict(inputs, ids=ids)


def test_lower_limits_are_found_and_nothing_is_decided_twice(strict_server):
    rows = [APPLICANT | {"id": "x" * size} for size in [0] * 12 + [1200] * 5 + [4000] + [0] * 12]
    before = metric(strict_server, "demur_predictions_total")
    with (
        Client(strict_server.base_url, api_key="caller") as client,
        pytest.raises(BatchError, match=r"inputs\[17\].*3,000 bytes \(1 of 30") as caught,
    ):
        client.predict(rows, ids=range(30))
    assert caught.value.code == "too_large"
    assert [result.id for result in caught.value.results] == list(map(str, range(30)))
    assert metric(strict_server, "demur_predictions_total") - before == 29


def test_a_chunk_is_cut_at_its_size_in_bytes(strict_server, monkeypatch):
    monkeypatch.setattr(prediction, "_MAX_BYTES", 2900)
    before = requests(strict_server)
    with Client(strict_server.base_url, api_key="caller") as client:
        assert len(client.predict([APPLICANT | {"id": "x" * 1200}] * 5)) == 5
    assert requests(strict_server) - before == 3


def test_a_model_without_dropout_has_no_variance_anywhere(strict_server):
    with Client(strict_server.base_url, api_key="admin") as client:
        [decision] = client.predict([APPLICANT])
        logged = client.get_decisions()[-1]
    assert (decision.mc_variance, logged.mc_variance) == (None, None)
    assert (logged.decision_id, logged.u_score) == (decision.decision_id, decision.u_score)
    assert metric(strict_server, "demur_mc_variance_sum") == 0
    assert metric(strict_server, "demur_u_score_sum") > 0
