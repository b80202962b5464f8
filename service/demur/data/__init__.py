"""Users' data sets: reading them, checking them, and scoring them in bulk."""

from demur.data.dataset import Dataset, Source, SourceLike, as_source
from demur.data.labels import class_indices
from demur.data.readers.paths import (
    held_out_parts,
    read_for_model,
    read_for_training,
    read_with_ids,
)
from demur.inputs import Frame

__all__ = [
    "Dataset",
    "Frame",
    "Source",
    "SourceLike",
    "as_source",
    "class_indices",
    "held_out_parts",
    "read_for_model",
    "read_for_training",
    "read_with_ids",
]
