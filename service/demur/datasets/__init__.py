"""Read users' files: class folders, image lists, .npz archives and tables."""

from demur.datasets.dataset import Dataset
from demur.datasets.matching import class_indices
from demur.datasets.reading import held_out_parts, read_for_model, read_for_training

__all__ = ["Dataset", "class_indices", "held_out_parts", "read_for_model", "read_for_training"]
