"""What a model's guess rests on: take a part of the input away, and score it again.

That needs nothing of a model but its scores, so it serves wrapped models too.
"""

from collections.abc import Iterator

import numpy as np

from demur.contract.review import Part
from demur.runtime.model import Model


def weigh_parts(model: Model, source: object) -> Iterator[Part]:
    """One part at a time, so that the caller can give way to traffic between them."""
    [whole] = model.score([model.schema.encode(source)]).probabilities
    best = whole.argmax()
    for occlusion in model.schema.occlusions(source):
        without = model.score(occlusion.variants)
        # A rise counts as nothing. A doubtful case moves both ways with its deciding column.
        falls = np.maximum(0, whole[best] - without.probabilities[:, best])
        falls[~without.valid] = 0
        yield Part(
            part=occlusion.part,
            effect=float(falls.mean()),
            box=occlusion.box,
            column=occlusion.column,
        )
