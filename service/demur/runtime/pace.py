"""How long the model takes, from which batch sizes and queue waits are judged."""

_MEMORY = 0.8  # The weight that earlier batches keep.


class Pace:
    def __init__(self) -> None:
        self._seconds = self._items = 0.0
        # Until a batch has been timed, assume a model as slow as a ResNet on a CPU.
        self.seconds_each = 0.02

    def record(self, items: int, seconds: float) -> None:
        self._seconds = _MEMORY * self._seconds + seconds
        self._items = _MEMORY * self._items + items
        self.seconds_each = self._seconds / self._items

    def items_within(self, seconds: float) -> int:
        """At least one, however slow the model."""
        return max(1, int(seconds / self.seconds_each))
