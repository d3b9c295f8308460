import math
from typing import Any

import click

from advdim_cli.commands import options, parsing
from advdim_cli.commands.running import destination, run_briefly


@options.command(
    "stepsize",
    """
    step=$(advdim stepsize --norm inf --eps 8/255 --dims 3072)
    advdim stepsize --norm 2 --eps 1,2,4 --dims log:4 --shape 1x28x28 -o steps.h5
    """,
    options.norm("1, 2 or inf"),
    options.eps("Budgets", required=True),
    options.dims("Dimensions", "[default with --shape: full]"),
    options.parsed(
        "--shape", parsing.shape, "SHAPE", "The shape of one input, for dimensions that are relative to it."
    ),
    options.count("--steps", default=16, show_default=True, help="T, the number of steps."),
    options.output("Write a file for attack --stepsizes ('-' for standard output) instead of text.", default=None),
)
def stepsize(output: str | None, force: bool, no_cache: bool, **given: Any) -> None:
    """Give the PGD step sizes of the paper's Appendix B.2.

    They are 2 eps/sqrt(T) at --norm 2, sqrt(2 pi) eps/sqrt(T) at --norm 1, and 2 eps/(sqrt(T) z) at --norm inf, where
    z is the normal quantile at 1 - 1/d, floored at 1. One budget and one dimension print a bare number, and a grid
    prints a table.
    """
    from advdim_cli.analysis.tables import tidy
    from advdim_cli.analysis.text import aligned
    from advdim_cli.api.stepsize import stepsize_job

    if output:
        run_briefly(
            stepsize_job(**given), destination("stepsizes", {"output": output, "force": force, "no_cache": no_cache})
        )
        return
    # Only at ℓ∞ does the dimension matter.
    any_dim = not (given["dims"] or given["shape"] or given["norm"] == math.inf)
    table = stepsize_job(**dict(given, dims=1) if any_dim else given).result()
    if table.stepsize.size == 1:
        click.echo(f"{table.stepsize.item():.10g}")
    else:
        click.echo(aligned({name: column for name, column in tidy(table).items() if name != "dim" or not any_dim}))
