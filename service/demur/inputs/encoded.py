"""What every kind of input becomes."""

import hashlib
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from demur.decision import InputWarning

OUT_OF_RANGE = "out_of_range"


@dataclass(frozen=True, slots=True)
class Encoded:
    """One checked input, ready to join a batch."""

    tensor: NDArray[Any]
    warnings: tuple[InputWarning, ...] = ()

    @property
    def out_of_range(self) -> bool:
        return any(warning.code == OUT_OF_RANGE for warning in self.warnings)

    @property
    def digest(self) -> int:
        """64 bits that are equal for inputs that the model cannot tell apart."""
        return int.from_bytes(hashlib.sha256(self.tensor.tobytes()).digest()[:8])
