"""Training with --validation and --unlabeled, and the list of doubtful labels."""

import csv
import io
import logging

import numpy as np
import pytest

import demur_training
from demur import DemurError, Policy, Predictor
from synthetic import BRANCHES, JOBS, loans, shape, write_csv, write_shapes

USUAL = Policy(coverage=0.8)
CLEAN, CHECKED, FRESH = loans(1200, seed=1), loans(300, seed=3), loans(1000, seed=2)


def accuracy(bundle):
    decisions = Predictor(bundle, policy=USUAL).predict(FRESH)
    best = [decision.candidates[0].label for decision in decisions]
    return np.mean([label == row["outcome"] for label, row in zip(best, FRESH, strict=True)])


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Most loans that defaulted are on file as repaid. The checked file spells things its way."""
    folder, random = tmp_path_factory.mktemp("noisy"), np.random.default_rng(0)
    rows = [
        row | {"outcome": "repaid"}
        if row["outcome"] == "defaulted" and random.random() < 0.6
        else row
        for row in CLEAN
    ]
    checked = [*CHECKED, *CLEAN[:20], FRESH[0] | {"outcome": None}, FRESH[1] | {"outcome": "sold"}]
    checked += [row | {"job": "pilot", "age": 90} for row in CHECKED[:10]]
    respelt = [{name.upper(): row[name] for name in reversed(row)} for row in checked]
    data = write_csv(folder / "filed.csv", rows)
    validation = write_csv(folder / "checked.csv", respelt, delimiter=";")
    logger, log = logging.getLogger("demur_training"), io.StringIO()
    handler, level = logging.StreamHandler(log), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        demur_training.train(
            data, folder / "revar", target="outcome", epochs=20, validation=validation
        )
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return folder, rows, log.getvalue()


def test_trusted_labels_undo_noise_that_outvotes_the_truth(noisy, set_up, unexported):
    folder = noisy[0]
    erm = set_up(folder / "filed.csv", folder / "checked.csv", method="erm", epochs=20)
    best, _ = unexported(*erm, FRESH)
    erm_accuracy = np.mean(best == [row["outcome"] for row in FRESH])
    assert accuracy(folder / "revar") > max(0.75, erm_accuracy + 0.03)


def test_calibration_cases_come_from_the_validation_data_alone(noisy):
    folder, _, log = noisy
    predictor = Predictor(folder / "revar", policy=USUAL)
    data = predictor.bundle.manifest.data
    assert {role: part.name for role, part in data.items()} == {
        "training": "filed.csv",
        "validation": "checked.csv",
        "calibration": "checked.csv",
    }
    assert data["calibration"].rows == pytest.approx(165, abs=4)
    assert data["training"].rows == pytest.approx(1180, abs=3)
    assert "that are also in the validation data" in log
    assert "pilot" in predictor.schema.columns[2].categories
    unseen = [r for r in CHECKED if predictor.try_encode(r).digest not in predictor.bundle.seen]
    served = {round(decision.u_score, 4) for decision in predictor.predict(unseen)}
    assert len(served) > 100
    assert served <= {round(u, 4) for u in predictor.bundle.calibration.u_score.tolist()}
    assert "validation data" in (folder / "revar" / "report.html").read_text()


def test_the_wrong_labels_head_the_list(noisy):
    folder, rows, log = noisy
    with (folder / "revar" / "mislabelled.csv").open(newline="") as file:
        listed = list(csv.DictReader(file))
    places = [int(each["id"]) - 1 for each in listed]
    assert [each["label"] for each in listed] == [rows[place]["outcome"] for place in places]
    mended = [e["suggested"] == CLEAN[p]["outcome"] for e, p in zip(listed, places, strict=True)]
    assert np.mean(mended[:50]) > 0.9
    errors = sum(row != clean for row, clean in zip(rows, CLEAN, strict=True))
    assert sum(mended) > 0.7 * max(len(listed), errors)
    assert "row {id} is labelled {label!r}, but looks like {suggested!r}".format(**listed[0]) in log


def test_images_with_validation_and_unlabelled_folders(tmp_path):
    data, validation = write_shapes(tmp_path / "a", 60), write_shapes(tmp_path / "b", 30, seed=1)
    (data / "cross" / "007.png").rename(data / "disc" / "misfiled.png")
    (unlabeled := tmp_path / "c").mkdir()
    for number in range(10):
        shape("disc", np.random.default_rng(number + 5)).save(unlabeled / f"{number}.png")
    options = {"method": "revar-pv", "backbone": "small-cnn", "epochs": 25}
    out = demur_training.train(
        data, tmp_path / "out", validation=validation, unlabeled=unlabeled, **options
    )
    bundle = Predictor(out, policy=USUAL).bundle
    sizes = {role: part.rows for role, part in bundle.manifest.data.items()}
    assert sizes == {"training": 120, "validation": 30, "unlabeled": 10, "calibration": 30}
    assert bundle.calibration.wrong.mean() < 0.15
    first = (out / "mislabelled.csv").read_text().splitlines()[1]
    assert first.startswith(f"{data / 'disc' / 'misfiled.png'},disc,cross,")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (CHECKED, {"method": "revar-pv"}, "needs --unlabeled"),
        (CHECKED, {"unlabeled": "x.csv"}, "no use for --unlabeled"),
        (CHECKED, {"method": "revar-pv", "unlabeled": "absent.csv"}, "absent.csv does not exist"),
        (CHECKED[:12], {}, "--validation: there are only 12"),
        (CLEAN[:200], {}, "needs data of its own"),
        ([row | {"outcome": "good"} for row in CHECKED], {}, "labels that the model lacks"),
        ([{"age": 30, "outcome": "late"}], {}, "lacks the columns"),
    ],
)
def test_refusals(tmp_path, rows, options, message):
    files = write_csv(tmp_path / "t.csv", CLEAN[:200]), write_csv(tmp_path / "v.csv", rows)
    with pytest.raises(DemurError, match=message):
        demur_training.train(
            files[0], tmp_path / "out", target="outcome", validation=files[1], **options
        )
    assert set(tmp_path.iterdir()) == set(files)


@pytest.fixture
def prepared(set_up, tmp_path):
    """Prepare rows of training, validation and perhaps unlabelled data."""

    def make(*parts, **options):
        files = (write_csv(tmp_path / f"{n}.csv", rows) for n, rows in enumerate(parts))
        return set_up(*files, **options)[1]

    return make


def test_a_spreadsheets_respellings_are_no_new_categories(prepared):
    respelt = [r | {"job": r["job"].title(), "branch": r["branch"].lstrip("0")} for r in CHECKED]
    job, branch = prepared(CLEAN, respelt).examples.schema.columns[2:]
    assert (set(job.categories), set(branch.categories)) == (set(JOBS), set(BRANCHES))


def test_validation_numbers_on_another_scale_are_pointed_out(prepared, caplog):
    in_thousands = [row | {"income": row["income"] and row["income"] // 1000} for row in CHECKED]
    prepared(CLEAN, [*in_thousands, CHECKED[0] | {"age": "old"}])
    [warning] = [message for message in caplog.messages if "range" in message]
    assert "1.csv: Most values of 'income'" in warning


def test_unlabelled_copies_of_calibration_cases_are_not_used(prepared):
    def coarse(rows, tag):
        return [{"age": r["age"], "outcome": r["outcome"], "who": f"{tag}{r['id']}"} for r in rows]

    checked = coarse(CHECKED[:60], "v")
    data = prepared(coarse(CLEAN, "t"), checked, checked, group="who")
    digests, roles = data.examples.digests, data.roles
    assert len(roles.unlabeled)
    assert not set(digests[roles.unlabeled]) & set(digests[roles.split.calibration])


def test_in_order_the_latest_validation_rows_calibrate_and_most_others_are_held_out(prepared):
    stamped = ([row | {"exported": "2024-05-01"} for row in rows] for rows in (CLEAN, CHECKED))
    data = prepared(*stamped, split="ordered")
    assert data.roles.split.calibration.tolist() == list(range(1350, 1500))
    folds = data.roles.folds(2)
    assert [len(fold.validation) for fold in folds] == [50, 50]
    assert all(fold.train.max() < fold.validation.min() for fold in folds)
