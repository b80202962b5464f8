"""Turn what an older bundle stores into the current form. No other code asks how old one is."""

from typing import Any

from demur.base.arrays import Tensors
from demur.selection.scores import shared_doubt


def upgrade(document: dict[str, Any], calibration: Tensors) -> None:
    """Change a verified manifest and its calibration arrays in place."""
    if "probabilities" not in calibration:  # Before format 3.
        calibration["probabilities"] = shared_doubt(
            calibration["predicted"], calibration["confidence"], len(document["classes"])
        )
    if document["format_version"] < 4:
        schema = document["input"]
        columns = schema.get("columns", ())
        table_mark = schema.pop("decimal_mark", None) or "."
        for column in columns:
            if column["type"] == "number":
                column.setdefault("decimal_mark", table_mark)
                # It was not stored, but only a column that reached thousands can have grouped them.
                column["grouped"] = max(-column["minimum"], column["maximum"]) >= 1000
            if column["type"] == "text":
                column["as_written"] = True
                column["optional"] = any(other["type"] != "text" for other in columns)
