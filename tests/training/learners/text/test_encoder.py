"""Served embeddings against those of sentence-transformers itself."""

import json

import numpy as np
import pytest
import torch
from huggingface_hub import errors
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from demur import DemurError
from demur_training.export.backbone import Backbone
from demur_training.export.graph import Session
from demur_training.learners.text import encoder
from synthetic import local_encoder

TEXTS = ["My PARCEL is late", "refund", "hello please help, my account is locked again today"]


@pytest.fixture(scope="module")
def cased(tmp_path_factory):
    folder = local_encoder(tmp_path_factory.mktemp("bert"))
    AutoTokenizer.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)
    return folder


def saved(folder, transformer, *modules, lower=False, **options):
    modules = [Transformer(transformer), *modules]
    SentenceTransformer(modules=modules, **options).save(str(folder), create_model_card=False)
    config = folder / "sentence_bert_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"do_lower_case": lower}))
    return str(folder)


def served(name):
    """Through the stored tokenizer and the exported graph, in one padded batch."""
    own = encoder.Encoder(name)
    tokenizer, tokens = Tokenizer.from_str(own.tokenizer), np.zeros((len(TEXTS), 32), np.int64)
    tokenizer.no_padding()
    for row, text in zip(tokens, TEXTS, strict=True):
        ids = tokenizer.encode(own.prefix + text).ids
        row[: len(ids)] = np.add(ids, 1)
    return Session(own.to_onnx())({"tokens": tokens})[encoder.EMBEDDING]


def test_every_pooling_a_dense_layer_and_lower_case(tmp_path, cased):
    torch.manual_seed(0)
    pooling = Pooling(32, Pooling.POOLING_MODES)
    name = saved(tmp_path, cased, pooling, Dense(6 * 32, 8), lower=True)
    reference = SentenceTransformer(name)
    expected = reference.encode(TEXTS, normalize_embeddings=True)
    assert served(name) == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(reference.encode("PARCEL"), reference.encode("parcel"))


def test_a_large_vocabulary_is_kept_apart_in_half_precision(cased, monkeypatch):
    monkeypatch.setattr("demur_training.export.torch_export._LARGE_TABLE", 33 * 32)
    own, tables, tokens = encoder.Encoder(cased), {}, torch.tensor([[3, 30, 21, 4]])
    content = Backbone(graph := own.to_onnx(tables), None, tables).serialise(graph)
    assert [table.dtype for table in tables.values()] == [np.float16]
    found = Session(content)({"tokens": tokens.numpy()})[encoder.EMBEDDING]
    assert found == pytest.approx(own(tokens).detach().numpy(), abs=2e-4)


def test_a_prompt_that_is_not_pooled(tmp_path, cased):
    prompts = {"query": "hello ", "Classification": "query: "}
    name = saved(tmp_path, cased, Pooling(32, include_prompt=False), prompts=prompts)
    expected = SentenceTransformer(name).encode(TEXTS, "Classification", normalize_embeddings=True)
    assert served(name) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("prompts", "default", "expected"),
    [
        ({"query": "q: ", "passage": "p: "}, "passage", "p: "),
        ({"query": "q: ", "passage": "p: "}, None, "q: "),
        ({"query": "Find passages on: "}, None, ""),
    ],
)
def test_the_choice_among_named_prompts(tmp_path, cased, prompts, default, expected):
    name = saved(tmp_path, cased, Pooling(32), prompts=prompts, default_prompt_name=default)
    assert encoder.Encoder(name).prefix == expected


def test_a_config_that_cannot_be_downloaded_is_not_taken_for_absent(monkeypatch):
    def unreachable(*_, **__):
        raise errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    monkeypatch.setattr("sentence_transformers.SentenceTransformer", None)
    with pytest.raises(DemurError, match=r"no connection.*--text-model none"):
        encoder.Encoder("someone/encoder")


def test_the_default_is_not_replaced_when_it_cannot_be_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "ENGLISH", str(tmp_path))
    with pytest.raises(DemurError, match="--text-model none"):
        encoder.choose_encoder(None, ["Where is my card?"])


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("Where is my card?", "ENGLISH"),
        ("Wo ist meine Karte?", "MULTILINGUAL"),
        ("卡在哪里", "MULTILINGUAL"),
    ],
)
def test_the_encoder_follows_the_language(text, model, monkeypatch):
    monkeypatch.setattr(encoder, "Encoder", str)
    assert encoder.choose_encoder(None, [text]) == getattr(encoder, model)
