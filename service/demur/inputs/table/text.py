"""A row's text as the model reads it: the encoder's tokens, and n-grams of words and letters."""

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from demur.base.arrays import Indices, Tensors
from demur.inputs.encoded import Text

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TOKENS, NGRAMS = "tokens", "ngrams"
TOKENIZER_FILE = "tokenizer.json"
FIRST_WORD_ID = 2**31  # The ids of n-grams of letters lie below it.

_LETTERS = (2, 3, 4, 5)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_WORD = re.compile(r"\w+|[^\w\s]")
_BATCH_TOKENS = 1024
_MOST_PADDING = 0.2


class TextReader(BaseModel):
    model_config = ConfigDict(frozen=True)

    max_characters: int
    max_tokens: int = Field(default=0, description="0 for a model without an encoder.")
    prefix: str = Field(default="", description="What the encoder expects before a text.")
    tokenizer: str = Field(default="", exclude=True, repr=False)  # Stored as a file of its own.

    def encode(self, text: str) -> tuple[Text, bool]:
        """Return what the model reads, and whether the text is longer than that."""
        letters, tokens = text[: self.max_characters], np.zeros(self.max_tokens, np.int64)
        is_cut = len(text) > len(letters)
        if self.tokenizer:
            # Unlike `encode`, this lets other threads run meanwhile.
            [found] = self._tokenizer.encode_batch([self.prefix + letters])
            tokens[: len(found)] = np.add(found.ids, 1)
            is_cut |= bool(found.overflowing)
        return Text(letters, tokens, self.max_characters), is_cut

    def collate(self, texts: Sequence[Text]) -> Tensors:
        """Return ids, each tensor only as wide as its longest row, with 0 for padding."""
        found = [ngram_ids(text.letters) for text in texts]
        ngrams = np.zeros((len(found), max(1, *map(len, found))), np.int64)
        for row, ids in zip(ngrams, found, strict=True):
            row[: len(ids)] = ids
        tokens = np.array([text.tokens for text in texts])
        return {TOKENS: tokens[:, : np.count_nonzero(tokens, axis=1).max()], NGRAMS: ngrams}

    def batches(self, texts: Sequence[Text], most: int) -> Iterator[list[int]]:
        """Group places by length, since padding costs the encoder as much as text does."""
        lengths = [int(np.count_nonzero(text.tokens)) for text in texts]
        batch: list[int] = []
        for place in sorted(range(len(texts)), key=lengths.__getitem__):
            if batch and (
                len(batch) == most
                or (len(batch) + 1) * lengths[place] > _BATCH_TOKENS
                or lengths[place] > (1 + _MOST_PADDING) * lengths[batch[0]] + 2
            ):
                yield batch
                batch = []
            batch.append(place)
        if batch:
            yield batch

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer  # Here, so that other models start without it.

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_tokens)
        return tokenizer


def ngram_ids(text: str) -> Indices:
    """The distinct hashes, all above 0, of words, pairs of words, and runs of 2 to 5 letters.

    Stored bundles hold these ids, so neither the hashes nor the splitting may change.
    """
    words = _WORD.findall(text.casefold())
    if not words:
        return np.empty(0, np.int64)
    phrases = [*words, *map(" ".join, pairwise(words))]
    ids = [np.array([FIRST_WORD_ID + zlib.crc32(each.encode()) for each in phrases], np.uint64)]
    letters = np.frombuffer(f" {' '.join(words)} ".encode("utf-32-le"), "<u4").astype(np.uint64)
    hashes = letters * _MULTIPLIER
    for length in _LETTERS:
        hashes = (hashes[:-1] + letters[length - 1 :]) * _MULTIPLIER
        ids.append(hashes >> np.uint64(33) | np.uint64(1))
    return np.unique(np.concatenate(ids)).astype(np.int64)
