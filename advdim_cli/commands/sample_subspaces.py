from typing import Any

import click

from advdim_cli.commands import options, parsing
from advdim_cli.commands.running import destination, run_briefly, set_options
from advdim_cli.registry import FAMILIES


@options.command(
    "sample-subspaces",
    """
    advdim sample-subspaces --like model.h5 --dims log:8:784:16 -o subspaces.h5
    advdim sample-subspaces --shape 3x224x224 --family dct --dims 1%,10% -o low.h5
    advdim sample-subspaces --shape 500x64 --family mask --channels 0:50 -o reachable.h5
    """,
    options.parsed("--shape", parsing.shape, "SHAPE", "The shape of one input in the model's order, such as 1x28x28."),
    click.option("--like", type=options.FILE, metavar="FILE",
                 help="Take the shape from a model, subspaces or attack file, or from a table or arrays."),
    click.option("--family", type=click.Choice(list(FAMILIES)), metavar="NAME",
                 help="One of the families above.  [default: basis, or mask with --features]"),
    options.dims("Dimensions", "[default for mask and matrix: full]"),
    click.option("--from", "source", type=options.FILE, metavar="FILE",
                 help="mask: a .npy array or an image, not 0 where the attacker can reach; one mask, or one for each "
                 "sample. matrix: an n-by-d .npy array."),
    options.parsed("--channels", parsing.spans, "LIST",
                 "mask: indices and A:B ranges on the first axis, in place of --from."),
    options.parsed("--features", parsing.words, "NAMES",
                   "mask: columns of the table or model given as --like, by name or by a pattern such as site_*."),
    click.option("--channel-axis", type=click.Choice(["first", "last"]),
                 help="The axis of --channels.  [default: first, unless the last could be meant]"),
    options.parsed("--place", parsing.place, "WHERE", "patch: random, centre or ROW,COLUMN.  [default: random]"),
    click.option("--frequencies", type=click.Choice(["low", "high"]), help="dct: which come first.  [default: low]"),
    options.data(required=False),
    click.option("--independent", is_flag=True, help="Draw anew for each dimension instead of nesting."),
    options.count("--materialize", help="Also write out the subspaces of samples 0 to N-1."),
    options.seed,
    options.output(),
    choices=FAMILIES,
)  # fmt: skip
def sample_subspaces(**given: Any) -> None:
    """Choose the subspaces that an attacker may move in.

    Each sample gets its own nested subspaces, one of each dimension. The file holds only the recipe for drawing
    them. A dimension counts coordinates, and is snapped to whole pixels, channels or patches.

    CHOICES
    """
    from advdim_cli.api.sample_subspaces import sample_subspaces_job

    output = destination("subspaces", given)
    run_briefly(sample_subspaces_job(**set_options(given)), output)
