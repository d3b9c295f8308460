from typing import Any

import click

from advdim_cli.commands import options


@options.command(
    "export",
    """
    advdim attack -m timm:resnet18.a1_in1k -d photos/ --dims full --norm inf --levels 256 --save-examples \\
      | advdim export -o examples/
    advdim export table-attack.h5 > changed-rows.csv
    """,
    click.argument("file", type=options.FILE, default="-", metavar="[FILE]"),
    click.option("-o", "--output", type=options.FILE, default="-", metavar="PATH",
                 help="A folder for pictures, or a CSV file for rows.  [default: standard output]"),
    click.option("--force", is_flag=True, help="Let -o replace a file that is no earlier export."),
)  # fmt: skip
def export(file: str, **given: Any) -> None:
    """Write an attack's examples as PNG files or as a CSV.

    The attack needs --save-examples, and for pictures --levels 256. Each sample gives its smallest example at each
    dimension. Pictures go into a folder for each true class, beside index.csv, with a border that the model's own
    preprocessing crops off again. Rows keep their columns' names, after four columns that start with advdim_.
    """
    from advdim_cli.api.export import export

    export(file, **given)
