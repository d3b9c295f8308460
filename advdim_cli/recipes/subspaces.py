"""A recipe: the few numbers from which any sample's subspaces can be drawn again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from advdim_cli.errors import InputError, blame
from advdim_cli.recipes.bases import Basis, Coordinates
from advdim_cli.recipes.families import FAMILIES, MAX_COSINE_SIDE, MAX_MATRIX_VALUES, Family, Site
from advdim_cli.recipes.grids import MAX_AMBIENT_DIM, format_shape, parse_dims
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.store.records import Subspaces, WithRecipe
from advdim_cli.store.schema import Rows, require

MAX_MATERIALIZED_VALUES = 2**31


@dataclass(frozen=True)
class Recipe:
    family_name: str
    site: Site
    dims: np.ndarray
    seed: int = 0
    independent: bool = False

    def __post_init__(self) -> None:
        site, name = self.site, self.family_name
        if self.family.own_matrix and site.ambient_dim * self.dims[-1] > MAX_MATRIX_VALUES:
            raise InputError(
                f"{name} needs a {site.ambient_dim}x{self.dims[-1]} matrix for each sample, above the limit of "
                f"{MAX_MATRIX_VALUES} values; --family fast-dense needs no matrix"
            )
        if name == "dct" and max(site.planes[1:]) > MAX_COSINE_SIDE:
            raise InputError(f"dct takes inputs of at most {MAX_COSINE_SIDE} rows and columns")
        if site.place and not all(0 <= at < side for at, side in zip(site.place, site.planes[1:], strict=True)):
            raise InputError(f"--place lies outside an input of {format_shape(site.shape)}")
        if self.independent and (self.family.shared or site.place):
            raise InputError(f"these {name} subspaces are not random, so drop --independent")
        if self.sample_dims is not None and list(self.dims) != [self.sample_dims.max()]:
            raise InputError("masks of unequal size are each used whole, so drop --dims")

    @classmethod
    def plan(cls, family_name: str, site: Site, dims_text: str, seed: int, independent: bool = False) -> "Recipe":
        """Read --dims for this family, snapping to the nearest whole pixel, channel or patch."""
        dims = parse_dims(dims_text, site.ambient_dim, _largest_dim(site))
        if whole_dims := FAMILIES[family_name].whole_dims:
            offered = whole_dims(site)
            dims = offered[sorted(set(np.searchsorted((offered[:-1] + offered[1:]) / 2, dims)))]
        if site.basis is not None:
            site = replace(site, basis=site.basis[:, : dims[-1]])
        return cls(family_name, site, dims, seed, independent)

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    @property
    def sample_dims(self) -> np.ndarray | None:
        """The size of each mask, if they differ."""
        sizes = None if self.site.mask is None else np.count_nonzero(self.site.mask, axis=1)
        return None if sizes is None or sizes.min() == sizes.max() else sizes

    def chains(self) -> list[np.ndarray]:
        """The dimensions, grouped into runs of nested subspaces."""
        return list(self.dims[:, None]) if self.independent else [self.dims]

    def draw(self, sample: int, dim: int) -> Basis:
        """A basis whose first `dim` vectors span this sample's subspace of that dimension."""
        stream = Stream(self.seed, Purpose.SUBSPACE, sample, dim if self.independent else 0)
        return self.family.draw(self.site, stream, sample, dim)

    def check_fits(self, shape: tuple[int, ...], samples: int) -> None:
        """Refuse data that these subspaces were not made for."""
        ours, theirs = ([side for side in each if side > 1] for each in (self.site.shape, shape))
        if np.prod(shape) != self.site.ambient_dim or (ours != theirs and min(len(ours), len(theirs)) > 1):
            raise InputError(
                f"the subspaces are for inputs of {format_shape(self.site.shape)}, but the model takes "
                f"{format_shape(shape)}; sample them with --shape {format_shape(shape)}"
            )
        if self.site.mask is not None and len(self.site.mask) not in (1, samples):
            raise InputError(f"there are {len(self.site.mask)} masks for {samples} samples; give one, or one for each")

    def check_measurable(self, norm: float, scale: np.ndarray) -> None:
        if norm == 0 and self.family.dense:
            raise InputError(
                f"--norm 0 counts coordinates, and {self.family_name} moves them all; use a coordinate family"
            )
        if self.family_name in ("dct", "fast-dense") and scale.min() < scale.max():
            raise InputError(f"{self.family_name} needs one scale for all features; use grassmannian or matrix")

    def fields(self) -> dict[str, Any]:
        """The recipe as the fields of a record."""
        site = self.site
        return {
            "dim": self.dims,
            "family": self.family_name,
            "ambient_dim": site.ambient_dim,
            "recipe": {
                "family": self.family_name,
                "shape": list(site.shape),
                "seed": self.seed,
                "independent": self.independent,
                "place": site.place and list(site.place),
                "highest_first": site.highest_first,
            },
            "mask": site.mask,
            "sample_dim": self.sample_dims,
            "basis": site.basis,
        }

    def record(self, materialize: int = 0) -> Subspaces:
        if not materialize:
            return Subspaces(**self.fields())
        if self.site.mask is not None and 1 < len(self.site.mask) < materialize:
            raise InputError(f"--materialize {materialize} is more than the {len(self.site.mask)} masks")
        shape = (materialize, *[len(self.dims)] * self.independent, self.site.ambient_dim)
        shape += (int(self.dims[-1]),) * self.family.dense
        if np.prod(shape, dtype=float) > MAX_MATERIALIZED_VALUES:
            raise InputError(
                f"--materialize would write {format_shape(shape)} values, above the limit of "
                f"{MAX_MATERIALIZED_VALUES}; attack needs only the recipe, so drop it or ask for fewer"
            )

        def blocks() -> Iterator[np.ndarray]:
            return (self._written_out(sample)[None] for sample in range(materialize))

        written: dict[str, Any] = {"matrix" if self.family.dense else "order": Rows(shape, blocks)}
        return Subspaces(**self.fields(), **written)

    def _written_out(self, sample: int) -> np.ndarray:
        arrays = []
        for chain in self.chains():
            basis = self.draw(sample, chain[-1])
            if isinstance(basis, Coordinates):
                arrays.append(basis.order)
            else:
                arrays.append(np.pad(basis.combine(np.eye(chain[-1])).T, ((0, 0), (0, self.dims[-1] - chain[-1]))))
        return np.stack(arrays) if self.independent else arrays[0]

    @classmethod
    def from_record(cls, record: WithRecipe) -> "Recipe":
        with blame("the file's subspace recipe is damaged; make it again"):
            stored = record.recipe
            place = stored["place"] and (int(stored["place"][0]), int(stored["place"][1]))
            shape = tuple(int(side) for side in stored["shape"])
            site = Site(shape, place, bool(stored["highest_first"]), record.mask, record.basis)
            require(min(shape) > 0 and record.ambient_dim == site.ambient_dim <= MAX_AMBIENT_DIM, "wrong shape")
            require(record.family == stored["family"] and record.dim[-1] <= _largest_dim(site), "wrong family or /dim")
            recipe = cls(record.family, site, record.dim, int(stored["seed"]), bool(stored["independent"]))
            recipe.draw(0, 1)
        if isinstance(record, Subspaces):
            recipe._refuse_edits(record.order or record.matrix)
        return recipe

    def _refuse_edits(self, written: Rows | None) -> None:
        for sample, array in enumerate(written or ()):
            drawn = self._written_out(sample)
            if array.shape != drawn.shape or not np.allclose(array, drawn, rtol=0, atol=1e-3):
                raise InputError(
                    f"the materialized subspace of sample {sample} is not the one that the file's recipe gives; "
                    "bring your own subspaces with --family mask or matrix"
                )


def _largest_dim(site: Site) -> int:
    if site.mask is not None:
        return int(np.count_nonzero(site.mask, axis=1).max())
    return site.ambient_dim if site.basis is None else site.basis.shape[1]
