"""Dense orthonormal bases as batched operators: U·c and Uᵀ·v for each row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from advdim_cli.subspaces.bases import Basis, Columns, Cosines, Mixing


class Operator(ABC):
    @abstractmethod
    def embed(self, coefficients: Tensor) -> Tensor:
        """[B, d] to [B, n], or [B, S, d] to [B, S, n]."""

    @abstractmethod
    def restrict(self, vectors: Tensor, dim: int) -> Tensor:
        """[B, n] to [B, d], or [B, S, n] to [B, S, d]."""

    def take(self, rows: Tensor) -> Operator:
        return self

    def narrow(self, dim: int) -> Operator:
        return self


@dataclass(frozen=True)
class Matrices(Operator):
    """`directions` is Uᵀ: [d, n] if all rows share it, [B, d, n] otherwise."""

    directions: Tensor

    def embed(self, coefficients: Tensor) -> Tensor:
        return self._product(_stacked(coefficients), self.directions).reshape(*coefficients.shape[:-1], -1)

    def restrict(self, vectors: Tensor, dim: int) -> Tensor:
        return self._product(_stacked(vectors), self.directions.mT).reshape(*vectors.shape[:-1], -1)

    def _product(self, rows: Tensor, matrices: Tensor) -> Tensor:
        return rows @ matrices

    def take(self, rows: Tensor) -> Operator:
        if self.directions.ndim == 2:
            return self
        distinct, owner, counts = rows.unique(return_inverse=True, return_counts=True)
        directions = self.directions.index_select(0, distinct)
        turn = owner.argsort(stable=True).argsort() - (counts.cumsum(dim=0) - counts)[owner]
        return _RepeatedMatrices(directions, owner, turn, int(counts.max()) if len(rows) else 1)

    def narrow(self, dim: int) -> Operator:
        return replace(self, directions=self.directions[..., :dim, :])


@dataclass(frozen=True)
class _RepeatedMatrices(Matrices):
    """A sample's candidates take turns with its one matrix, as a copy for each would be most of a search's memory."""

    owner: Tensor
    turn: Tensor
    turns: int

    def _product(self, rows: Tensor, matrices: Tensor) -> Tensor:
        by_turn = rows.new_zeros(self.turns, len(matrices), *rows.shape[1:]).index_put_((self.turn, self.owner), rows)
        return torch.stack([each @ matrices for each in by_turn])[self.turn, self.owner]

    def take(self, rows: Tensor) -> Operator:
        return super().take(self.owner[rows])


@dataclass(frozen=True)
class CosineWaves(Operator):
    order: Tensor
    vertical: Tensor
    horizontal: Tensor

    def embed(self, coefficients: Tensor) -> Tensor:
        spectrum = coefficients.new_zeros(*coefficients.shape[:-1], len(self.order))
        spectrum.index_copy_(-1, self.order[: coefficients.shape[-1]], coefficients)
        return (self.vertical.T @ self._planes(spectrum) @ self.horizontal).view_as(spectrum)

    def restrict(self, vectors: Tensor, dim: int) -> Tensor:
        spectrum = self.vertical @ self._planes(vectors) @ self.horizontal.T
        return spectrum.reshape(vectors.shape).index_select(-1, self.order[:dim])

    def _planes(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(-1, len(self.vertical), len(self.horizontal))


@dataclass(frozen=True)
class SignedTransforms(Operator):
    """`signs` is [B, rounds, n]."""

    signs: Tensor

    def embed(self, coefficients: Tensor) -> Tensor:
        vectors = pad(_stacked(coefficients), (0, self.signs.shape[2] - coefficients.shape[-1]))
        for signs in self.signs.split(1, dim=1):
            vectors = _hartley(vectors) * signs
        return vectors.reshape(*coefficients.shape[:-1], -1)

    def restrict(self, vectors: Tensor, dim: int) -> Tensor:
        mixed = _stacked(vectors)
        for signs in reversed(self.signs.split(1, dim=1)):
            mixed = _hartley(mixed * signs)
        return mixed.view_as(vectors)[..., :dim]

    def take(self, rows: Tensor) -> Operator:
        return SignedTransforms(self.signs.index_select(0, rows))


def _stacked(vectors: Tensor) -> Tensor:
    return vectors.reshape(len(vectors), -1, vectors.shape[-1])


def _hartley(vectors: Tensor) -> Tensor:
    half = torch.fft.rfft(vectors, norm="ortho")
    mirrored = (half.real + half.imag)[..., 1 : (vectors.shape[-1] + 1) // 2].flip(-1)
    return torch.cat([half.real - half.imag, mirrored], dim=-1)


def _cosine_matrix(size: int) -> np.ndarray:
    """The orthonormal DCT-II, one frequency a row."""
    matrix = np.cos(np.outer(np.arange(size), np.arange(size) + 0.5) * np.pi / size)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def make_operator(bases: Sequence[Basis], dim: int, scale: Tensor) -> Operator:
    """The operator for one basis a row, or one for all, in units of `scale` [n]."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=scale.device)

    match bases[0]:
        case Cosines(order, (_, height, width)):
            waves = torch.tensor(order, device=scale.device)
            return CosineWaves(waves, tensor(_cosine_matrix(height)), tensor(_cosine_matrix(width)))
        case Mixing():
            return SignedTransforms(tensor(np.stack([each.signs for each in bases if isinstance(each, Mixing)])))
    columns = tensor(np.stack([each.matrix[:, :dim] for each in bases if isinstance(each, Columns)]))
    if scale.min() < scale.max():
        # The same span, seen in scaled units, needs a new orthonormal basis.
        columns = torch.linalg.qr(columns.cpu().double() / scale.cpu()[:, None]).Q.float().to(scale.device)
    return Matrices(columns.mT.contiguous().squeeze(0))
