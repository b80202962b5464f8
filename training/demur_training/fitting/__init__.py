"""The training loop, and cross-fitting on top of it."""
