"""Give a classifier that was trained elsewhere a U-Scorer, and leave its predictions alone."""

from demur_training.wrapping.pipeline import wrap

__all__ = ["wrap"]
