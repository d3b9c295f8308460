"""A recipe: the few numbers from which any sample's subspaces can be drawn again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from advdim_cli.data.box import Box
from advdim_cli.data.names import key_of
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.grids import MAX_AMBIENT_DIM, Dims, format_shape, whole
from advdim_cli.numerics.measures import Measure
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.registry import FAMILIES, STORED_FAMILIES, configured
from advdim_cli.reporting import log
from advdim_cli.store.records import Choice, Subspaces, WithRecipe
from advdim_cli.store.schema import Rows, require
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.family import Family

MAX_MATERIALIZED_VALUES = 2**31
MAX_SEED = 2**63 - 1
_IN_EVERY_RECIPE = {"place": None, "highest_first": False}
"""Format 1 has these keys whatever the family, and files are combined only if their recipes are equal."""


@dataclass(frozen=True)
class SubspaceRecipe:
    name: str
    """Of the family."""
    family: Family
    dims: np.ndarray
    seed: int = 0
    independent: bool = False
    feature_names: tuple[str, ...] = ()
    """Of the table that it was made for."""
    chosen_on: tuple[str, np.ndarray] | None = None
    """The hash of a data set, and its samples that chose these subspaces for all."""

    @classmethod
    def plan(
        cls, name: str, shape: tuple[int, ...], dims: Dims | None, seed: int = 0, independent: bool = False,
        feature_names: tuple[str, ...] = (), **options: Any,
    ) -> SubspaceRecipe:  # fmt: skip
        """`options` are the family's. Dimensions are snapped to the nearest whole pixel, channel or patch."""
        family: Family = configured(
            FAMILIES.load(name, "family").from_options,
            f"`family={name}`",
            options,
            shape=shape,
            feature_names=feature_names,
        )
        if (dims := family.default_dims if dims is None else dims) is None:
            raise InputError("give `dims`, such as 16,64,784 or log:32")
        if independent and not family.random:
            raise InputError(f"these {name} subspaces are not random, so drop `independent`")
        grid = _snapped(family.grid(dims), family.offered_dims(), name)
        return cls(name, family.for_dims(grid), grid, whole(seed, "seed", 0, MAX_SEED), independent, feature_names)

    def chains(self) -> list[np.ndarray]:
        """The dimensions, grouped into runs of nested subspaces."""
        return list(self.dims[:, None]) if self.independent else [self.dims]

    def draw(self, sample: int, dim: int) -> Basis:
        """A basis whose first `dim` vectors span this sample's subspace of that dimension."""
        stream = Stream(self.seed, Purpose.SUBSPACE, sample, dim if self.independent else 0)
        return self.family.draw(stream, sample, dim)

    def check_fits(self, shape: tuple[int, ...], samples: int, names: tuple[str, ...] = ()) -> None:
        """Refuse data that these subspaces were not made for."""
        ours, theirs = ([side for side in each if side > 1] for each in (self.family.shape, shape))
        if np.prod(shape) != self.family.ambient_dim or (ours != theirs and min(len(ours), len(theirs)) > 1):
            raise InputError(
                f"the subspaces are for inputs of {format_shape(self.family.shape)}, but the model takes "
                f"{format_shape(shape)}; sample them with `shape={format_shape(shape)}`"
            )
        self.family.check_samples(samples)
        if names and self.feature_names and list(map(key_of, names)) != list(map(key_of, self.feature_names)):
            raise InputError(
                "the subspaces are for other columns than the model takes, or for another order of them; sample them "
                "with the model as `like`"
            )

    def check_measurable(self, norm: Measure, box: Box) -> None:
        if self.family.dense and not box.plain:
            raise InputError(
                f"{self.name} moves every feature by real amounts, so it cannot keep to `levels`, or to relative, "
                "fixed, "
                "integer or one-hot columns; use a coordinate family"
            )
        if norm.counts and self.family.dense:
            raise InputError(f"`norm=0` counts coordinates, and {self.name} moves them all; use a coordinate family")
        if self.family.needs_one_scale and box.scale.min() < box.scale.max():
            raise InputError(f"{self.name} needs one scale for all features; use grassmannian or matrix")

    def fields(self) -> dict[str, Any]:
        """The recipe as the fields of a record."""
        family = self.family
        recipe = {"family": self.name, "shape": list(family.shape), "seed": self.seed, "independent": self.independent}
        return {
            "dim": self.dims, "family": self.name, "ambient_dim": family.ambient_dim,
            "recipe": recipe | _IN_EVERY_RECIPE | family.options(),
            "mask": None, "sample_dim": None, "basis": None, **family.arrays(),
        }  # fmt: skip

    def record(self, materialize: int = 0) -> Subspaces:
        names = np.array(self.feature_names) if self.feature_names else None
        if not materialize:
            return Subspaces(**self.fields(), feature_name=names)
        self.draw(materialize - 1, 1)  # A family may have subspaces for only so many samples.
        shape = (materialize, *[len(self.dims)] * self.independent, self.family.ambient_dim)
        shape += (int(self.dims[-1]),) * self.family.dense
        if np.prod(shape, dtype=float) > MAX_MATERIALIZED_VALUES:
            raise InputError(
                f"`materialize` would write {format_shape(shape)} values, above the limit of "
                f"{MAX_MATERIALIZED_VALUES}; attack needs only the recipe, so drop it or ask for fewer"
            )

        def blocks() -> Iterator[np.ndarray]:
            return (self._written_out(sample)[None] for sample in range(materialize))

        written: dict[str, Any] = {"matrix" if self.family.dense else "order": Rows(shape, blocks)}
        return Subspaces(**self.fields(), **written, feature_name=names)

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
    def from_record(cls, record: WithRecipe) -> SubspaceRecipe:
        with blame("the file's subspace recipe is damaged; make it again"):
            stored = record.recipe
            shape = tuple(int(side) for side in stored["shape"])
            require(min(shape) > 0 and record.ambient_dim == math.prod(shape) <= MAX_AMBIENT_DIM, "wrong shape")
            family = STORED_FAMILIES.load(record.family, "family").from_stored(shape, stored | record.arrays())
            require(record.family == stored["family"] and record.dim[-1] <= family.largest_dim, "wrong family or /dim")
            recipe = cls(
                record.family,
                family.for_dims(record.dim),
                record.dim,
                int(stored["seed"]),
                bool(stored["independent"]),
                () if record.feature_name is None else tuple(record.feature_name.tolist()),
                (record.chosen_on_data, record.chosen_on)
                if isinstance(record, Choice) and record.chosen_for is None
                else None,
            )
            only = family.only_samples()
            recipe.draw(0 if only is None else only[0], 1)
        if isinstance(record, Subspaces):
            recipe._refuse_edits(record.matrix if record.order is None else record.order)
        return recipe

    def _refuse_edits(self, written: Rows | np.ndarray | None) -> None:
        for sample, array in enumerate(() if written is None else written):
            drawn = self._written_out(sample)
            if array.shape != drawn.shape or not np.allclose(array, drawn, rtol=0, atol=1e-3):
                raise InputError(
                    f"the materialized subspace of sample {sample} is not the one that the file's recipe gives; "
                    "bring your own subspaces with `family=mask` or matrix"
                )


def _snapped(dims: np.ndarray, offered: np.ndarray | None, name: str) -> np.ndarray:
    if offered is None:
        return dims
    nearest = offered[np.searchsorted((offered[:-1] + offered[1:]) / 2, dims)]
    if moved := [f"{asked} to {given}" for asked, given in zip(dims, nearest, strict=True) if asked != given]:
        more = f" and {len(moved) - 8} more" if len(moved) > 8 else ""
        log.info("the %s family has only some dimensions, so d is snapped from %s%s", name, ", ".join(moved[:8]), more)
    return np.unique(nearest)
