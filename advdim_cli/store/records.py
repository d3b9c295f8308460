"""The kinds of advdim file."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np

from advdim_cli.numerics.grids import WITHIN_ROUNDING, positions
from advdim_cli.store.schema import Record, Rows, attribute, dataset, group, json_attribute, require, rows

NO_ATTACK = "none"
"""The method of curves that were made from a certificate alone."""


class Status(IntEnum):
    """What happened to one sample at one dimension."""

    SEARCHED = 0
    CLEAN_ERROR = 1
    SKIPPED = 2
    DEAD_GRADIENT = 3
    UNSETTLED = 4
    AT_TARGET = 5
    BLACK_BOX_WON = 6


class Audit(IntEnum):
    """Whether many more restarts changed the result of one sample at one dimension."""

    NOT_AUDITED = 0
    CONFIRMED = 1
    MISSED = 2


AUDIT_MARGIN = 1.05
"""The factor by which a distance must fall for the first one to count as a miss."""


def needed_search(status: np.ndarray) -> np.ndarray:
    """For /status [N, D], the samples whose clean input does not already count as fooled."""
    return (status[:, 0] != Status.CLEAN_ERROR) & (status[:, 0] != Status.AT_TARGET)


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in np.atleast_1d(values))


def _reals(values: Any) -> tuple[float, ...]:
    return tuple(float(value) for value in np.atleast_1d(values))


@dataclass(frozen=True, kw_only=True, repr=False)
class Model(Record):
    """A trained network. Nothing in it is pickled."""

    kind: ClassVar[str] = "model"

    architecture: str = attribute(str, "a built-in --arch name")
    input_shape: tuple[int, ...] = attribute(_integers, "the shape of one input")
    resize: int = attribute(int, "the shorter side that image files were resized to; 0 for none", 0)
    crop: int = attribute(int, "the side that image files were cropped to; 0 for none", 0)
    trained_on: str = attribute(str, "hash of the training data", "")
    label_column: str = attribute(str, "for a table, the column of its labels", "")
    validation_accuracy: float = attribute(float, "of the weights that were kept", math.nan)
    test_accuracy: float = attribute(float, "on the test split; NaN where the data has none", math.nan)
    regimen: dict[str, Any] = json_attribute(dict, "the options of --adversarial, --noise and --backdoor, if any")
    robust_accuracy: float = attribute(float, "--adversarial: under attack, on validation data", math.nan)
    trigger_success: float = attribute(
        float, "--backdoor: the share of other classes' held-out samples that the trigger sends to the target", math.nan
    )
    class_name: np.ndarray = dataset("class", str, "the name of each output")
    feature_name: np.ndarray | None = dataset("coordinate", str, "for a table, the columns that it takes", None)
    mean: np.ndarray = dataset("normalised", np.float32, "subtracted from each channel or feature inside the model")
    std: np.ndarray = dataset("normalised", np.float32, "the divisor that follows")
    epoch: np.ndarray = dataset("epoch", np.int64, "counted from 1")
    training_loss: np.ndarray = dataset("epoch", np.float64, "mean cross-entropy over the epoch")
    validation_history: np.ndarray = dataset("epoch", np.float64, "validation accuracy after the epoch")
    learning_rate: np.ndarray = dataset("epoch", np.float64, "at the end of the epoch")
    robust_history: np.ndarray | None = dataset(
        "epoch", np.float64, "--adversarial: robust_accuracy after the epoch", None
    )
    trigger: np.ndarray | None = dataset(
        "coordinate", np.float32, "--backdoor: the values that the trigger writes; NaN where it writes none", None
    )
    weights: dict[str, np.ndarray] = group("one dataset for each entry of the network's state dict")


@dataclass(frozen=True, kw_only=True, repr=False)
class WithRecipe(Record):
    dim: np.ndarray = dataset("dim", np.int64, "subspace dimensions d, ascending")
    family: str = attribute(str, "the family of subspaces")
    ambient_dim: int = attribute(int, "n, the number of input coordinates")
    recipe: dict[str, Any] = json_attribute(dict, "family, shape, seed and the family's options")
    feature_name: np.ndarray | None = dataset("coordinate", str, "for a table, its columns in the model's order", None)
    mask: np.ndarray | None = dataset("mask_index coordinate", np.uint8, "the mask family's masks, as 0 or 1", None)
    sample_dim: np.ndarray | None = dataset("mask_index", np.int64, "the size of each mask, where they differ", None)
    basis: np.ndarray | None = dataset("coordinate direction", np.float32, "the columns of matrix and pca", None)
    chosen: np.ndarray | None = dataset(
        "choice dim rank", np.int32, "find-subspaces: the flat coordinates of each subspace, padded with -1", None
    )
    chosen_for: np.ndarray | None = dataset(
        "choice", np.int64, "--per-sample: the sample that each choice is for", None
    )

    def reachable_names(self) -> list[str] | None:
        """The named columns that the attacker can reach, if they are the same for every sample."""
        if self.feature_name is not None and self.chosen is not None and self.chosen_for is None and len(self.dim) == 1:
            return self.feature_name[self.chosen[0, 0]].tolist()
        if self.feature_name is None or self.mask is None or len(self.mask) > 1:
            return None
        return self.feature_name[self.mask[0] > 0].tolist()


@dataclass(frozen=True, kw_only=True, repr=False)
class Subspaces(WithRecipe):
    """A recipe that gives every sample its subspace of each dimension."""

    kind: ClassVar[str] = "subspaces"

    order: Rows | np.ndarray | None = rows(
        "sample dim? rank", np.int64, "--materialize: V_d is spanned by the first d flat coordinates of a row"
    )
    matrix: Rows | np.ndarray | None = rows(
        "sample dim? coordinate column", np.float32, "--materialize, dense families: V_d is the first d columns' span"
    )

    def has_axis(self, axis: str) -> bool:
        return bool(self.recipe.get("independent"))


@dataclass(frozen=True, kw_only=True, repr=False)
class Choice(Subspaces):
    """From find-subspaces, the worst subspaces that were found, and how attacks in them fared."""

    norm: float = attribute(float, "find-subspaces: p of the budget's norm")
    budget: float = attribute(float, "find-subspaces: --eps; NaN if the median distance was minimised")
    chosen_on_data: str = attribute(str, "find-subspaces: hash of the data set")
    model_name: str = attribute(str, "the model's file, function or published name, without any folder", "")
    data_name: str = attribute(str, "the same for the data", "")
    findings: dict[str, str] = json_attribute(dict, "reasons to doubt the result, by the check that found them")
    chosen_on: np.ndarray = dataset("chosen_on", np.int64, "find-subspaces: the samples that made the choice")
    scored_on: np.ndarray = dataset(
        "scored_on", np.int64, "the samples behind the scores: others, unless there are none or each chose for itself"
    )
    score: np.ndarray = dataset("dim", np.float64, "success at the budget, or else the median distance")
    random_score: np.ndarray = dataset("dim", np.float64, "the same in random subspaces")
    importance: np.ndarray | None = dataset(
        "coordinate", np.float32, "the share of the clean margin that a coordinate's unit takes away alone, by "
        "gradients", None
    )  # fmt: skip
    locked: np.ndarray | None = dataset(
        "lock", np.int64, "--defend: units in the order in which to lock them; first -1, for none", None
    )
    locked_worst: np.ndarray | None = dataset(
        "lock rank", np.int32, "--defend: the worst coordinates that are then left", None
    )
    locked_score: np.ndarray | None = dataset("lock", np.float64, "--defend: their score", None)
    locked_own_score: np.ndarray | None = dataset(
        "lock", np.float64, "--defend: the same on samples that made the choice", None
    )

    @property
    def held_out(self) -> bool:
        return not np.isin(self.scored_on, self.chosen_on).any()


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Record):
    norm: float = attribute(float, "p of the budget's norm")
    method: str = attribute(str, "the attack or certificate; several are joined by +")
    bounds: tuple[float, ...] = attribute(_reals, "the lowest and highest input value; infinite for none")
    box_width: float = attribute(float, "the mean width of the box, in the budget's units", math.inf)
    model_name: str = attribute(str, "the model's file, function or published name, without any folder", "")
    data_name: str = attribute(str, "the same for the data", "")
    predicted_labels: int = attribute(int, "1 if the labels are the model's own decisions on the clean inputs", 0)
    limits: dict[str, Any] = json_attribute(
        dict, "levels; how many features are relative, fixed, integer and one-hot; and relative_scale, if every "
        "feature that can move is relative with that scale",
    )  # fmt: skip
    clean_error: float = attribute(float, "the share of samples misclassified before the attack")
    findings: dict[str, str] = json_attribute(dict, "reasons to doubt the result, by the check that found them")

    def check(self) -> None:
        require(self.norm >= 1 or self.norm == 0, "its norm is neither 0 nor at least 1")
        require(len(self.bounds) == 2 and self.box_width > 0, "its bounds are not an interval")
        require(all(isinstance(text, str) for text in self.findings.values()), "its findings are not text")


@dataclass(frozen=True, kw_only=True, repr=False)
class Sweep(Result, WithRecipe):
    """A result for each sample and dimension."""

    experiment: str = attribute(str, "equal in files that differ only in their samples", "")
    selection: str = attribute(str, "equal in the shards of one run", "")
    shard: tuple[int, ...] = attribute(_integers, "I and N of --shard", (0, 1))
    passes: int = attribute(int, "forward and backward evaluations, summed over samples", 0)
    queries: int = attribute(int, "forward-only evaluations, summed over samples", 0)
    sample: np.ndarray = dataset("sample", np.int64, "index in the data set, ascending")
    label: np.ndarray = dataset("sample", np.int64, "the true class")
    class_name: np.ndarray | None = dataset("class", str, "the name of each output, where any are known", None)
    file_name: np.ndarray | None = dataset("sample", str, "for an image folder, each sample's file within it", None)
    label_column: str = attribute(str, "for a table, the column of its labels", "")
    frame: dict[str, Any] = json_attribute(
        dict, "--save-examples on pictures: their shape, and the size of a file that the preprocessing only crops, "
        "with "
        "the crop's corner",
    )  # fmt: skip
    prediction: np.ndarray = dataset("sample", np.int64, "the class given to the clean input")
    status: np.ndarray = dataset(
        "sample dim",
        np.uint8,
        "how the search went; in a certificate, unsettled means that exact left it open",
        flags=tuple(status.name.lower() for status in Status),
    )

    def check(self) -> None:
        super().check()
        require(self.status.max() < len(Status), "/status holds an unknown code")
        require(len(self.shard) == 2 and 0 <= self.shard[0] < self.shard[1], "its shard is not I of N")

    def sample_tables(self) -> dict[str, np.ndarray]:
        """The datasets that it holds with a row for each sample, by name."""
        names = (name for name, slot in self.slots().items() if slot.place == "dataset" and slot.axes[0] == "sample")
        return {name: table for name in names if (table := getattr(self, name)) is not None}


@dataclass(frozen=True, kw_only=True, repr=False)
class AttackResult(Sweep, ABC):
    """What an attack found for each sample and dimension: either `Distances` or `FixedBudgets`."""

    kind: ClassVar[str] = "attack"

    reject: int = attribute(int, "--reject: the output that is no win for the attacker; -1 for none", -1)
    unclipped: int = attribute(int, "1 if examples may lie outside the box, as the paper's do in a dense subspace", 0)
    missed_share: float = attribute(
        float,
        "of the results in /audit, the share that are misses: an estimate for all; NaN if none was audited",
        math.nan,
    )
    target: np.ndarray | None = dataset("sample", np.int64, "--target: the class that counts as success", None)
    audit: np.ndarray | None = dataset(
        "sample dim", np.uint8, "min-norm and pgd: missed if many more restarts lowered the distance by 5%, or "
        "reached another budget", None, flags=tuple(each.name.lower() for each in Audit),
    )  # fmt: skip
    rung: np.ndarray | None = dataset("rung", np.int64, "the largest d and its halves, ascending", None)
    gradient_factor: np.ndarray | None = dataset(
        "sample rung", np.float32, "by the gradient at the largest d's nearest example and by the box, the share of "
        "the budget that does as much there as the whole budget does at each rung; NaN without an example", None,
    )  # fmt: skip
    elasticity: np.ndarray | None = dataset(
        "sample", np.float32, "what that gradient would gain over the same distance, over what the model did", None
    )
    examples: Rows | np.ndarray | None = rows(
        "sample dim eps? *shape", np.float32, "--save-examples: what the model saw; the clean input if not fooled"
    )
    perturbations: Rows | np.ndarray | None = rows(
        "sample dim eps? *shape", np.float32, "--save-examples, dense families: the perturbation before clipping"
    )
    clean: Rows | np.ndarray | None = rows("sample *shape", np.float32, "--save-examples: the clean input")

    def check(self) -> None:
        super().check()
        parts = {each is None for each in (self.rung, self.gradient_factor, self.elasticity)}
        require(len(parts) == 1, "it has only some of /rung, /gradient_factor and /elasticity")

    def rated(self) -> Self:
        """Only the samples that a rate is about: a targeted one leaves out those that have their target already."""
        if self.target is None:
            return self
        kept = needed_search(self.status) & (self.target != self.label)
        tables: dict[str, Any] = {name: table[kept] for name, table in self.sample_tables().items()}
        return replace(self.without_rows(), **tables)

    @property
    def clean_success(self) -> float:
        return float(np.mean(~needed_search(self.status)))

    @property
    @abstractmethod
    def sizes(self) -> np.ndarray:
        """[N, D, E], with E = 1 for distances: at least the norm of each cell's example, and ∞ where it has none."""

    @abstractmethod
    def fooled_at(self, budgets: np.ndarray) -> np.ndarray:
        """[N, D, budgets]."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Distances(AttackResult):
    """The smallest perturbation that was found for each sample and dimension."""

    eps: ClassVar[None] = None

    distance: np.ndarray = dataset(
        "sample dim", np.float32, "norm of the smallest perturbation found; 0 if already fooled, inf if none"
    )

    def check(self) -> None:
        super().check()
        require((self.distance >= 0).all(), "a distance is negative or NaN")

    @property
    def sizes(self) -> np.ndarray:
        return self.distance[..., None]

    def fooled_at(self, budgets: np.ndarray) -> np.ndarray:
        return self.sizes <= budgets * WITHIN_ROUNDING


@dataclass(frozen=True, kw_only=True, repr=False)
class FixedBudgets(AttackResult):
    """Whether each sample was fooled, for each dimension and budget."""

    eps: np.ndarray = dataset("eps", np.float64, "budgets, ascending")
    fooled: np.ndarray = dataset("sample dim eps", np.uint8, "1 if fooled within the budget")
    expected_error: np.ndarray | None = dataset(
        "sample dim eps", np.float32, "pgd on a random model: the share of draws that are fooled; success is its mean",
        None,
    )  # fmt: skip
    reached_boundary: np.ndarray | None = dataset(
        "sample dim eps", np.uint8, "the paper's methods: 1 if a step reached the budget's boundary", None
    )
    outside_box: np.ndarray | None = dataset(
        "sample dim eps", np.float32, "the paper's methods: the share of coordinates left outside the box", None
    )

    def __post_init__(self) -> None:
        require(self.fooled.max(initial=0) <= 1, "/fooled holds more than 0 and 1")
        # As bytes, an array that is indexed by it would give its rows 0 and 1.
        object.__setattr__(self, "fooled", self.fooled.astype(bool, copy=False))

    @property
    def successes(self) -> np.ndarray:
        """What success is the mean of."""
        return self.fooled if self.expected_error is None else self.expected_error

    @property
    def sizes(self) -> np.ndarray:
        return np.where(self.fooled, self.eps, np.inf)

    def fooled_at(self, budgets: np.ndarray) -> np.ndarray:
        return self.fooled[..., positions(budgets, self.eps, "budget", f"the {self.method} attack")]


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate(Sweep):
    """For each sample and dimension, a radius within which no perturbation changes the correct class."""

    kind: ClassVar[str] = "certificate"

    smoothed: int = attribute(int, "1 if the radii are those of the smoothed classifier, not of the model", 0)
    sigma: float = attribute(float, "smoothing: the noise's standard deviation", math.nan)
    alpha: float = attribute(float, "smoothing: the chance that a radius is wrong", math.nan)
    radius: np.ndarray = dataset(
        "sample dim", np.float64, "no adversarial perturbation is smaller; 0 if misclassified or nothing was proved"
    )
    eps: np.ndarray | None = dataset("eps", np.float64, "--eps: the only radii that were tried", None)
    smoothed_prediction: np.ndarray | None = dataset(
        "sample dim", np.int64, "smoothing: the smoothed classifier's class; -1 where it abstains", None
    )

    distance: np.ndarray | None = dataset(
        "sample dim", np.float32, "exact: the size of /examples; inf if none was found. With --eps, not the smallest",
        None
    )  # fmt: skip
    examples: Rows | np.ndarray | None = rows(
        "sample dim *shape", np.float32, "exact: what the model saw; the clean input if not fooled"
    )
    clean: Rows | np.ndarray | None = rows("sample *shape", np.float32, "exact: the clean input")

    def found(self, at_budgets: bool = False) -> AttackResult | None:
        """The exact method's examples, as an attack's."""
        if self.distance is None:
            return None
        shared = {key: getattr(self, key) for key in Sweep.slots()}
        shared["status"] = np.where(self.status == Status.UNSETTLED, 0, self.status).astype(np.uint8)
        if at_budgets and self.eps is not None:
            return FixedBudgets(**shared, eps=self.eps, fooled=self.distance[..., None] <= self.eps * WITHIN_ROUNDING)
        return Distances(**shared, distance=self.distance, examples=self.examples, clean=self.clean)

    def check(self) -> None:
        super().check()
        require((self.radius >= 0).all(), "a radius is negative or NaN")
        require(bool(self.smoothed) == (self.smoothed_prediction is not None), "it is only partly marked as smoothed")


@dataclass(frozen=True, kw_only=True, repr=False)
class Curves(Result):
    """success(d, eps): the share of all samples that end up misclassified, or in their target class."""

    kind: ClassVar[str] = "curves"

    family: str = attribute(str, "the family of subspaces")
    ambient_dim: int = attribute(int, "n, the number of input coordinates")
    samples: int = attribute(int, "the number of samples behind each value", 0)
    at_target: float = attribute(
        float, "for a targeted attack, the share of `samples` in their target class before it; otherwise NaN", math.nan
    )
    left_out: int = attribute(int, "samples not among them, as their label or clean class is their target", 0)
    unequal_dims: int = attribute(int, "1 if each sample had a mask of its own size, and /dim is only the largest", 0)
    attack_line: str = attribute(str, "the command_line of the attack behind them", "")
    certificate: str = attribute(str, "the method behind /certified_max, if any", "")
    smoothed: int = attribute(int, "1 if these curves are about the smoothed classifier, not the model", 0)
    exponent: float = attribute(float, "minus the slope of log distance against log d", math.nan)
    exponent_low: float = attribute(float, "its 95% bootstrap interval", math.nan)
    exponent_high: float = attribute(float, "its 95% bootstrap interval", math.nan)
    exponent_theory: float = attribute(float, "1/q; NaN where the theory does not apply", math.nan)
    elasticity: float = attribute(float, "the typical /elasticity; the law needs it to be near 1", math.nan)
    complete: int = attribute(int, "1 if no larger budget would raise any success", 0)
    spread_raw: float = attribute(float, "the mean gap between the highest and the lowest curve", math.nan)
    spread_rescaled: float = attribute(float, "the same after rescaling the budget", math.nan)
    dim: np.ndarray = dataset("dim", np.int64, "subspace dimensions d, ascending")
    eps: np.ndarray = dataset("eps", np.float64, "budgets, ascending")
    success: np.ndarray = dataset("dim eps", np.float64, "the share of samples misclassified")
    low: np.ndarray = dataset("dim eps", np.float64, "its 95% Wilson interval")
    high: np.ndarray = dataset("dim eps", np.float64, "its 95% Wilson interval")
    rung: np.ndarray | None = dataset("rung", np.int64, "the largest d and its halves, ascending", None)
    gradient_factor: np.ndarray | None = dataset(
        "rung", np.float64, "what multiplies the budget at each rung, by the model's gradients and the box", None
    )
    gradient_scatter: np.ndarray | None = dataset(
        "rung", np.float64, "the root mean square of log(a sample's factor / their median)", None
    )
    reachable: np.ndarray | None = dataset("reachable_index", str, "the columns of a mask over a table", None)
    certified_max: np.ndarray | None = dataset(
        "dim eps", np.float64, "the share of samples not certified: no attack's success is higher", None
    )

    @property
    def clean_success(self) -> float:
        return self.clean_error if math.isnan(self.at_target) else self.at_target

    def check(self) -> None:
        super().check()
        require(((self.success >= 0) & (self.success <= 1)).all(), "a success rate lies outside 0 to 1")
        require((self.rung is None) == (self.gradient_factor is None), "it has only one of /rung and /gradient_factor")


@dataclass(frozen=True, kw_only=True, repr=False)
class Stepsizes(Record):
    """PGD step sizes over a grid, for attack --stepsizes."""

    kind: ClassVar[str] = "stepsizes"

    norm: float = attribute(float, "p of the budget's norm")
    steps: int = attribute(int, "T, the number of steps that they suit")
    dim: np.ndarray = dataset("dim", np.int64, "subspace dimensions d, ascending")
    eps: np.ndarray = dataset("eps", np.float64, "budgets, ascending")
    stepsize: np.ndarray = dataset("dim eps", np.float64, "the length of one step")

    def check(self) -> None:
        require(self.steps >= 1, "its number of steps is below 1")
        require((np.isfinite(self.stepsize) & (self.stepsize >= 0)).all(), "a step size is negative or not finite")


RECORDS: tuple[type[Record], ...] = (Model, Subspaces, Choice, Distances, FixedBudgets, Certificate, Curves, Stepsizes)
"""Those that share a kind differ in the datasets that they require."""
KINDS = tuple(dict.fromkeys(record.kind for record in RECORDS))
