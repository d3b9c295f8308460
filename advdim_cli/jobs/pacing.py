"""How many samples make a batch."""

import math

import numpy as np

SECONDS_A_BATCH = 22
"""Progress is saved after each batch, so this stays within 30 s of lost work."""
_SMALL_BATCH = 16


class Pacer:
    """Sizes batches so that each takes about SECONDS_A_BATCH."""

    def __init__(self, guess_seconds: float, largest: int) -> None:
        self._seconds, self._samples, self._largest = guess_seconds, 1.0, largest
        # A batch of a long sweep has a large cost of its own, which smaller batches would only pay more often.
        self._smallest = max(1, min(largest, _SMALL_BATCH, int(SECONDS_A_BATCH / guess_seconds)))

    def record(self, searched: float, seconds: float) -> None:
        """Count only the samples that needed a search. Older batches weigh less."""
        self._seconds, self._samples = self._seconds / 2 + seconds, self._samples / 2 + searched

    def next_size(self, left: int) -> int:
        """Evened out over what is left, so that the last batch is not a small, slow one."""
        size = int(np.clip(SECONDS_A_BATCH * self._samples / self._seconds, self._smallest, self._largest))
        return math.ceil(left / math.ceil(left / size))
