"""What every kind of input becomes."""

import hashlib
from typing import Any, NamedTuple

from numpy.typing import NDArray

from demur.decision import InputWarning

OUT_OF_RANGE = "out_of_range"


class Encoded(NamedTuple):
    """One checked input, ready to join a batch."""

    tensor: NDArray[Any]
    warnings: tuple[InputWarning, ...] = ()
    is_draft: bool = False  # Whether it is from a JPEG decoded at a reduced size.

    @property
    def out_of_range(self) -> bool:
        return bool(self.warnings) and any(each.code == OUT_OF_RANGE for each in self.warnings)

    @property
    def digest(self) -> int:
        """64 bits that are equal for inputs that the model cannot tell apart."""
        return int.from_bytes(hashlib.sha256(self.tensor.tobytes()).digest()[:8])
