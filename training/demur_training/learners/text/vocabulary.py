"""The n-grams that a model knows, and their TF-IDF, in SciPy and in ONNX."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper
from scipy.sparse import csr_array

from demur.base.arrays import Indices
from demur.inputs.table.text import FIRST_WORD_ID, NGRAMS, ngram_ids
from demur_training.data.examples import Examples
from demur_training.export.graph import ML_DOMAIN, Graph

# What fewer different messages hold is left out, so that no one's rare word is in a bundle.
_FEWEST_TEXTS = 3
_MOST_NGRAMS = 60_000
_MOST_WEIGHTS = 4_000_000
_WORD_WEIGHT = 2.0  # A text has several times as many runs of letters as words.
_TINY = 1e-12


def texts_of(examples: Examples, rows: Indices) -> list[str]:
    """As the model reads them."""
    return [text.letters for row in rows if (text := examples.texts[row])]


class Vocabulary:
    def __init__(self, texts: Sequence[str], outputs: int = 1) -> None:
        """The more `outputs` each n-gram will have weights for, the fewer are kept."""
        distinct = {text.casefold() for text in texts}
        every = np.concatenate([np.empty(0, np.int64), *map(ngram_ids, distinct)])
        ids, counts = np.unique(every, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[
            : min(_MOST_NGRAMS, _MOST_WEIGHTS // outputs)
        ]
        kept = np.sort(commonest[counts[commonest] >= _FEWEST_TEXTS])
        rarity = 1 + np.log((1 + len(distinct)) / (1 + counts[kept]))
        weights = rarity * np.where(ids[kept] >= FIRST_WORD_ID, _WORD_WEIGHT, 1)
        # The first place is for padding, and the second for an n-gram that is not known.
        self._ids = np.concatenate([[0, -1], ids[kept]])
        self._weights = np.concatenate([[0, 0], weights]).astype(np.float32)

    def __len__(self) -> int:
        return len(self._ids)

    def matrix(self, texts: Sequence[str]) -> csr_array:
        """(n, vocabulary): the weight of each n-gram that a text has, scaled to a length of 1."""
        known, places, values = np.append(self._ids[2:], np.iinfo(np.int64).max), [], []
        for ids in map(ngram_ids, texts):
            found = np.searchsorted(known, ids)
            places.append(2 + found[known[found] == ids])
            weights = self._weights[places[-1]]
            values.append(weights / np.sqrt(weights @ weights + _TINY))
        starts = np.cumsum([0, *map(len, places)], dtype=np.int32)
        parts = np.concatenate(values), np.concatenate(places).astype(np.int32), starts
        return csr_array(parts, shape=(len(texts), len(self)))

    def add_places(self, graph: Graph) -> str:
        """Declare the graph's input of n-grams, and return their (n, n-grams) places."""
        ngrams = graph.declare(
            helper.make_tensor_value_info(NGRAMS, TensorProto.INT64, ["batch", "ngram_count"])
        )
        places = {"keys_int64s": self._ids.tolist(), "values_int64s": list(range(len(self)))}
        return graph.add("LabelEncoder", ngrams, domain=ML_DOMAIN, default_int64=1, **places)

    def add_product(self, graph: Graph, places: str, table: NDArray[np.float16]) -> str:
        """`matrix(texts) @ table`, for a table of (vocabulary, outputs)."""
        weights = graph.add("Gather", self._weights, places)
        length = graph.add("Add", graph.add("ReduceSumSquare", weights, [1]), np.float32(_TINY))
        weights = graph.add("Unsqueeze", graph.add("Div", weights, graph.add("Sqrt", length)), [1])
        rows = graph.add("Gather", graph.half(table), places)
        return graph.add("Squeeze", graph.add("MatMul", weights, rows), [1])

    def add_unknown_share(self, graph: Graph, places: str) -> str:
        """(n, 1): how much of a text is n-grams that are not known, as noise is."""
        unknown, present = (
            graph.add("ReduceSum", graph.cast(graph.add(test, places, place), np.float32), [1])
            for test, place in (("Equal", 1), ("Greater", 0))
        )
        return graph.add("Div", unknown, graph.add("Add", present, np.float32(1)))
