import click

from advdim_cli.commands import options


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
def aggregate(
    files: tuple[str, ...],
    eps: str | None,
    worst_case: bool,
    allow_missing: bool,
    path: str,
    force: bool,
    no_cache: bool,
) -> None:
    """Turn attacks and certificates into curves of success.

    Shards are merged. Success is the share of all samples that end up misclassified, clean errors included, or in
    their target class, with a 95% interval. The summary gives the fitted exponent of the scaling law beside the
    theory's 1/q, and how far apart the curves lie before and after rescaling.

    A certificate on the same samples and subspaces adds an upper bound, so that the two bracket the truth.
    """
    from advdim_cli.analysis.combine import combine
    from advdim_cli.analysis.curves import make_curves
    from advdim_cli.analysis.text import report_curves
    from advdim_cli.recipes.grids import parse_eps
    from advdim_cli.store.fingerprint import Stamp, content, digest
    from advdim_cli.store.output import Output
    from advdim_cli.store.reading import display_name, read
    from advdim_cli.store.records import Attack, Certificate

    files = files or ("-",)
    budgets = None if eps is None else parse_eps(eps)
    output = Output(path, "curves", files, force, not no_cache)
    parts = [(display_name(file), read(file, Attack, Certificate).without_rows()) for file in files]
    attack, certificate = combine(parts, worst_case, allow_missing)
    hashes = {each.kind: content(each) for each in (attack, certificate) if each}
    stamp = Stamp("aggregate", {"eps": eps}, hashes | {"budgets": digest(budgets)})
    if not output.holds(stamp):
        curves = make_curves(attack, certificate, budgets)
        output.save(curves, stamp)
        report_curves(curves)
