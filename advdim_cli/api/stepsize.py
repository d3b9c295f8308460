import math
from collections.abc import Iterable

from advdim_cli.analysis.stepsizes import PAPER_STEPS, paper_stepsizes
from advdim_cli.errors import InputError
from advdim_cli.jobs.job import Job, directly
from advdim_cli.numerics.grids import Dims, Numbers, budget_grid, checked_shape, dimension_grid, whole
from advdim_cli.numerics.measures import measure
from advdim_cli.store.fingerprint import Stamp, content
from advdim_cli.store.records import Stepsizes


def stepsize_job(
    *, norm: float | str, eps: Numbers, dims: Dims | None = None, shape: Iterable[int] | None = None,
    steps: int = PAPER_STEPS,
) -> Job[Stepsizes]:  # fmt: skip
    """The PGD step sizes of the paper's Appendix B.2. The result has `stepsize` [D, E]."""
    if dims is None and shape is None:
        raise InputError("give `dims`, or `shape` for the full dimension")
    p, ambient_dim = measure(norm).p, None if shape is None else math.prod(checked_shape(shape))
    grid = dimension_grid("full" if dims is None else dims, ambient_dim)
    table = paper_stepsizes(p, grid, budget_grid(eps), whole(steps, "steps"))
    return Job(lambda: Stamp("stepsize", {"norm": p, "steps": steps}, {"grid": content(table)}), lambda _: table)


stepsize = directly(stepsize_job, uses_torch=False)
