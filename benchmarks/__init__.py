"""Measurements behind docs/benchmarks.md. Run them as modules, from the top of a checkout."""
