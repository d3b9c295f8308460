"""The four forms that an ordered orthonormal basis takes, with plain NumPy operators.

V_d is the span of a basis's first d vectors. The search has its own operators in `geometry`; these write out
matrices and check the search's work.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Coordinates:
    """Standard basis vectors, by flat index. Those from `usable` on only pad a mask that is smaller than others."""

    order: np.ndarray
    usable: int | None = None

    def coefficients(self, vectors: np.ndarray, dim: int) -> np.ndarray:
        """Uᵀv for each row v: [k, n] to [k, dim]."""
        return vectors[:, self.order[:dim]] * (np.arange(dim) < (dim if self.usable is None else self.usable))

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        """Uc for each row c: [k, dim] to [k, n]."""
        vectors = np.zeros((len(coefficients), len(self.order)))
        vectors[:, self.order[: coefficients.shape[1]]] = coefficients
        return vectors


@dataclass(frozen=True)
class Columns:
    """The columns of an n×d matrix."""

    matrix: np.ndarray

    def coefficients(self, vectors: np.ndarray, dim: int) -> np.ndarray:
        return vectors @ self.matrix[:, :dim]

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self.matrix[:, : coefficients.shape[1]].T


@dataclass(frozen=True)
class Cosines:
    """Two-dimensional DCT-II waves on planes of shape (C, H, W), by flat index in the transform."""

    order: np.ndarray
    planes: tuple[int, int, int]

    def coefficients(self, vectors: np.ndarray, dim: int) -> np.ndarray:
        from scipy.fft import dctn

        spectrum = dctn(vectors.reshape(-1, *self.planes), axes=(2, 3), norm="ortho")
        return spectrum.reshape(len(vectors), -1)[:, self.order[:dim]]

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        from scipy.fft import idctn

        spectrum = Coordinates(self.order).combine(coefficients).reshape(-1, *self.planes)
        return idctn(spectrum, axes=(2, 3), norm="ortho").reshape(len(coefficients), -1)


@dataclass(frozen=True)
class Mixing:
    """The columns of D₃H D₂H D₁H, where H is the Hartley transform and each D holds one row of `signs`."""

    signs: np.ndarray

    def coefficients(self, vectors: np.ndarray, dim: int) -> np.ndarray:
        for signs in self.signs[::-1]:
            vectors = _hartley(vectors * signs)
        return vectors[:, :dim]

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        vectors = np.pad(coefficients, ((0, 0), (0, self.signs.shape[1] - coefficients.shape[1])))
        for signs in self.signs:
            vectors = _hartley(vectors) * signs
        return vectors


def _hartley(vectors: np.ndarray) -> np.ndarray:
    spectrum = np.fft.fft(vectors, norm="ortho")
    return spectrum.real - spectrum.imag


Basis = Coordinates | Columns | Cosines | Mixing
