"""What `method` and `family` can name. A class is imported only when it is chosen, so listing them is quick."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from advdim_cli.errors import InputError


class Registry(dict[str, tuple[str, str]]):
    """For each name, MODULE:CLASS within this package and a line for the manual."""

    def load(self, name: str, keyword: str) -> Any:
        module, _, attribute = self[one_of(name, self, keyword)][0].partition(":")
        return getattr(import_module(f"advdim_cli.{module}"), attribute)


ATTACKS = Registry({
    "min-norm": ("attacks.min_norm:MinNorm", "each sample's smallest distance in each subspace: every budget at once"),
    "pgd": ("attacks.pgd:PGD", "whether each sample can be fooled within each budget"),
    "paper-pgd": ("attacks.paper_pgd:PaperPGD", "the paper's Appendix B.2 to the letter, as a baseline"),
    "paper-pgd-argmax": ("attacks.paper_pgd:PaperPGDArgmax", "the same with the step of Eq. B.16, at ℓ1"),
    "fgsm": ("attacks.fgsm:FGSM", "the one best linear step to each budget"),
    "square": ("attacks.square:Square", "a black-box search that sees only scores: distances, or fixed budgets"),
})  # fmt: skip

CERTIFIERS = Registry({
    "ibp": ("evaluators.bounds:IBP", "interval bounds: fast, and loose unless the model was trained for them"),
    "crown": ("evaluators.bounds:Crown", "linear bounds: slower and tighter"),
    "exact": ("evaluators.exact:Exact", "the true answer by a solver, for small piecewise-linear problems"),
    "smoothing": ("evaluators.smoothing:RandomisedSmoothing", "an ℓ2 radius for the model smoothed by Gaussian noise"),
})  # fmt: skip

FAMILIES = Registry({
    "basis": ("subspaces.coordinates:RandomCoordinates", "random coordinates, as in the paper"),
    "grassmannian": ("subspaces.dense:Grassmannian", "uniformly random dense subspaces"),
    "fast-dense": ("subspaces.dense:FastDense", "random dense subspaces with no matrix, for large inputs"),
    "pixels": ("subspaces.coordinates:RandomPixels", "random pixels, with all their channels"),
    "channels": ("subspaces.coordinates:RandomChannels", "random indices of the first axis"),
    "patch": ("subspaces.patch:Patch", "growing squares"),
    "dct": ("subspaces.dct:DCT", "cosine waves, by frequency"),
    "pca": ("subspaces.matrix:PCA", "the principal components of some data"),
    "mask": ("subspaces.mask:Mask", "the coordinates that you mark; below full, random ones among them"),
    "matrix": ("subspaces.matrix:Matrix", "the span of your matrix's leading columns"),
})  # fmt: skip


STORED_FAMILIES = Registry(FAMILIES | {
    "chosen": ("subspaces.chosen:Chosen", "coordinates from find-subspaces"),
    "directions": ("subspaces.matrix:Spanned", "dense directions from find-subspaces"),
})  # fmt: skip
UNITS = {
    "basis": "single coordinates, such as a table's columns",
    "channels": "indices of the first axis",
    "pixels": "pixels, with all their channels",
    "patch": "the place of a square",
    "directions": "dense directions",
}
"""What find-subspaces can choose."""
FIGURES = {
    "curves": "the paper's two panels: success against the budget, raw and rescaled",
    "rescalings": "raw, by the paper's factor, and by one from the model's gradients",
    "heatmap": "success over dimension and budget",
    "distances": "all files together: the median distance against d",
    "exponents": "all files together: fitted exponents against the norm, beside 1/q",
    "examples": "clean input, perturbation and adversarial input, from attack --save-examples",
    "choice": "what find-subspaces chose, and how it compares with random subspaces",
    "history": "a model's training loss, validation accuracy and learning rate",
}
COMPARISON_FORMATS = ("table", "csv", "json", "markdown", "latex")
EFFORTS = ("standard", "thorough")


def one_of[T](value: T, offered: Any, keyword: str) -> T:
    if value not in offered:
        raise InputError(f"`{keyword}={value}` is not one of {', '.join(map(str, offered))}")
    return value


def configured[T](build: Callable[..., T], owner: str, options: Mapping[str, Any], **context: Any) -> T:
    """Call `build` with the options that are not None, refusing any that it does not take or that it lacks.

    `context` is what the user did not ask for, and is passed only where it is taken.
    """
    parameters = inspect.signature(build).parameters
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - parameters.keys():
        raise InputError(f"{owner} has no use for `{name}`; {getattr(build, 'hints', {}).get(name, 'drop it')}")
    given = {name: value for name, value in context.items() if name in parameters} | given
    if lacking := [
        f"`{name}`" for name, each in parameters.items() if each.default is each.empty and name not in given
    ]:
        raise InputError(f"{owner} needs {' and '.join(lacking)}")
    return build(**given)


def raised_effort(effort: str) -> str | None:
    """None for the default, which suits every method."""
    return None if one_of(effort, EFFORTS, "effort") == EFFORTS[0] else effort
