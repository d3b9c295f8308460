import sys
from typing import Any

import click

from advdim_cli.commands import options
from advdim_cli.registry import COMPARISON_FORMATS


@options.command(
    "compare",
    """
    advdim compare plain.h5 robust.h5 robust-proof.h5 --eps 0.1,0.3
    advdim compare a.h5 b.h5 c.h5 --name Baseline --name Noise --name Ours --dims full --format latex > table.tex
    """,
    click.argument("files", nargs=-1, type=options.FILE, metavar="[FILE...]"),
    options.names,
    options.eps("Budgets", "[default: those that the files share, or the quartiles of their distances]"),
    options.dims("Dimensions", "[default: all]"),
    click.option("--format", "form", type=click.Choice(COMPARISON_FORMATS), default="table", show_default=True,
                 help="The last two have a column for each budget."),
)  # fmt: skip
def compare(files: tuple[str, ...], form: str, **given: Any) -> None:
    """Print robust accuracy by model, dimension and budget.

    The files are attacks and certificates at one norm. low and high are a 95% Wilson interval. A certificate joins the
    attack on the same model, samples and subspaces as the column proved. p_value is an exact McNemar test against the
    first file, on the samples that the two share; it is not corrected for the number of rows.
    """
    from advdim_cli.api.compare import compare

    sys.stdout.write(compare(*files or ("-",), **given).text(form))
