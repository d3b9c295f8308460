from pathlib import Path

import click

from advdim_cli.commands import options
from advdim_cli.errors import InputError

_FORMATS = ("png", "pdf", "svg")
KINDS = ["curves", "rescalings", "heatmap", "distances", "exponents", "examples", "history"]
_MOST_FILES = 16


@options.command(
    "plot",
    """
    advdim plot curves.h5 -o curves.pdf
    advdim plot attack.h5 certificate.h5 -o bracket.png
    advdim plot basis.h5 dct.h5 patch.h5 --kind distances -o families.png
    advdim plot linf.h5 l2.h5 --kind heatmap -o heatmaps.png
    advdim plot attack.h5 --kind examples --sample 7 -o examples.png
    """,
    click.argument("files", nargs=-1, type=options.FILE, metavar="[FILE...]"),
    click.option("--kind", type=click.Choice(KINDS), metavar="NAME",
                 help="One of the figures above.  [default: curves, or history for a model]"),
    options.count("--sample", least=0, help="examples: the sample's index.  [default: one of median difficulty]"),
    click.option("--title", metavar="TEXT", help="A title over the figure."),
    click.option("--format", "form", type=click.Choice(_FORMATS), help="[default: from the name of -o, or png]"),
    options.count("--dpi", least=10, most=1200, default=200, show_default=True, help="Dots to the inch."),
    options.output("Where to write the figure.  [default: standard output]"),
)  # fmt: skip
def plot(
    files: tuple[str, ...], kind: str | None, sample: int | None, title: str | None, form: str | None, dpi: int,
    path: str, force: bool, no_cache: bool,
) -> None:  # fmt: skip
    """Draw a figure.

    Most kinds give each file a band, with any reason to doubt its result under it. A certificate joins the band of an
    attack on the same model, samples and subspaces, as dashed upper bounds.

    \b
    curves      the paper's two panels: success against the budget, raw and rescaled. Curves
                turn dotted where the box saturates them and the law no longer applies
    rescalings  raw, by the paper's factor, and by one from the model's gradients
    heatmap     success over dimension and budget
    distances   all files together: the median distance against d
    exponents   all files together: fitted exponents against the norm, beside 1/q
    examples    clean input, perturbation and adversarial input, from attack --save-examples
    history     a model's training loss, validation accuracy and learning rate
    """
    from advdim_cli.analysis.text import report_findings
    from advdim_cli.store.fingerprint import Stamp, content
    from advdim_cli.store.output import Output
    from advdim_cli.store.reading import display_name, read
    from advdim_cli.store.records import Attack, Certificate, Curves, Model

    files = files or ("-",)
    form = form or Path(path).suffix[1:].lower() or "png"
    if form not in _FORMATS:
        raise InputError(f"-o {path}: a figure's name ends in .png, .pdf or .svg; or give --format")
    if len(files) > _MOST_FILES:
        raise InputError(f"a figure takes at most {_MOST_FILES} files; join shards with 'advdim aggregate' first")
    output = Output(path, "figure", files, force, not no_cache)
    records = [read(file, Curves, Attack, Certificate, Model) for file in files]
    hashes = {"files": [content(record, with_rows=kind == "examples") for record in records]}
    hashes["legend"] = [Path(file).stem for file in files if kind in ("distances", "exponents")]
    stamp = Stamp("plot", {"kind": kind, "sample": sample, "title": title, "format": form, "dpi": dpi}, hashes)
    for record in records:
        report_findings(record)
    if not output.holds(stamp):
        from advdim_cli.figures.kinds import make_panels
        from advdim_cli.figures.style import save

        panels = make_panels(list(zip(map(display_name, files), records, strict=True)), kind, sample)
        output.fill(lambda stream: save(panels, title, stream, form, dpi, stamp.fingerprint))
