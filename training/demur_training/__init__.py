"""Train a classifier or wrap one, and export it with a U-Scorer as a bundle that `demur` serves."""

from demur_training.pipeline import train
from demur_training.wrapping import wrap

__all__ = ["train", "wrap"]
