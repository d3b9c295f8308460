import sys

import click

from advdim_cli.commands import options


@options.command(
    "inspect",
    """
    advdim inspect attack.h5
    advdim inspect one.h5 --format json | jq .summary
    advdim aggregate attack.h5 | advdim inspect --format csv > curves.csv
    """,
    click.argument("file", type=options.FILE, default="-", metavar="[FILE]"),
    click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True,
                 help="A summary to read, everything but the largest arrays, or one row for each value."),
)  # fmt: skip
def inspect(file: str, form: str) -> None:
    """Print any advdim file as a table, JSON or tidy CSV.

    In JSON, infinity is the string "inf" and NaN is null. For min-norm, the table's success is that with an unlimited
    budget, and its distances are over the correctly classified samples, as are a certificate's radii.
    """
    from advdim_cli.analysis.text import FORMATS, report_findings
    from advdim_cli.store.reading import read
    from advdim_cli.store.schema import Record

    record = read(file, Record)
    if form != "table":
        report_findings(record)
    FORMATS[form](record, sys.stdout)
