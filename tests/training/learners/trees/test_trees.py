import numpy as np
import onnxruntime as ort
import pytest

import demur_training
from demur import Predictor
from demur.inputs.table.columns import CategoryColumn
from demur_training.data.splits import Fold
from demur_training.learners.trees.learner import tree_learners
from demur_training.learners.trees.target_statistics import TargetStatistics
from synthetic import write_csv


def accounts(count, seed):
    """The outcome is a property of the shop, and there are 600 shops."""
    random, is_bad = np.random.default_rng(seed), np.random.default_rng(0).random(600) < 0.5
    shops = random.integers(600, size=count)
    return [
        {"shop": f"s{shop}", "amount": amount, "outcome": "bad" if is_bad[shop] else "good"}
        for shop, amount in zip(shops, random.random(count).round(4), strict=True)
    ]


def test_categories_beyond_the_networks_count(tmp_path):
    data, fresh = write_csv(tmp_path / "accounts.csv", accounts(3000, 1)), accounts(500, 2)
    options = {"target": "outcome", "keep": ["shop"], "epochs": 3}
    predictor = Predictor(demur_training.train(data, tmp_path / "out", **options))
    decisions = predictor.predict(fresh)
    right = [d.candidates[0].label == r["outcome"] for d, r in zip(decisions, fresh, strict=True)]
    assert np.mean(right) > 0.9  # The commonest 126 shops alone would give about 0.65.
    assert "trees" in predictor.bundle.manifest.settings["members"]
    assert max(each.mc_variance for each in decisions) > 0
    assert b"Its trees hold" in predictor.bundle.report
    again = demur_training.train(data, tmp_path / "again", **options)
    assert Predictor(again).model_version == predictor.model_version


def test_a_rows_statistics_leave_its_own_label_out():
    column = CategoryColumn(name="id", has_missing=False, categories=tuple(map(str, range(400))))
    rows, labels = np.arange(2, 402, dtype=np.float32)[:, None], np.arange(400) % 2
    encode = TargetStatistics([column], rows, labels, seed=0)
    assert np.ptp(encode.training_rows[:, 1]) == 0
    assert abs(np.corrcoef(encode(rows)[:, 1], labels)[0, 1]) > 0.99  # The control.


@pytest.mark.parametrize("name", ["extra trees", "pruned extra trees", "boosted trees"])
def test_the_graph_predicts_as_the_trees_do_even_for_a_class_that_they_lack(
    set_up, loans_csv, name
):
    examples = set_up(loans_csv)[1].examples
    train, held_out = np.flatnonzero(examples.labels[:600] != 1), np.arange(600, 900)
    fit = tree_learners(examples, seed=0)[name].fit(Fold(train, held_out))
    session = ort.InferenceSession(
        fit.to_onnx().SerializeToString(), providers=["CPUExecutionProvider"]
    )
    examples.tensors[held_out[:20], 2] = 0  # An unseen category.
    [logits] = session.run(["logits"], {"input": examples.tensors[held_out]})
    assert logits == pytest.approx(fit.predict(held_out).logits, abs=1e-3)
    assert set(logits.argmax(axis=1)) == {0, 2}
