"""Check the exported graphs against torch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from demur.errors import BundleError
from demur.runtime.model import Model
from demur_training.scorer.graphs import Classified, UScorer

BATCH_SIZES = (1, 2, 7, 64)

# Relative, then absolute. Deep trunks sum in another order, so they need some room.
_TOLERANCES = {
    "logits": (1e-3, 2e-3),
    "mc_variance": (1e-3, 1e-5),
    "u_score": (1e-3, 1e-4),
    "instance_weight": (1e-3, 1e-4),
    "novelty": (1e-3, 1e-4),
}


@torch.no_grad()
def check_parity(
    model: Model, classifier: Callable[[Tensor], Classified], scorer: UScorer, inputs: Tensor
) -> None:
    """Raise unless ONNX Runtime agrees with torch on `inputs`, at several batch sizes."""
    for size in BATCH_SIZES:
        batch = inputs[torch.arange(size) % len(inputs)]
        classified = classifier(batch)
        expected = classified._asdict() | scorer(*classified)._asdict()
        actual = model.graphs.run(batch.numpy())
        for name, (relative, absolute) in _TOLERANCES.items():
            ours, theirs = expected[name].numpy(), actual[name]
            if ours.shape != theirs.shape or not np.allclose(theirs, ours, relative, absolute):
                raise BundleError(
                    f"the exported {name} differs from torch's at batch size {size}, so no "
                    "bundle was written; try another backbone"
                )
