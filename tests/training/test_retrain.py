"""`demur retrain`, against real services."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import demur_training
from demur import Client, DataError, Predictor, SettingsError, evaluate
from demur.bundle import read_bundle
from demur.cli.retrain import retrain
from demur.contract.review import ReviewedCase
from demur_training.retraining import recent_cases, should_steer
from running import LOANS_BUNDLE, demur, serve
from synthetic import loans, scan, shape, tickets, write_csv, write_shapes


def reviewed(weights, wrong):
    return [
        ReviewedCase.model_construct(
            decision_id=f"{n:08x}", label="ab"[int(bad)], best_candidate="a", weight=weight
        )
        for n, (weight, bad) in enumerate(zip(weights, wrong, strict=True))
    ]


def newest_sample(cases, learns):
    return recent_cases(cases, learns=learns)[1]


def traffic(random, count, error, rate=0.05):
    """The weights and mistakes of those of so many inputs that are referred or audited."""
    is_referred = random.random(count) < 0.3
    wrong = random.random(count) < np.where(is_referred, 0.3, error)
    is_case = is_referred | (random.random(count) < rate)
    return np.where(is_referred, 1, 1 / rate)[is_case].tolist(), wrong[is_case].tolist()


def test_the_newest_half_of_steady_traffic_calibrates_and_nothing_from_before_a_change():
    for seed in range(10):
        random = np.random.default_rng(seed)
        before, after = traffic(random, 20_000, 0.02), traffic(random, 6000, 0.3)
        steady = newest_sample(reviewed(*before), learns=True)
        assert sum(case.weight for case in steady) == pytest.approx(10_000, rel=0.1)
        assert int(steady[-1].decision_id, 16) == len(before[0]) - 1

        cases = reviewed(before[0] + after[0], before[1] + after[1])
        assert 0.5 < len(newest_sample(cases, learns=True)) / len(after[0]) < 0.85
        assert 0.7 < len(newest_sample(cases, learns=False)) / len(after[0]) < 1.1


def test_a_time_without_answers_is_not_thinned_by_older_audits():
    random = np.random.default_rng(0)
    weights, wrong = traffic(random, 3000, 0.02, rate=0.02)
    cases = reviewed([*weights, *[1] * 3000], [*wrong, *(random.random(3000) < 0.1)])
    weights = [case.weight for case in newest_sample(cases, learns=True)]
    assert (set(weights), len(weights)) == ({1}, pytest.approx(1500, abs=30))


@pytest.mark.parametrize(
    "weights", [["no_audits"] * 500, [20, *[1] * 60], ["outside"] * 500 + [1] * 9]
)
def test_cases_that_are_no_fair_sample_are_refused(weights):
    with pytest.raises(DataError, match="fair sample of only"):
        newest_sample(reviewed(weights, [False] * len(weights)), learns=True)


def test_recent_cases_steer_training_only_if_the_model_has_got_worse():
    served = read_bundle(LOANS_BUNDLE)
    error, random = served.calibration.wrong.mean(), np.random.default_rng(0)
    assert not should_steer(served, reviewed([1] * 500, random.random(500) < error))
    assert should_steer(served, reviewed([1] * 500, random.random(500) < error + 0.25))


def send_and_label(client, rows, target, most=None):
    """Label the referrals and audits among the first so many, and return all their ids."""
    decisions = client.predict([{n: v for n, v in row.items() if n != target} for row in rows])
    pairs = list(zip(decisions, rows, strict=True))[:most]
    labels = [(d.decision_id, row[target]) for d, row in pairs if d.abstained or d.audit]
    for start in range(0, len(labels), 1000):
        client.send_feedback(dict(labels[start : start + 1000]))
    return [decision_id for decision_id, _ in labels]


def test_a_team_with_a_hundred_labels_reaches_a_certificate(tmp_path, capsys):
    first, new = write_csv(tmp_path / "first.csv", tickets(100)), tmp_path / "new"
    options = {"target": "team", "text_model": "none", "epochs": 3, "drop": "name"}
    old = demur_training.train(first, tmp_path / "old", **options)
    assert len(read_bundle(old).calibration) == 15
    with (
        serve(old, "--coverage", "0", "--keep-inputs") as server,
        Client(server.base_url) as client,
    ):
        url = str(server.base_url)
        with pytest.raises(DataError, match="no case has both"):
            retrain(new, first, url)
        with pytest.raises(SettingsError, match="give the DATA"):
            retrain(new, None, url)
        labelled = send_and_label(client, tickets(1500, seed=1), "team", most=1200)  # A backlog.
        retrain(new, first, url)
    assert "Against the other model" in capsys.readouterr().out
    manifest = read_bundle(new).manifest
    assert (manifest.data["training"].rows, manifest.data["calibration"].rows) == (700, 600)
    assert manifest.settings["reviewed_until"] == max(labelled)
    assert manifest.settings["calibrated_until"] == max(labelled)
    assert (manifest.settings["epochs"], manifest.input.names) == (3, ("text",))
    found = evaluate(new, pd.DataFrame(tickets(1000, seed=2)), policy={"max_error": 0.02})
    assert found.coverage > 0.9
    assert found.error < 0.02


def visits(count, seed, shift=0.0):
    """Each patient comes four times. After a shift, the wrapped model errs more."""
    random = np.random.default_rng(seed)
    patient = random.permutation(np.arange(count) // 4)
    x = random.normal(size=count).round(4)
    label = np.where(x + shift + random.normal(0, 0.3, count) > 0, "ill", "well")
    return pd.DataFrame({"patient": [f"p{seed}-{n}" for n in patient], "x": x, "label": label})


def test_a_wrapped_model_is_calibrated_on_what_came_after_a_shift(tmp_path):
    past = visits(1000, 0)
    model = LogisticRegression().fit(past[["x"]], past.label)
    old, new = demur_training.wrap(model, visits(2000, 1), tmp_path / "old"), tmp_path / "new"
    policy = '{"max_error": 0.1, "audit_rate": 1, "guard": false}'
    with (
        serve(old, "--policy", policy, "--keep-inputs") as server,
        Client(server.base_url) as client,
    ):
        rows = pd.concat([visits(600, 2), visits(1200, 3, shift=0.8)]).to_dict("records")
        labelled = send_and_label(client, rows, "label")
        assert "p2-" not in str(client.get_input(labelled[0]))
        result = demur("retrain", "--out", new, "--url", server.base_url)
    assert "accuracy changed" in result.stderr
    before, after = read_bundle(old), read_bundle(new)
    assert after.classifier == before.classifier
    assert after.manifest.settings["reviewed_until"] == max(labelled)
    assert len(set(after.calibration.group)) < 0.7 * len(after.calibration)
    later = visits(4000, 4, shift=0.8)
    errors = [evaluate(each, later, policy={"max_error": 0.1}).error for each in (old, new)]
    assert errors[1] < 0.1 < 0.2 < errors[0]


def test_a_model_learns_from_no_group_that_calibrates(tmp_path, caplog):
    def rows(count, seed):
        clients = np.random.default_rng(seed).integers(400, size=count)
        return [
            row | {"client_id": int(n)} for row, n in zip(loans(count, seed), clients, strict=True)
        ]

    past, sent = rows(600, 1), rows(1200, 2)
    data, new = write_csv(tmp_path / "past.csv", past), tmp_path / "new"
    old = demur_training.train(data, tmp_path / "old", target="outcome", epochs=1, trees=False)
    with (
        serve(old, "--coverage", "0", "--keep-inputs") as server,
        Client(server.base_url) as client,
    ):
        send_and_label(client, sent, "outcome")
        retrain(new, data, str(server.base_url))
    assert "share its group" in caplog.text
    predictor = Predictor(new)
    complete = [row for row in past + sent if row["income"]]  # Others may be equal by chance.
    digests = [predictor.try_encode(row).digest for row in complete]
    clients, bundle = np.array([row["client_id"] for row in complete]), predictor.bundle
    learned, held = (
        set(clients[np.isin(digests, d)]) for d in (bundle.seen, bundle.calibration.digest)
    )
    assert not learned & held
    assert len(learned) > 200
    assert len(held) > 80


def test_a_model_learns_from_no_patient_whose_scans_calibrate(tmp_path):
    random, data, new = np.random.default_rng(0), tmp_path / "scans", tmp_path / "new"
    patients = random.integers(150, size=500)
    scans = [scan(f"patient-{patient}", random) for patient in patients]
    for number, content in enumerate(scans[:200]):
        (folder := data / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.dcm").write_bytes(content)
    old = demur_training.train(data, tmp_path / "old", backbone="small-cnn", epochs=1, method="erm")
    with (
        serve(old, "--coverage", "0", "--keep-inputs") as server,
        Client(server.base_url) as client,
    ):
        ids = [decision.decision_id for decision in client.predict(scans[200:])]
        client.send_feedback({id: str(number % 2) for number, id in enumerate(ids)})
        assert b"patient-" not in client.get_input(ids[0])
        retrain(new, data, str(server.base_url))
    predictor = Predictor(new, policy={"coverage": 1})
    digests, bundle = [predictor.try_encode(each).digest for each in scans], predictor.bundle
    learned, held = (
        set(patients[np.isin(digests, d)]) for d in (bundle.seen, bundle.calibration.digest)
    )
    assert not learned & held
    assert min(len(learned), len(held)) > 20
    assert len(set(bundle.calibration.group)) == len(held)


def test_images_are_retrained_with_a_class_that_reviewers_added(tmp_path):
    data, new = write_shapes(tmp_path / "shapes", 20), tmp_path / "new"
    old = demur_training.train(data, tmp_path / "old", backbone="small-cnn", epochs=1, method="erm")
    random, labels = np.random.default_rng(1), ["cross", "disc", "blank"] * 40
    images = [shape(label, random) for label in labels]
    with (
        serve(old, "--coverage", "0", "--keep-inputs") as server,
        Client(server.base_url) as client,
    ):
        ids = [decision.decision_id for decision in client.predict(images)]
        client.send_feedback(dict(zip(ids, labels, strict=True)), new_class=True)
        retrain(new, data, str(server.base_url))
    bundle = read_bundle(new)
    assert bundle.manifest.classes == ("cross", "disc", "blank")
    assert np.bincount(bundle.calibration.label).tolist() == [30, 30, 30]
