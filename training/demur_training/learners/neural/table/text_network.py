"""Rows with text: one hidden layer on the text's cached embedding and on the other columns."""

import gc
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd
from torch import nn

from demur.base.arrays import Indices
from demur.base.errors import SettingsError
from demur.data import Dataset
from demur.inputs import TableSchema, columns_of
from demur_training.data.examples import Examples
from demur_training.data.options import TrainingOptions
from demur_training.data.predictions import FAMILIAR_ROWS, Familiarity, Singles, View
from demur_training.export.backbone import FEATURES, Backbone
from demur_training.export.graph import Graph, evaluate
from demur_training.learners.neural import frozen
from demur_training.learners.neural.architecture import Network, Plan
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.steps import RowEncoder, Standardise
from demur_training.learners.text.encoder import EMBEDDING, choose_encoder
from demur_training.learners.text.vocabulary import Vocabulary, texts_of

_LANGUAGE_SAMPLE = 500
_TOPICS = 128
_FAMILIAR_TEXTS = 0.99
_INPUT_DROPOUT = 0.2


class TextNetwork:
    """Its features are the embedding, the share of unknown n-grams, and then the columns."""

    def __init__(self, schema: TableSchema, dataset: Dataset, options: TrainingOptions) -> None:
        assert schema.text
        self._options = options
        rows = range(0, len(dataset), len(dataset) // _LANGUAGE_SAMPLE + 1)
        columns = [column for column in schema.columns if column.type == "text"]
        sample = [
            column.read(dataset.columns[column.name][row]) for column in columns for row in rows
        ]
        self._encoder = encoder = choose_encoder(options.text_model, sample)
        if encoder:
            fields = {"max_tokens": encoder.max_tokens, "prefix": encoder.prefix}
            fields["tokenizer"] = encoder.tokenizer
            schema = schema.changed(text=schema.text.model_copy(update=fields))
        elif options.int8 or options.fine_tune:
            raise SettingsError("--int8 and --fine-tune need a text encoder")
        self.schema = schema

    def plan(
        self, examples: Examples, pool: Indices, checkpoints: Checkpoints, device: torch.device
    ) -> Plan:
        options, columns = self._options, len(self.schema.columns)
        if self._encoder and options.fine_tune:
            torch.manual_seed(options.seed)
            tokens = np.stack([text.tokens for row in pool if (text := examples.texts[row])])
            labels = torch.from_numpy(examples.labels[pool])
            self._encoder.fine_tune(torch.from_numpy(tokens).long(), labels, device)
        int8 = options.int8
        if int8 is None and (options.fine_tune or not self._encoder):
            int8 = False
        reader = self._reader(examples, pool)
        self._encoder = None  # The graph has its weights now. They can take a gigabyte in torch.
        gc.collect()
        readers = frozen.in_both_precisions(reader, examples, pool, int8)
        read = frozen.extract_on_cpu(readers, examples, checkpoints)
        scaling = _Scaling(examples, frozen.scale_sample(read, pool))
        features, width = evaluate(scaling.add_to, read), read.shape[1] - columns - 1

        def build(_: Indices) -> Network:
            return frozen.head(features.shape[1], len(examples.classes), nn.Dropout(_INPUT_DROPOUT))

        # Beside other columns, text may be empty, so only they can make a row unfamiliar.
        familiarity = replace(FAMILIAR_ROWS, views=(View(start=width + 1),))
        if all(column.type == "text" for column in self.schema.columns):
            familiarity = Familiarity(_FAMILIAR_TEXTS, (View(stop=width), View(width, width + 1)))
        return Plan(
            features,
            build,
            frozen.RECIPE,
            familiarity,
            scaling.add_to,
            readers,
            is_pretrained=True,
            has_seen_labels=options.fine_tune,
        )

    def _reader(self, examples: Examples, pool: Indices) -> Backbone:
        """Without an encoder, the embedding is the main directions of the n-grams."""
        texts = texts_of(examples, pool)
        vocabulary = Vocabulary(texts, 1 if self._encoder else _TOPICS)
        graph = Graph()
        tables: dict[str, NDArray[np.float16]] = {}
        places = vocabulary.add_places(graph)
        if self._encoder:
            embedding = graph.include(self._encoder.to_onnx(tables))[EMBEDDING]
        else:
            topics = randomized_svd(vocabulary.matrix(texts), _TOPICS, random_state=0)[2]
            embedding = vocabulary.add_product(graph, places, topics.T.astype(np.float16))
        row = graph.input("input", examples.entries(pool[:1])[0])
        parts = embedding, vocabulary.add_unknown_share(graph, places), row
        model = graph.finish({FEATURES: graph.add("Concat", *parts, axis=1)})
        return Backbone(model, examples.schema, tables)


class _Scaling:
    def __init__(self, examples: Examples, sample: Singles) -> None:
        columns = len(columns_of(examples.schema))
        self._widths = [sample.shape[1] - columns, columns]
        self._of_text = Standardise(sample[:, :-columns])
        self._of_columns = RowEncoder(examples.schema, sample[:, -columns:])

    def add_to(self, graph: Graph, read: str) -> str:
        text = graph.add("Slice", read, [0], [self._widths[0]], [1])
        row = graph.add("Slice", read, [self._widths[0]], [sum(self._widths)], [1])
        parts = self._of_text.add_to(graph, text), self._of_columns.add_to(graph, row)
        return graph.add("Concat", *parts, axis=1)
