"""Train a classifier and its U-Scorer, and export them as a bundle that `demur` serves."""

from demur_training.pipeline import train

__all__ = ["train"]
