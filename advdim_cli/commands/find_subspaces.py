from typing import Any

import click

from advdim_cli.commands import options, parsing
from advdim_cli.commands.running import destination, run_resumably
from advdim_cli.registry import UNITS


@options.command(
    "find-subspaces",
    """
    advdim find-subspaces -m model.h5 -d table.csv --bounds bounds.csv --dims 1,2,3 --norm inf --eps 0.05 -o worst.h5
    advdim find-subspaces -m model.h5 -d table.csv --bounds bounds.csv --dims 3 --norm inf --eps 0.05 --defend \\
      | advdim inspect
    advdim find-subspaces -m timm:resnet18.a1_in1k -d photos/ --family patch --dims 16x16 --per-sample \\
      --norm inf --eps 1 -o places.h5
    advdim find-subspaces -m model.h5 -d mnist-mini --family directions --dims 8,32 --norm 2 -o directions.h5
    """,
    options.model_and_data,
    options.dims("Dimensions", required=True),
    options.norm(),
    options.parsed("--eps", parsing.number, "EPS",
                   "Maximise success at this budget.  [default: minimise the median distance]"),
    click.option("--family", type=click.Choice(list(UNITS)), metavar="NAME", default="basis", show_default=True,
                 help="What to choose, from the list above."),
    click.option("--per-sample", is_flag=True, help="Choose for each sample, instead of once for all."),
    click.option("--defend", is_flag=True,
                 help="Also find the order in which to lock up to 12 units, when the attacker takes the worst of the "
                 "rest."),
    options.selection("[default: at most 2,000, and fewer large ones; with --per-sample, all]"),
    options.parsed("--held-out", parsing.number, "SHARE",
                   "If every sample is selected, the share that only scores the choice.  [default: 0.25]"),
    options.device,
    options.seed,
    options.output(),
    choices=UNITS,
)  # fmt: skip
def find_subspaces(**given: Any) -> None:
    """Search for the most dangerous dimensions.

    It writes a subspaces file for the -s of attack and certify. inspect lists the choice by name, and plot draws it.
    Gradients rank the candidates, and real attacks decide between them. A choice flatters itself on the samples that
    made it, so it is scored on others, beside random subspaces.

    CHOICES
    """
    output = destination("subspaces", given)
    from advdim_cli.analysis.text import report_choice
    from advdim_cli.api.find_subspaces import find_subspaces_job

    if record := run_resumably(find_subspaces_job, given, output):
        report_choice(record)
