from typing import Any

import click

from advdim_cli.commands import options

FAMILY_NAMES = ["basis", "grassmannian", "fast-dense", "pixels", "channels", "patch", "dct", "pca", "mask", "matrix"]


@options.command(
    "sample-subspaces",
    """
    advdim sample-subspaces --like model.h5 --dims log:8:784:16 -o subspaces.h5
    advdim sample-subspaces --shape 3x224x224 --family dct --dims 1%,10% -o low.h5
    advdim sample-subspaces --shape 500x64 --family mask --channels 0:50 -o reachable.h5
    """,
    click.option("--shape", metavar="SHAPE", help="The shape of one input in the model's order, such as 1x28x28."),
    click.option("--like", type=options.FILE, metavar="FILE",
                 help="Take the shape from a model, subspaces or attack file, or from data as arrays."),
    click.option("--family", type=click.Choice(FAMILY_NAMES), metavar="NAME", default="basis", show_default=True,
                 help="One of the families above."),
    options.dims("Dimensions", "[default for mask and matrix: full]"),
    click.option("--from", "source", type=options.FILE, metavar="FILE",
                 help="mask: a .npy array or an image, not 0 where the attacker can reach; one mask, or one for each "
                 "sample. matrix: an n-by-d .npy array."),
    click.option("--channels", metavar="LIST",
                 help="mask: indices and A:B ranges on the first axis, in place of --from."),
    click.option("--channel-axis", type=click.Choice(["first", "last"]),
                 help="The axis of --channels.  [default: first, unless the last could be meant]"),
    click.option("--place", metavar="WHERE", help="patch: random, centre or ROW,COLUMN.  [default: random]"),
    click.option("--frequencies", type=click.Choice(["low", "high"]), help="dct: which come first.  [default: low]"),
    options.data(required=False),
    click.option("--independent", is_flag=True, help="Draw anew for each dimension instead of nesting."),
    options.count("--materialize", help="Also write out the subspaces of samples 0 to N-1."),
    options.seed,
    options.output(),
)  # fmt: skip
def sample_subspaces(path: str, force: bool, no_cache: bool, materialize: int | None, **given: Any) -> None:
    """Choose the subspaces that an attacker may move in.

    Each sample gets its own nested subspaces, one of each dimension. The file holds only the recipe for drawing
    them. A dimension counts coordinates, and is snapped to whole pixels, channels or patches.

    \b
    basis         random coordinates, as in the paper
    grassmannian  uniformly random dense subspaces
    fast-dense    random dense subspaces with no matrix, for large inputs
    pixels        random pixels, with all their channels
    channels      random indices of the first axis
    patch         growing squares
    dct           cosine waves, by frequency
    pca           the principal components of the data given by -d
    mask          the coordinates that you mark; below full, random ones among them
    matrix        the span of your matrix's leading columns
    """
    from advdim_cli.runs.sampling import SamplingOptions, make_recipe
    from advdim_cli.store.fingerprint import Stamp, digest
    from advdim_cli.store.output import Output

    output = Output(path, "subspaces", [given["like"], given["source"], given["data"]], force, not no_cache)
    recipe = make_recipe(SamplingOptions(**given))
    record = recipe.record(materialize or 0)
    stamp = Stamp(
        "sample-subspaces", {**record.recipe, "materialize": materialize}, {"recipe": digest(recipe.fields())}
    )
    if not output.holds(stamp):
        output.save(record, stamp)
