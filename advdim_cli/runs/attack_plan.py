"""The options of an attack, read and checked before any model is loaded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from advdim_cli.attacks.outcome import Task
from advdim_cli.errors import InputError
from advdim_cli.recipes import stepsizes
from advdim_cli.recipes.families import Site
from advdim_cli.recipes.grids import parse_eps, parse_norm, parse_range, parse_shard
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.runs.subject import SubjectOptions
from advdim_cli.store.reading import read
from advdim_cli.store.records import Stepsizes, Subspaces


@dataclass(frozen=True, kw_only=True)
class AttackOptions(SubjectOptions):
    norm: str
    subspaces: str | None = None
    dims: str | None = None
    eps: str | None = None
    method: str | None = None
    effort: str = "standard"
    steps: int | None = None
    stepsizes: str | None = None
    samples: int | None = None
    index: str | None = None
    shard: str = "0/1"
    save_examples: bool = False
    ignore_accuracy: bool = False
    batch_size: int | None = None
    device: str = "auto"
    precision: str = "auto"
    compile: bool = False
    seed: int = 0


class Plan:
    def __init__(self, options: AttackOptions) -> None:
        self.options = options
        self.norm = parse_norm(options.norm)
        self.budgets = None if options.eps is None else parse_eps(options.eps)
        self.method = options.method or ("min-norm" if self.budgets is None else "pgd")
        self.shard = parse_shard(options.shard)
        self.follows_paper = self.method.startswith("paper-")
        if (self.method == "min-norm") != (self.budgets is None):
            raise InputError(
                f"--method {self.method} needs --eps" if self.budgets is None
                else "min-norm finds every budget at once; drop --eps here and give it to 'advdim aggregate'"
            )  # fmt: skip
        if options.stepsizes and self.budgets is None:
            raise InputError("--stepsizes is for fixed budgets; give --eps")
        if self.method == "paper-pgd-argmax" and self.norm != 1:
            raise InputError("paper-pgd-argmax is Eq. B.16, which is for --norm 1")
        if self.follows_paper and options.effort != "standard":
            raise InputError(f"{self.method} follows the paper, so it takes --steps but not --effort")
        self._recipe = Recipe.from_record(read(options.subspaces, Subspaces)) if options.subspaces else None
        self._table = read(options.stepsizes, Stepsizes) if options.stepsizes else None
        self.steps = options.steps or (self._table and self._table.steps) or None
        if self.follows_paper:
            self.steps = self.steps or stepsizes.PAPER_STEPS

    def recipe(self, shape: tuple[int, ...], samples: int, scale: np.ndarray) -> Recipe:
        recipe = self._recipe or Recipe.plan("basis", Site(shape), str(self.options.dims), self.options.seed)
        recipe.check_fits(shape, samples)
        if recipe.family.dense and self.norm != 2 and (self.follows_paper or self._table):
            raise InputError("the paper's steps work in a dense subspace only at --norm 2; use min-norm or plain pgd")
        if recipe.family_name in ("dct", "fast-dense") and scale.min() < scale.max():
            raise InputError(f"{recipe.family_name} needs one scale for all features; use grassmannian or matrix")
        return recipe

    def tasks(self, recipe: Recipe) -> Iterator[Task]:
        table = self._table
        if self.budgets is not None and self.follows_paper and not table:
            table = stepsizes.paper_stepsizes(self.norm, recipe.dims, self.budgets, self.steps or 0)
        for dims in recipe.chains():
            sizes = (
                stepsizes.look_up(table, self.norm, dims, self.budgets) if table and self.budgets is not None else None
            )
            yield Task(dims, self.budgets, self.steps, sizes, self.options.effort == "thorough")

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

    def deciding_options(self) -> dict[str, Any]:
        """Those that change a sample's result."""
        options = self.options
        return {
            "method": self.method, "norm": self.norm, "effort": options.effort, "steps": self.steps,
            "seed": options.seed, "precision": options.precision,
        }  # fmt: skip
