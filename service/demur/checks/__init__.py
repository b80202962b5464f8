"""What `demur check` looks for in data, and `demur train` before it learns. Needs no torch."""

from demur.checks.columns import infer_schema, narrow_schema
from demur.checks.inspection import Inspected, inspect

__all__ = ["Inspected", "infer_schema", "inspect", "narrow_schema"]
