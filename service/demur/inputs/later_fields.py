"""Fields of the input schema that came after bundle format 1."""

from typing import Any

from pydantic import Field


def later_field(default: object, description: str) -> Any:
    """Stored only when it is used, so that other bundles stay in format 1."""
    return Field(default=default, description=description, exclude_if=lambda v: v == default)
