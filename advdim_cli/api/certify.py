from typing import Unpack

from advdim_cli.data.options import Data, Labels
from advdim_cli.evaluators.certifier import Certifier
from advdim_cli.jobs.job import Job, checked, directly
from advdim_cli.jobs.selection import (
    SubspacesSource,
    SweepOptions,
    fitted_recipe,
    given_recipe,
    seed_of,
    selected_pair,
    within_recipe,
)
from advdim_cli.jobs.sweep import sweep_job
from advdim_cli.models.options import ModelSource
from advdim_cli.numerics.grids import Dims, Numbers, budget_grid
from advdim_cli.numerics.measures import measure
from advdim_cli.registry import CERTIFIERS, configured, raised_effort
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.records import Certificate


def certify_job(
    model: ModelSource, data: Data, labels: Labels = None, *, norm: float | str, dims: Dims | None = None,
    subspaces: SubspacesSource | None = None, eps: Numbers | None = None, method: str = "crown",
    effort: str = "standard", sigma: float | None = None, draws: int | None = None, alpha: float | None = None,
    time_limit: float | None = None, **options: Unpack[SweepOptions],
) -> Job[Certificate]:  # fmt: skip
    """Prove radii within which no attack can succeed. The result has `radius` [N, D].

    With `eps`, only those radii are tried. The model, the data and the subspaces are given as for `attack`.
    """
    options, p = checked(options, SweepOptions), measure(norm).p
    budgets = None if eps is None else budget_grid(eps)
    settings = {
        "eps": budgets,
        "effort": raised_effort(effort),
        "sigma": sigma,
        "draws": draws,
        "alpha": alpha,
        "time_limit": time_limit,
    }
    certifier: Certifier = configured(CERTIFIERS.load(method, "method"), f"`method={method}`", settings)
    options = within_recipe(options, given := given_recipe(subspaces, dims))
    paired = selected_pair(model, data, labels, options)
    recipe = fitted_recipe(given, dims, seed_of(options), paired.inputs, p)
    certifier = certifier.fitted_to(paired, p, recipe)
    deciding = {name: value for name, value in vars(certifier).items() if name != "eps"}
    stamp = Stamp("certify", {"method": method, "norm": p, "effort": effort} | deciding, {"grid": digest(budgets)})
    return sweep_job(paired, recipe, options, stamp, certifier.evaluator)


certify = directly(certify_job)
