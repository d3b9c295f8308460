import math

import click

from advdim_cli.commands import options
from advdim_cli.errors import InputError


@options.command(
    "stepsize",
    """
    step=$(advdim stepsize --norm inf --eps 8/255 --dims 3072)
    advdim stepsize --norm 2 --eps 1,2,4 --dims log:4 --shape 1x28x28 -o steps.h5
    """,
    options.norm("1, 2 or inf"),
    options.eps("Budgets", required=True),
    options.dims("Dimensions", "[default with --shape: full]"),
    click.option("--shape", metavar="SHAPE", help="The shape of one input, for dimensions that are relative to it."),
    options.count("--steps", default=16, show_default=True, help="T, the number of steps."),
    options.output("Write a file for attack --stepsizes ('-' for standard output) instead of text.", default=None),
)
def stepsize(
    norm: str, eps: str, dims: str | None, shape: str | None, steps: int, path: str | None, force: bool, no_cache: bool
) -> None:
    """Give the PGD step sizes of the paper's Appendix B.2.

    They are 2 eps/sqrt(T) at --norm 2, sqrt(2 pi) eps/sqrt(T) at --norm 1, and 2 eps/(sqrt(T) z) at --norm inf, where
    z is the normal quantile at 1 - 1/d, floored at 1. One budget and one dimension print a bare number, and a grid
    prints a table.
    """
    from advdim_cli.analysis.tables import tidy
    from advdim_cli.analysis.text import aligned
    from advdim_cli.recipes.grids import parse_dims, parse_eps, parse_norm, parse_shape
    from advdim_cli.recipes.stepsizes import paper_stepsizes
    from advdim_cli.store.fingerprint import Stamp, content
    from advdim_cli.store.output import Output

    p = parse_norm(norm)
    if not (dims or shape) and (p == math.inf or path):
        raise InputError("give --dims, or --shape for the full dimension")
    grid = parse_dims(dims or ("full" if shape else "1"), math.prod(parse_shape(shape)) if shape else None)
    table = paper_stepsizes(p, grid, parse_eps(eps), steps)
    if path:
        output, stamp = (
            Output(path, "stepsizes", [], force, not no_cache),
            Stamp("stepsize", {"norm": p, "steps": steps}, {"grid": content(table)}),
        )
        if not output.holds(stamp):
            output.save(table, stamp)
    elif table.stepsize.size == 1:
        click.echo(f"{table.stepsize.item():.10g}")
    else:
        click.echo(aligned({name: column for name, column in tidy(table).items() if dims or shape or name != "dim"}))
