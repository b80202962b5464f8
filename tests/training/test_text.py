import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import demur_training
from demur import Client, DataError, Predictor
from demur.inputs.table.text import ngram_ids
from demur.runtime.devices import open_sessions
from demur.runtime.model import SCORE_TENSORS, BoundGraphs
from demur_training.learners.text import encoder
from demur_training.learners.text.vocabulary import Vocabulary
from running import demur, serve
from synthetic import TOPICS, loans, local_encoder, tickets, write_csv

FRESH = tickets(150, seed=2)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = local_encoder(tmp_path_factory.mktemp("encoder"))
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    SentenceTransformer(folder, **prompts).save(f"{folder}/whole", create_model_card=False)
    return f"{folder}/whole"


def train(folder, rows, **options):
    options = {"target": "team", "epochs": 10} | options
    return demur_training.train(write_csv(folder / "t.csv", rows), folder / "out", **options)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, tiny):
    return train(tmp_path_factory.mktemp("tickets"), tickets(500), text_model=tiny, int8=True)


def accuracy(predictor, rows, target="team"):
    pairs = zip(predictor.predict(rows), rows, strict=True)
    return np.mean([decision.candidates[0].label == row[target] for decision, row in pairs])


def test_text_is_found_and_learned_and_names_are_left_out(bundle):
    predictor = Predictor(bundle)
    assert (predictor.schema.names, predictor.schema.ignored) == (("text",), ("name",))
    assert accuracy(predictor, FRESH) > 0.95
    assert max(each.mc_variance for each in predictor.predict(FRESH)) > 0


def test_scores_depend_on_neither_the_batch_nor_a_gpus_padding(bundle):
    predictor = Predictor(bundle, device="cpu")
    inputs = [predictor.try_encode(row) for row in FRESH]
    alone = np.array([predictor.score([each]).probabilities[0] for each in inputs])
    assert predictor.score(inputs).probabilities == pytest.approx(alone, abs=1e-5)
    sessions = open_sessions([predictor.bundle.classifier, predictor.bundle.u_scorer], "cpu", None)
    predictor.model.graphs = BoundGraphs(
        sessions[1], "cpu", SCORE_TENSORS, predictor.schema.ragged_tensors
    )
    assert predictor.score(inputs).probabilities == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize(
    "text", ["Café  late 😀", "東京 parcel", "cafe\u0301\nhelp", "late " * 500]
)
def test_tokens_and_embeddings_are_the_references(bundle, tiny, text):
    schema = Predictor(bundle).schema
    encoded = schema.encode({"text": text})
    tokens = schema.collate([encoded])["tokens"]
    expected = AutoTokenizer.from_pretrained(tiny)(
        f"query: {text}", truncation=True, max_length=32, return_tensors="pt"
    )
    assert (tokens - 1).tolist() == expected["input_ids"].tolist()
    assert [each.code for each in encoded.warnings] == ["truncated"] * (len(text) > 100)
    with torch.no_grad():
        mean = AutoModel.from_pretrained(tiny)(**expected).last_hidden_state.mean(dim=1)
        padded = encoder.Encoder(tiny)(
            torch.from_numpy(np.pad(tokens, [(0, 0), (0, 32 - tokens.size)]))
        )
    assert torch.cosine_similarity(mean, padded).item() == pytest.approx(1)


def test_empty_text_and_noise_are_referred(bundle):
    texts = ["", None, "  ", "xq zzkv wjjq 8f3k", "\ud83d ╬╬╬"]
    assert {d.reason for d in Predictor(bundle).predict([{"text": t} for t in texts])} == {
        "unfamiliar"
    }


def test_a_reviewer_sees_which_word_decided(bundle, tmp_path):
    text = 'hello, "my" parcel\nis still with you'
    with (
        serve(bundle, "--keep-inputs", "--coverage", 0) as server,
        Client(server.base_url) as client,
    ):
        [decision] = client.predict([{"text": text}])
        best = client.get_explanation(decision.decision_id)[0]
        client.send_feedback({decision.decision_id: "delivery"})
        demur("export", "--url", server.base_url, "--out", tmp_path / "export.csv")
    assert (best.part, best.column) == ("parcel", "text")
    again = json.loads(demur("predict", bundle, tmp_path / "export.csv").stdout)
    assert again["u_score"] == pytest.approx(decision.u_score)


def test_without_an_encoder_a_mixed_table_uses_ngrams_and_its_text_may_be_empty(tmp_path):
    def mixed(count, seed):
        pairs = zip(loans(count, seed), tickets(count, seed + 5), strict=True)
        return [
            {"age": loan["age"], "text": ticket["text"]}
            | {"team": "senior" if loan["age"] > 65 else ticket["team"]}
            for loan, ticket in pairs
        ]

    predictor = Predictor(train(tmp_path, mixed(700, 1), epochs=20, text_model="none"))
    assert accuracy(predictor, mixed(200, 2)) > 0.9
    [decision] = predictor.predict([{"age": 75, "text": None}])
    assert decision.candidates[0].label == "senior"
    assert [(each.code, each.field) for each in decision.warnings] == [("unseen_missing", "text")]


def test_a_tuned_encoder_in_eight_bits(tmp_path, tiny):
    predictor = Predictor(train(tmp_path, tickets(400), text_model=tiny, int8=True, fine_tune=True))
    assert accuracy(predictor, FRESH) > 0.9
    assert b"MatMulIntegerToFloat" in predictor.bundle.classifier


def test_names_leave_a_table_model_as_it_was(set_up, tmp_path):
    pairs = zip(loans(600), tickets(600), strict=True)
    data = write_csv(tmp_path / "t.csv", [loan | {"name": each["name"]} for loan, each in pairs])
    assert set_up(data)[1].examples.schema.text is None
    assert "name" in set_up(data, text=["name"], text_model="none")[1].examples.schema.names


def test_a_note_that_names_the_outcome_is_a_leak(set_up, tmp_path):
    pairs = zip(loans(300), tickets(300), strict=True)
    rows = [loan | {"note": f"{each['name']} has {loan['outcome']} now"} for loan, each in pairs]
    with pytest.raises(DataError, match="given away by 'note'"):
        set_up(write_csv(tmp_path / "t.csv", rows), text_model="none")


def test_one_users_rare_word_is_in_no_vocabulary():
    texts = [row["text"] for row in FRESH] + ["my password is zyzzyva"] * 9
    matrix = Vocabulary(texts).matrix(["zyzzyva", TOPICS["login"]])
    assert np.diff(matrix.indptr).tolist()[0] == 0 < matrix[[1]].nnz


def test_the_hashes_that_bundles_store_never_change():
    ids = ngram_ids("Hé 1")
    assert (len(ids), ids.sum()) == (17, 26866559888)
