"""Random coordinates: one at a time, by pixel, or by channel."""

import math

import numpy as np

from advdim_cli.numerics.streams import Stream
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.family import Family


class RandomCoordinates(Family):
    uniform = True

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        return Coordinates(stream.permutation(self.ambient_dim))


class RandomPixels(Family):
    uniform = True

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        return Coordinates(self.whole_pixels(stream.permutation(math.prod(self.planes[1:]))))

    def offered_dims(self) -> np.ndarray:
        return self.planes[0] * np.arange(1, math.prod(self.planes[1:]) + 1)


class RandomChannels(Family):
    uniform = True

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        by_channel = np.arange(self.ambient_dim).reshape(self.shape[0], -1)
        return Coordinates(by_channel[stream.permutation(self.shape[0])].reshape(-1))

    def offered_dims(self) -> np.ndarray:
        return math.prod(self.shape[1:]) * np.arange(1, self.shape[0] + 1)
