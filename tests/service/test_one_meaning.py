"""Any row gives one result by every door, whatever rows surround it."""

import json
from dataclasses import replace

import numpy as np
import pytest

from demur import BatchError, Client, Failure, InputError, Predictor
from demur.bundle import read_bundle, write_bundle
from running import LOANS_BUNDLE, demur, serve
from synthetic import write_csv

NUMBERS = ["48000", "48,000", "48.000", "48 000,5", "$52,000.10", "1,5", "(120)", "NA", "nan", ""]
SPELLINGS = {
    "age": ["39", "39.0", "39,5", "\uff13\uff19", "1.250", "?", "#N/A", "old", "3%"],
    "income": NUMBERS,
    "job": ["clerk", "Clerk", "nurse\u00a0", "NA", "None", "1,6", "NaN", ""],
    "branch": ["007", "7", "7.0", "010", "120", "1.200"],
}
RANDOM = np.random.default_rng(0)
ROWS = [{name: str(RANDOM.choice(each)) for name, each in SPELLINGS.items()} for _ in range(150)]


def gist(result):
    if "error" in result:
        return "refused"
    return pytest.approx(result["confidence"], abs=1e-5), result["warnings"]


@pytest.mark.parametrize("mark", [".", ","])
def test_every_door_reads_a_row_alike(mark, tmp_path):
    stored, bundle = read_bundle(LOANS_BUNDLE), tmp_path / "loans"
    schema = stored.manifest.input
    schema = schema.changed(
        columns=[c.model_dump() | {"decimal_mark": mark} for c in schema.columns]
    )
    manifest = stored.manifest.model_copy(update={"input": schema})
    write_bundle(replace(stored, manifest=manifest), bundle, str)
    predictor = Predictor(bundle)

    def alone(row):
        try:
            return predictor.predict([row])[0].model_dump()
        except InputError:
            return {"error": None}

    def by_file(path):
        return [
            gist(json.loads(line)) for line in demur("predict", bundle, path).stdout.splitlines()
        ]

    results = list(map(alone, ROWS))
    expected = ["refused" if "error" in r else (r["confidence"], r["warnings"]) for r in results]
    assert 10 < expected.count("refused") < 75

    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    assert by_file(tmp_path / "rows.jsonl") == expected
    assert by_file(write_csv(tmp_path / "rows.csv", ROWS)) == expected
    assert by_file(write_csv(tmp_path / "some.csv", ROWS[::-7], delimiter=";")) == expected[::-7]

    with serve(bundle) as server, Client(server.base_url) as client:
        with pytest.raises(BatchError) as caught:
            client.predict(ROWS)
        assert [gist(each.model_dump()) for each in caught.value.results] == expected
        for row, result in zip(ROWS, caught.value.results, strict=True):
            tensor = {"datatype": "BYTES", "shape": [1]}
            inputs = [tensor | {"name": name, "data": [cell]} for name, cell in row.items()]
            reply = server.post("/v2/models/loans/infer", json={"inputs": inputs})
            assert reply.is_success != isinstance(result, Failure)
            if reply.is_success:
                outputs = {each["name"]: each["data"][0] for each in reply.json()["outputs"]}
                assert outputs["u_score"] == pytest.approx(result.u_score, abs=1e-5)


def test_python_takes_nan_for_missing_and_a_typed_cell_for_itself(tmp_path):
    row = {"age": 39.125, "income": None, "job": "clerk", "branch": "007"}
    missing, nan = Predictor(LOANS_BUNDLE).predict([row, row | {"income": np.nan}])
    assert missing.u_score == nan.u_score
    (tmp_path / "rows.jsonl").write_text(json.dumps(row | {"income": 48.125}))
    decision = json.loads(demur("predict", LOANS_BUNDLE, tmp_path / "rows.jsonl").stdout)
    assert decision["warnings"] == [{"code": "unusual_value", "field": "income"}]
    [as_text] = Predictor(LOANS_BUNDLE).predict([row | {"income": "48.125"}])
    assert as_text.u_score == pytest.approx(decision["u_score"])


def test_one_bad_row_costs_that_row_and_ids_come_back_as_they_were(tmp_path):
    lines = ["id,age,income,job,branch", "1.0,39,48000,clerk,007", "2,40", "a;=1+1,41,,nurse,010"]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    result = demur("predict", LOANS_BUNDLE, tmp_path / "rows.csv", "--out", tmp_path / "out.csv")
    assert (result.returncode, "row 2: it has 2 cells" in result.stderr) == (2, True)
    written = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert [line.partition(",")[0] for line in written] == ["1.0", "2", '"a;=1+1"']
