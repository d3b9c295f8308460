"""Random subspaces that are not spanned by coordinates."""

from typing import Self

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.streams import Stream
from advdim_cli.subspaces.bases import Basis, Columns, Mixing
from advdim_cli.subspaces.family import MAX_MATRIX_VALUES, Family

_MIXING_ROUNDS = 3


class Grassmannian(Family):
    dense = uniform = own_matrix = True

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        """Haar measure: QR of a Gaussian matrix, with the signs that make R's diagonal positive."""
        gaussian = stream.normal(dim * self.ambient_dim).reshape(dim, -1).T
        q, r = np.linalg.qr(gaussian)
        return Columns((q * np.sign(r.diagonal())).astype(np.float32))

    def for_dims(self, dims: np.ndarray) -> Self:
        if self.ambient_dim * dims[-1] > MAX_MATRIX_VALUES:
            raise InputError(
                f"grassmannian needs a {self.ambient_dim}x{dims[-1]} matrix for each sample, above the limit of "
                f"{MAX_MATRIX_VALUES} values; `family=fast-dense` needs no matrix"
            )
        return self


class FastDense(Family):
    dense = uniform = needs_one_scale = True

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        return Mixing(stream.signs(_MIXING_ROUNDS * self.ambient_dim).reshape(_MIXING_ROUNDS, -1))
