"""A torch module."""

import copy
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from torch import Tensor, nn

from demur.base.errors import SettingsError
from demur_training.export.torch_export import export_module
from demur_training.learners.imported.class_names import named_in
from demur_training.learners.imported.converted import Answers, Converted, WrapArguments, refusal
from demur_training.learners.imported.feeds import TORCH_INPUT, feed_for
from demur_training.learners.imported.graphs import Port, check_size
from demur_training.learners.imported.preprocessing import PROCESSOR_CONFIG, Document


class _Scores(nn.Module):
    """A copy in evaluation mode, so that the caller's module stays as it is."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).cpu().float()
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.module(inputs)
        scores = outputs.get("logits") if isinstance(outputs, Mapping) else outputs
        if not isinstance(scores, Tensor):
            raise TypeError("it must return a tensor of scores, or a mapping that has `logits`")
        return scores


def from_torch(module: nn.Module, given: WrapArguments) -> Converted:
    """Export a copy of the module, and put the preprocessing ahead of it."""
    if isinstance(module, nn.DataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # What torch.compile was given.
    if isinstance(module, torch.jit.ScriptModule):
        raise refusal("TorchScript cannot be exported; pass the module that it was made from")
    check_size(4 * sum(each.numel() for each in chain(module.parameters(), module.buffers())))
    own = _own_config(module)
    classes = named_in(given.preprocess) or named_in(own)
    port = Port(TORCH_INPUT, np.dtype(np.float32), (None,) * (2 if given.dataset.columns else 4))
    feed, scorer = feed_for(port, given, own, None), _Scores(module)

    def inputs(batch: NDArray[Any]) -> Tensor:
        return torch.from_numpy(feed.arrays(batch)[port.name])

    @torch.no_grad()
    def original(batch: NDArray[Any]) -> Answers:
        tensor = inputs(batch)
        try:
            return Answers.of(scorer(tensor).numpy(), len(batch))
        except Exception as error:  # The user's code may raise anything.
            raise SettingsError(
                f"the module fails on a batch of shape {tuple(tensor.shape)}: {error}"
            ) from error

    random = np.random.default_rng(0)
    example = np.stack([feed.schema.synthetic(random).tensor for _ in range(3)])
    original(example)  # The exporter's account of a wrong shape is hard to read.
    model = export_module(scorer, (inputs(example),), [port.name], ["logits"])
    return feed.ahead_of(model, f"a torch {type(module).__name__}", classes, original)


def _own_config(module: nn.Module) -> Document | None:
    """What timm keeps on a module, or transformers beside the weights that it loaded."""
    config = getattr(module, "pretrained_cfg", None)
    if isinstance(config, Mapping) and config:
        return Document("the module's pretrained_cfg", config)
    config = getattr(module, "config", None)
    if not hasattr(config, "id2label"):
        return None
    found = _processor_config(str(getattr(config, "name_or_path", "")))
    names = {key: getattr(config, key, None) for key in ("id2label", "model_type")}
    return Document(found.origin, {**found.content, **names}) if found else Document("", names)


def _processor_config(name: str) -> Document | None:
    if not name:
        return None
    if Path(name).is_dir():
        path = Path(name, PROCESSOR_CONFIG)
        return Document.read(path) if path.is_file() else None
    try:
        return Document.read(Path(hf_hub_download(name, PROCESSOR_CONFIG)))
    except Exception:  # The hub's errors share no base class; the user is then asked.
        return None
