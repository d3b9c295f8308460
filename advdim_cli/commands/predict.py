import sys

import click

from advdim_cli.commands import options
from advdim_cli.errors import InputError


@options.command(
    "predict",
    """
    advdim predict curves.h5 --eps 8/255 --success 0.5
    advdim predict curves.h5 --dims 50 --eps 0.3 --format json
    advdim attack -m model.h5 -d mnist-mini --dims full --norm 2 | advdim predict --dims 25%,50% --success 50%
    """,
    click.argument("file", type=options.FILE, default="-", metavar="[FILE]"),
    options.dims("Dimensions"),
    options.eps("Budgets"),
    click.option("--success", metavar="SHARE", help="Shares of all samples, as 0.5 or 50%, or a comma list."),
    click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True,
                 help="JSON is an object for a single question, and a list of them otherwise."),
)  # fmt: skip
def predict(file: str, dims: str | None, eps: str | None, success: str | None, form: str) -> None:
    """Predict success, budget or dimension from the other two.

    Give two of --dims, --eps and --success, and a FILE that holds curves or an attack.

    Between measured dimensions the answer is interpolated. Outside them, even from a run at --dims full alone, it is
    extrapolated by the scaling law as the model's own gradients correct it, and says so. low and high bound the answer
    at about 95%.

    Where no useful interval can be given, predict declines with the reason and exit status 1, after printing the
    answers that it has.
    """
    if [dims, eps, success].count(None) != 1:
        raise InputError("give exactly two of --dims, --eps and --success")
    from advdim_cli.analysis.questions import answer_all

    answer_all(file, dims, eps, success, form, sys.stdout)
