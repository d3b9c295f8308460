from typing import Any

import click

from advdim_cli.commands import options
from advdim_cli.commands.running import destination, run_briefly


@options.command(
    "aggregate",
    """
    advdim aggregate attack.h5 -o curves.h5
    advdim aggregate --worst-case pgd.h5 square.h5 certificate.h5 -o bracket.h5
    advdim aggregate shard-*.h5 --eps 2/255,4/255,8/255 | advdim inspect
    """,
    click.argument("files", nargs=-1, type=options.FILE, metavar="[FILE...]"),
    options.eps("Budgets", "[default: a grid that covers the distances, or the budgets that the files share]"),
    click.option("--worst-case", is_flag=True,
                 help="Combine several methods on the same samples and subspaces: each sample's strongest attack, and "
                 "its largest certified radius."),
    click.option("--allow-missing", is_flag=True, help="Go on without some of the shards."),
    options.output(),
)  # fmt: skip
def aggregate(files: tuple[str, ...], **given: Any) -> None:
    """Turn attacks and certificates into curves of success.

    Shards are merged. Success is the share of all samples that end up misclassified, clean errors included, or in
    their target class, with a 95% interval. The summary gives the fitted exponent of the scaling law beside the
    theory's 1/q, and how far apart the curves lie before and after rescaling.

    A certificate on the same samples and subspaces adds an upper bound, so that the two bracket the truth.
    """
    from advdim_cli.analysis.text import report_curves
    from advdim_cli.api.aggregate import aggregate_job

    output = destination("curves", given, files := files or ("-",))
    if curves := run_briefly(aggregate_job(*files, **given), output):
        report_curves(curves)
