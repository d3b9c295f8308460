from typing import Any

import click

from advdim_cli.commands import options


@options.command(
    "report",
    """
    advdim report attack.h5 proof.h5 worst-columns.h5 --eps 0.05 -o report.html
    advdim report a.h5 b.h5 --name Baseline --name Ours -o report.html
    """,
    click.argument("files", nargs=-1, type=options.FILE, metavar="[FILE...]"),
    options.names,
    options.eps("The budgets to answer for",
                "[default: those that the files share, or the quartiles of their distances]"),
    click.option("--title", metavar="TEXT", help="The page's heading."),
    options.output("Where to write the page.  [default: standard output]"),
)  # fmt: skip
def report(files: tuple[str, ...], **given: Any) -> None:
    """Write one HTML page that can be handed in.

    It opens with the answer in plain words. Then come the curves, an example from each attack that saved them, the
    dimensions that find-subspaces chose, every reason for doubt, and the commands that made the files. The page needs
    no other file and no network.
    """
    from advdim_cli.api.report import report

    report(*files or ("-",), **given)
