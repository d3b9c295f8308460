"""What all figures share: size, type, the caption of findings, and saving."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import NO_ATTACK, AttackResult, Curves

WIDTH = 7.0
"""Inches: the text width of a two-column paper."""

_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "advdim",
}
_TICKS = ((3, (1,)), (2, (1, 3)), (0.8, (1, 2, 5)), (-1, (1, 1.5, 2, 3, 4, 6, 8)))
"""By the least number of decades on the axis."""
_METADATA: dict[str, Callable[[str], dict[str, Any]]] = {
    "png": lambda mark: {"Description": mark},
    "pdf": lambda mark: {"Keywords": mark, "CreationDate": None},
    "svg": lambda mark: {"Description": mark, "Date": None},
}


@dataclass(frozen=True)
class Panel:
    """One band of a figure. `findings` are printed under it."""

    findings: list[str]
    title: str
    height: float
    draw: Callable[[SubFigure], None]


def describe(result: AttackResult | Curves) -> str:
    samples = len(result.sample) if isinstance(result, AttackResult) else result.samples
    targeted = result.target is not None if isinstance(result, AttackResult) else math.isfinite(result.at_target)
    attack = (
        f"{measure(result.norm).name} {'certificate' if result.method == NO_ATTACK else result.method}"
        + ", targeted" * targeted
    )
    names = f"{result.model_name} on {result.data_name}: " * bool(result.model_name)
    return f"{names}{attack}, {result.family} subspaces, n = {result.ambient_dim:,}, {samples:,} samples"


def plain_log_ticks(axis: Axis, low: float, high: float, *, crowding: float = 1) -> None:
    """0.1, 0.2, 0.5 in place of powers of ten, as densely as the range allows."""
    decades = math.log10(high / low) * crowding
    subs = next(subs for least, subs in _TICKS if decades > least)
    axis.set_major_locator(LogLocator(subs=subs, numticks=4 if crowding > 1 and decades > 6 else None))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


class _StyledFigure(Figure):
    """Ticks and fonts are settled only when a figure is saved, so that needs the style too."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """A notebook shows other figures only once pyplot has been used."""
        self.savefig(picture := io.BytesIO(), format="png", dpi=120)
        return picture.getvalue()


def _compose(panels: Sequence[Panel], title: str | None) -> Figure:
    captions = [
        [line for text in panel.findings for line in textwrap.wrap(f"Warning: {text}", 130)] for panel in panels
    ]
    heights = [panel.height + 0.13 * len(lines) for panel, lines in zip(panels, captions, strict=True)]
    figure = _StyledFigure(figsize=(WIDTH, sum(heights) + 0.2 * bool(title)), layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False, weight="bold")
    bands = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for band, panel, lines in zip(bands, panels, captions, strict=True):
        panel.draw(band)
        band.suptitle(panel.title, parse_math=False)
        if lines:
            band.supxlabel("\n".join(lines), parse_math=False, color="firebrick", size=7)
    return figure


def draw(panels: Sequence[Panel], title: str | None) -> Figure:
    with matplotlib.rc_context(_STYLE):
        return _compose(panels, title)


def save(figure: Figure, stream: IO[bytes], form: str, dpi: int, fingerprint: str) -> None:
    figure.savefig(stream, format=form, dpi=dpi, metadata=_METADATA[form](f"advdim {fingerprint}"))
