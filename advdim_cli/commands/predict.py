import sys
from typing import Any

import click

from advdim_cli.commands import options, parsing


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
    options.parsed("--success", parsing.shares, "SHARE", "Shares of all samples, as 0.5 or 50%, or a comma list."),
    click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True,
                 help="JSON is an object for a single question, and a list of them otherwise."),
)  # fmt: skip
def predict(file: str, form: str, **given: Any) -> None:
    """Predict success, budget or dimension from the other two.

    Give two of --dims, --eps and --success, and a FILE that holds curves or an attack.

    Between measured dimensions the answer is interpolated. Outside them, even from a run at --dims full alone, it is
    extrapolated by the scaling law as the model's own gradients correct it, and says so. low and high hold the truth
    about nine times in ten.

    Where no useful interval can be given, predict declines with the reason and exit status 1, after printing the
    answers that it has.
    """
    from advdim_cli.analysis.text import write_rows
    from advdim_cli.api.predict import DeclinedError, predict

    def write(answers: list[Any], single: bool) -> None:
        rows = [
            {key: value for key, value in vars(each).items() if key != "extrapolated" or form != "table"}
            for each in answers
        ]
        write_rows(rows[0] if single and form == "json" else rows, form, sys.stdout)

    try:
        write(answers := predict(file, **given), single=len(answers) == 1)
    except DeclinedError as declined:
        if declined.answers:
            write(declined.answers, single=False)
        raise
