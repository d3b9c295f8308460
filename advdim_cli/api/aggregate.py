from advdim_cli.analysis.combine import combine
from advdim_cli.analysis.curves import make_curves
from advdim_cli.errors import InputError
from advdim_cli.jobs.job import Job, directly
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import Numbers, budget_grid
from advdim_cli.store.fingerprint import Stamp, content
from advdim_cli.store.reading import named_records
from advdim_cli.store.records import AttackResult, Certificate, Curves, Sweep


def aggregate_job(
    *results: AttackResult | Certificate | File, eps: Numbers | None = None, worst_case: bool = False,
    allow_missing: bool = False,
) -> Job[Curves]:  # fmt: skip
    """Turn attacks and certificates into curves. The result has `success` [D, E], with `low` and `high` around it.

    Shards are merged. Without `eps`, the budgets cover the distances. `worst_case` combines several methods.
    """
    if not results:
        raise InputError("there is no result to aggregate")
    budgets = None if eps is None else budget_grid(eps)
    kinds: tuple[type[Sweep], ...] = (AttackResult, Certificate)
    parts = [(name, sweep.without_rows()) for name, sweep in named_records(results, *kinds)]
    attack, certificate = combine(parts, worst_case, allow_missing)
    hashes = {each.kind: content(each) for each in (attack, certificate) if each}
    return Job(
        lambda: Stamp("aggregate", {"eps": budgets}, hashes), lambda _: make_curves(attack, certificate, budgets)
    )


aggregate = directly(aggregate_job, uses_torch=False)
