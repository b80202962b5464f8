"""Two models on the same cases, as `demur evaluate --against` and a reload tell it."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from demur.contract.policy import PolicyState


@dataclass(frozen=True)
class Difference:
    """One measure of both models, and the 95% interval of `this - other`."""

    this: float
    other: float
    difference: float
    lower: float
    upper: float


class Comparison(BaseModel):
    """The new model, `this`, against the one that was served, on recent labelled cases."""

    cases: int = Field(description="Those that it has neither learned from nor calibrated on.")
    measures: dict[str, Difference] = {}
    verdict: str = Field(description="In words. It also says why there are no cases.")
    is_cleared: bool = Field(
        default=False,
        description="Whether the guard's doubt ends: the cases show that it meets every rate of "
        "the policy, or it was calibrated on the newest.",
    )


class Reloaded(PolicyState):
    comparison: Comparison
