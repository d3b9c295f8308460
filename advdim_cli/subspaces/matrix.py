"""The span of a matrix's leading columns: the user's own, or the principal components of data."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import ArrayOrFile, as_array, name_of
from advdim_cli.numerics.grids import format_shape
from advdim_cli.numerics.streams import Stream
from advdim_cli.reporting import log
from advdim_cli.subspaces.bases import Basis, Columns
from advdim_cli.subspaces.family import MAX_MATRIX_VALUES, Family

_RANK_TOLERANCE = 1e-5
"""A column counts as dependent if less than this share of it is new; float32 rounding stays below."""


@dataclass(frozen=True)
class Spanned(Family):
    dense = shared = True

    basis: np.ndarray
    """[n, d], orthonormal."""

    @classmethod
    def from_stored(cls, shape: tuple[int, ...], stored: dict[str, Any]) -> Self:
        return cls(shape, stored["basis"])

    def arrays(self) -> dict[str, np.ndarray | None]:
        return {"basis": self.basis}

    @property
    def largest_dim(self) -> int:
        return self.basis.shape[1]

    def for_dims(self, dims: np.ndarray) -> Self:
        return replace(self, basis=self.basis[:, : dims[-1]])

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        return Columns(self.basis)


class Matrix(Spanned):
    default_dims = "full"

    @classmethod
    def from_options(cls, shape: tuple[int, ...], source: ArrayOrFile) -> Self:  # type: ignore[override]
        return cls(shape, _orthonormal_columns(as_array(source, "source"), math.prod(shape), name_of(source, "source")))


class PCA(Spanned):
    @classmethod
    def from_options(cls, shape: tuple[int, ...], data: np.ndarray) -> Self:  # type: ignore[override]
        basis = principal_components(data.reshape(len(data), -1))
        log.info("%d samples vary in %d of %d directions", len(data), basis.shape[1], len(basis))
        return cls(shape, basis)


def _orthonormal_columns(matrix: np.ndarray, ambient_dim: int, name: str) -> np.ndarray:
    """An orthonormal [n, rank] matrix whose leading columns span what the given leading columns do."""
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != ambient_dim or matrix.dtype.kind == "c":
        raise InputError(
            f"{name} has the shape {format_shape(matrix.shape)}; it must be a real {ambient_dim}xD matrix with one "
            "direction in each column"
        )
    if matrix.size > MAX_MATRIX_VALUES:
        raise InputError(f"{name} has more than the limit of {MAX_MATRIX_VALUES} values")
    basis, dropped = _orthonormalise(matrix.astype(np.float64))
    if not basis.shape[1]:
        raise InputError(f"{name} is all zeros")
    if dropped:
        log.warning(
            "%s has rank %d, not %d: columns that depend on earlier ones were dropped (the first is column %d)",
            name, basis.shape[1], matrix.shape[1], dropped[0],
        )  # fmt: skip
    return basis.astype(np.float32)


def _orthonormalise(matrix: np.ndarray, block: int = 64) -> tuple[np.ndarray, list[int]]:
    """Gram–Schmidt, done twice for accuracy. QR would give a dependent column a direction outside the span."""
    basis = np.zeros((min(matrix.shape), len(matrix)))
    rank, dropped = 0, []
    for start in range(0, matrix.shape[1], block):
        columns, rank_before = matrix[:, start : start + block].T, rank
        for offset, residual in enumerate(_without(columns, basis[:rank])):
            residual = _without(residual, basis[rank_before:rank])
            if (length := np.linalg.norm(residual)) > _RANK_TOLERANCE * np.linalg.norm(columns[offset]):
                basis[rank] = residual / length
                rank += 1
            else:
                dropped.append(start + offset)
    return basis[:rank].T, dropped


def _without(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    for _ in range(2):
        vectors = vectors - (vectors @ basis.T) @ basis
    return vectors


def principal_components(inputs: np.ndarray, centred: bool = True) -> np.ndarray:
    """[n, rank]: the directions in which inputs [N, n] vary, by falling variance."""
    rows = inputs - inputs.mean(axis=0, dtype=np.float64) * centred
    wide = rows.shape[1] > len(rows)
    variances, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    vectors = vectors[:, variances > _RANK_TOLERANCE**2 * variances[-1]][:, ::-1]
    if not vectors.size:
        raise InputError("pca needs data that varies, and these samples are all alike")
    vectors = rows.T @ vectors if wide else vectors
    # An eigenvector's sign is arbitrary; fixing it makes the file the same on every machine.
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    return (vectors * signs / np.linalg.norm(vectors, axis=0)).astype(np.float32)
