"""What attack and certify share of their options, read and checked before any model is loaded."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from advdim_cli.data.inputs import Inputs
from advdim_cli.errors import InputError
from advdim_cli.recipes.families import Site
from advdim_cli.recipes.grids import parse_eps, parse_norm, parse_range, parse_shard
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.runs.batches import Batcher, Setting
from advdim_cli.runs.subject import Subject, SubjectOptions
from advdim_cli.store.reading import read
from advdim_cli.store.records import Subspaces, Sweep


@dataclass(frozen=True, kw_only=True)
class SweepOptions(SubjectOptions):
    norm: str
    subspaces: str | None = None
    dims: str | None = None
    eps: str | None = None
    method: str | None = None
    effort: str = "standard"
    samples: int | None = None
    index: str | None = None
    shard: str = "0/1"
    ignore_accuracy: bool = False
    device: str = "auto"
    seed: int = 0


class Plan(ABC):
    """The part of a job that `run_sweep` leaves open. Its methods are called in the order in which they stand."""

    command: ClassVar[str]
    record_type: ClassVar[type[Sweep]]
    method: str
    precision, compiled = "float32", False
    stored: dict[str, Any] = {}  # noqa: RUF012
    """Options that change what the file holds, but not any sample's result."""
    stops_on_dead_gradients = False

    def __init__(self, options: SweepOptions) -> None:
        self.options = options
        self.norm = parse_norm(options.norm)
        self.budgets = None if options.eps is None else parse_eps(options.eps)
        self.shard = parse_shard(options.shard)
        self._recipe = read_recipe(options.subspaces)

    def refuse_unused(self, given: dict[str, bool], taken: tuple[str, ...]) -> None:
        for name in given:
            if given[name] and name not in taken:
                raise InputError(f"--method {self.method} has no use for --{name}; drop it")

    def recipe(self, subject: Subject) -> Recipe:
        return fitted_recipe(self._recipe, self.options.dims, self.options.seed, subject.inputs, self.norm)

    def selection(self, size: int) -> np.ndarray:
        """The samples of all shards together, ascending."""
        span = parse_range(self.options.index or ":", size, "--index")
        chosen, count = np.arange(span.start, span.stop), self.options.samples
        if count and count > len(chosen):
            raise InputError(f"--samples {count} is more than the {len(chosen)} that there are")
        if count:
            chosen = np.sort(chosen[Stream(self.options.seed, Purpose.SUBSET).permutation(len(chosen))[:count]])
        if self.shard[1] > len(chosen):
            raise InputError(f"--shard: {self.shard[1]} shards are more than the {len(chosen)} samples")
        return chosen

    @abstractmethod
    def settle(self, subject: Subject, recipe: Recipe) -> tuple[dict[str, Any], dict[str, str]]:
        """Finish the checks. Returns the options and the hashes of inputs that change a sample's result."""

    @abstractmethod
    def prepare(self, setting: Setting) -> tuple[Batcher, dict[str, str]]:
        """What works on the batches, and any findings about the model."""

    @abstractmethod
    def record(self, fields: dict[str, Any]) -> Sweep:
        """From the fields that every sweep has, and the batches' tables."""


def read_recipe(path: str | None) -> Recipe | None:
    return Recipe.from_record(read(path, Subspaces)) if path else None


def fitted_recipe(given: Recipe | None, dims: str | None, seed: int, inputs: Inputs, norm: float) -> Recipe:
    """The recipe of -s, or else that of --dims, checked against the data and the norm."""
    recipe = given or Recipe.plan("basis", Site(inputs.shape), str(dims), seed)
    recipe.check_fits(inputs.shape, len(inputs))
    recipe.check_measurable(norm, inputs.box.scale)
    return recipe
