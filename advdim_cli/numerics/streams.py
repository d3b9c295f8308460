"""Random numbers that depend only on a seed and a key.

NumPy keeps only its bit generators' raw streams stable between versions, so everything is derived from those.
"""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """The first word of a key. These numbers are part of the file format: recipes are replayed with them."""

    SUBSPACE = 0
    SUBSET = 1
    START = 2
    PROBE = 3
    BOOTSTRAP = 4
    TRAINING = 5
    TARGET = 6
    SQUARE = 7
    SMOOTHING = 8


class Stream:
    def __init__(self, seed: int, purpose: Purpose, *key: int) -> None:
        self._bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), *map(int, key))))

    def uniform(self, count: int) -> np.ndarray:
        """Values in [0, 1)."""
        return (self._bits.random_raw(count) >> np.uint64(11)) * 2.0**-53

    def integers(self, below: int, count: int) -> np.ndarray:
        return (self.uniform(count) * below).astype(np.int64)

    def permutation(self, count: int) -> np.ndarray:
        return self._bits.random_raw(count).argsort()

    def signs(self, count: int) -> np.ndarray:
        return 1 - 2 * (self._bits.random_raw(count) >> np.uint64(63)).astype(np.int8)

    def normal(self, count: int) -> np.ndarray:
        """Box–Muller on consecutive pairs, so that a longer draw begins with a shorter one."""
        first, second = self.uniform(count + count % 2).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log1p(-first)), (2 * np.pi * second).astype(np.float32)
        return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).reshape(-1)[:count]


def low_discrepancy(turn: int) -> float:
    """A value in [0, 1). Any run of consecutive turns covers that range almost evenly."""
    return turn * ((5**0.5 - 1) / 2) % 1
