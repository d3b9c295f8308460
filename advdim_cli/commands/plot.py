from pathlib import Path
from typing import Any

import click

from advdim_cli.commands import options
from advdim_cli.commands.running import destination
from advdim_cli.errors import InputError
from advdim_cli.registry import FIGURES

_FORMATS = ("png", "pdf", "svg")


@options.command(
    "plot",
    """
    advdim plot curves.h5 -o curves.pdf
    advdim plot attack.h5 certificate.h5 -o bracket.png
    advdim plot a.h5 b.h5 --name Baseline --name Ours -o models.pdf
    advdim plot basis.h5 dct.h5 patch.h5 --kind distances -o families.png
    advdim plot linf.h5 l2.h5 --kind heatmap -o heatmaps.png
    advdim plot attack.h5 --kind examples --sample 7 -o examples.png
    """,
    click.argument("files", nargs=-1, type=options.FILE, metavar="[FILE...]"),
    click.option("--kind", type=click.Choice(list(FIGURES)), metavar="NAME",
                 help="One of the figures above.  [default: curves, or history for a model]"),
    options.count("--sample", least=0, help="examples: the sample's index.  [default: one of median difficulty]"),
    options.names,
    click.option("--title", metavar="TEXT", help="A title over the figure."),
    click.option("--format", "form", type=click.Choice(_FORMATS), help="[default: from the name of -o, or png]"),
    options.count("--dpi", least=10, most=1200, default=200, show_default=True, help="Dots to the inch."),
    options.output("Where to write the figure.  [default: standard output]"),
    choices=FIGURES,
)  # fmt: skip
def plot(
    files: tuple[str, ...],
    kind: str | None,
    sample: int | None,
    title: str | None,
    form: str | None,
    dpi: int,
    **given: Any,
) -> None:
    """Draw a figure.

    Most kinds give each file a band, with any reason to doubt its result under it. Curves at one norm share their
    axes if they are of different models, or have a --name. A certificate joins an
    attack on the same model, samples and subspaces, as dashed upper bounds. Curves turn dotted where the box
    saturates them and the law no longer applies.

    CHOICES
    """
    from advdim_cli.analysis.text import report_findings
    from advdim_cli.api.plot import figure_of, plottable
    from advdim_cli.store.fingerprint import Stamp, content

    form = form or Path(given["output"]).suffix[1:].lower() or "png"
    if form not in _FORMATS:
        raise InputError(f"-o {given['output']}: a figure's name ends in .png, .pdf or .svg; or give --format")
    output = destination("figure", given, files := files or ("-",))
    records = plottable(files)
    hashes = {"files": [content(record, with_rows=kind == "examples") for _, record in records]}
    hashes["legend"] = [
        *given["name"],
        *(Path(file).stem for file in files if len(files) > 1 or kind in ("distances", "exponents")),
    ]
    stamp = Stamp("plot", {"kind": kind, "sample": sample, "title": title, "format": form, "dpi": dpi}, hashes)
    for _, record in records:
        report_findings(record)
    if not output.holds(stamp):
        from advdim_cli.figures.style import save

        figure = figure_of(records, kind, sample, title, given["name"])
        output.fill(lambda stream: save(figure, stream, form, dpi, stamp.fingerprint))
