"""A pretrained sentence encoder: choose it, load it as its authors meant, tune it, export it."""

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from torch import Tensor, nn

from demur.base.errors import SettingsError
from demur.base.progress import track
from demur.inputs.table.text import TOKENS
from demur_training.export.torch_export import export_module, quiet

logger = logging.getLogger(__name__)

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NO_ENCODER = "none"
EMBEDDING = "sentence_embedding"

_REVISIONS = {
    ENGLISH: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_OPTIONAL_FILES = ("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json")
_SAMPLE = "My Parcel is late"
_MOST_TOKENS = 256
_LEAST_ENGLISH = 0.17  # The share of its commonest words. Other languages reach about a tenth.
_TUNING_EPOCHS, _TUNING_BATCH, _TUNING_RATE = 3, 32, 5e-5
_TUNING_SCALE = 20  # Embeddings have a length of 1, which is too little for logits.


def choose_encoder(name: str | None, texts: Sequence[str]) -> "Encoder | None":
    """The one that the user names, or the default for the language of the texts."""
    if name:
        return None if name == NO_ENCODER else Encoder(name)
    words = [word for text in texts for word in re.findall(r"\w+", text[:500].casefold())]
    is_english = sum(word in ENGLISH_STOP_WORDS for word in words) >= _LEAST_ENGLISH * len(words)
    if not is_english:
        logger.info("The text is not English prose, so taking a larger, multilingual encoder")
    return Encoder(ENGLISH if is_english else MULTILINGUAL)


class Encoder(nn.Module):
    """(n, length) token ids plus 1, with 0 for padding -> (n, width) unit vectors."""

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            self.model = model = _load(name)
            self.tokenizer: str = model.tokenizer.backend_tokenizer.to_str()
            positions = model[0].auto_model.config.max_position_embeddings
        except Exception as error:  # transformers, the hub and the network each raise their own.
            cause = str(error).partition("\n")[0]
            raise SettingsError(
                f"cannot load the text encoder {name} ({cause}). Without a network, give "
                "--text-model FOLDER, or --text-model none for n-grams alone, which err more."
            ) from error
        logger.info("Reading text with %s", name)
        # On a GPU, lengths are padded to powers of two, which must not outrun the positions.
        limits = model.max_seq_length, 2 ** int(math.log2(positions)), _MOST_TOKENS
        self.max_tokens: int = min(limits)
        self.prefix = _prompt(model, name)
        self._padding: int = model.tokenizer.pad_token_id or 0
        self._prompt_length = model.preprocess([""], prompt=self.prefix).get("prompt_length", 0)

        expected = model.encode(
            _SAMPLE, prompt=self.prefix, normalize_embeddings=True, show_progress_bar=False
        )
        ids = model.tokenizer.backend_tokenizer.encode(self.prefix + _SAMPLE).ids
        with torch.no_grad():
            found = self(torch.tensor([ids]) + 1)[0]
        if not np.allclose(found, expected, atol=1e-4):  # As when text goes into a chat template.
            raise SettingsError(f"Demur cannot read text as {name} does; give another --text-model")
        self.width = len(found)

    def forward(self, tokens: Tensor) -> Tensor:
        is_token = tokens > 0
        ids = torch.where(is_token, tokens - 1, self._padding)
        features = {"input_ids": ids, "attention_mask": is_token.long()}
        for module in self.model:
            # Pooling's own way to leave out the prompt cannot be exported.
            if not getattr(module, "include_prompt", True):
                places = torch.arange(tokens.shape[1], device=tokens.device)
                features["attention_mask"] = (is_token & (places >= self._prompt_length)).long()
            features = module(features)
        return nn.functional.normalize(features[EMBEDDING][:, : self.model.truncate_dim], dim=1)

    def fine_tune(self, tokens: Tensor, labels: Tensor, device: torch.device) -> None:
        """Train it under a linear layer, which is then thrown away."""
        head = nn.Linear(self.width, int(labels.max()) + 1).to(device)
        nn.init.zeros_(head.weight)
        groups = [{"params": self.to(device).train().parameters()}, {"params": head.parameters()}]
        optimiser = torch.optim.AdamW(groups)
        shuffles = (torch.randperm(len(labels)) for _ in range(_TUNING_EPOCHS))
        batches = [rows for order in shuffles for rows in order.split(_TUNING_BATCH)]
        for step, rows in enumerate(track(batches, "Fine-tuning", len(batches)), start=1):
            share = min(10 * step / len(batches), 1 - (step - 1) / len(batches))
            for group, rate in zip(optimiser.param_groups, (_TUNING_RATE, 3e-3), strict=True):
                group["lr"] = share * rate
            batch = tokens[rows, : int((tokens[rows] > 0).sum(dim=1).max())].to(device)
            loss = nn.functional.cross_entropy(
                head(_TUNING_SCALE * self(batch)), labels[rows].to(device)
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        self.cpu().eval()

    def to_onnx(self, tables: dict[str, NDArray[np.float16]] | None = None) -> onnx.ModelProto:
        """`tables` is as for `export_module`."""
        example = (torch.ones(3, 7, dtype=torch.int64).tril(4),)  # Padded, as batches are.
        return export_module(
            self.eval(), example, [TOKENS], [EMBEDDING], has_length=True, tables=tables
        )


def _load(name: str) -> Any:
    # Here, as they take seconds to load and other models have no use for them.
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    revision = _REVISIONS.get(name)
    if not Path(name).is_dir():
        for file in _OPTIONAL_FILES:
            _fetch_if_present(name, file, revision)
    disable_progress_bar()
    with quiet():
        options = {"dtype": torch.float32}
        return SentenceTransformer(
            name, device="cpu", revision=revision, model_kwargs=options
        ).eval()


def _fetch_if_present(name: str, file: str, revision: str | None) -> None:
    """sentence-transformers takes a file that it cannot reach for one that the model lacks."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        hf_hub_download(name, file, revision=revision)
    except errors.LocalEntryNotFoundError:
        if try_to_load_from_cache(name, file, revision=revision) is None:  # Not known to be absent.
            raise
    except errors.EntryNotFoundError:
        pass


def _prompt(model: Any, name: str) -> str:
    """The one for classification, or else the one that the model's authors give any text."""
    prompts: dict[str, str] = {key.casefold(): text for key, text in model.prompts.items() if text}
    if "classification" in prompts:
        return prompts["classification"]
    if model.default_prompt_name:
        return str(model.prompts[model.default_prompt_name])
    # If documents have a prompt too, the model never saw a bare text.
    if "query" in prompts and prompts.keys() & {"document", "passage"}:
        return prompts["query"]
    is_e5 = re.search(r"(^|[/_-])e5[_-]", name.casefold())  # Only their model cards ask for it.
    return "query: " if is_e5 else ""
