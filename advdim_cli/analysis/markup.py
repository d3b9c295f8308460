"""A comparison as a Markdown or LaTeX table, with a column for each budget."""

import itertools
import math
import re
from collections.abc import Sequence

from advdim_cli.analysis.comparison import Row
from advdim_cli.numerics.measures import measure
from advdim_cli.reporting import printable

_SIGNIFICANT = 0.05
_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "ℓ": r"$\ell$", "∞": r"$\infty$", "–": "--",
    "ε": r"$\varepsilon$", "≥": r"$\geq$", "†": r"$^\dagger$", **{each: f"\\{each}" for each in "&%$#_{}"},
}  # fmt: skip


def wide_table(rows: Sequence[Row]) -> list[list[str]]:
    """The header, and then a line for each name and dimension."""
    budgets = list(dict.fromkeys(f"{row.eps:.4g}" for row in rows))
    lines = [["model", "d", "clean", *(f"ε = {each}" for each in budgets)]]
    for (name, dim), group in itertools.groupby(rows, lambda row: (row.name, row.dim)):
        cells = list(group)
        lines.append(
            [" ".join(printable(name).split()), str(dim), f"{100 * cells[0].clean_accuracy:.1f}", *map(_cell, cells)]
        )
    return lines


def _cell(row: Row) -> str:
    measured = f"{100 * row.robust_accuracy:.1f} ({100 * row.low:.1f}–{100 * row.high:.1f})" + "†" * (
        row.p_value < _SIGNIFICANT
    )
    # A proved share is rounded down, so that it still holds.
    parts = {
        measured: row.robust_accuracy,
        f"≥ {math.floor(1000 * row.proved + 1e-6) / 10:.1f}" if math.isfinite(row.proved) else "": row.proved,
    }
    return ", ".join(text for text, value in parts.items() if math.isfinite(value))


def caption(rows: Sequence[Row], norm: float) -> str:
    text = f"Accuracy in percent under {measure(norm).name} attack in d dimensions, with 95% intervals."
    text += " ≥ marks what is proved." * any(math.isfinite(row.proved) for row in rows)
    differs = any(row.p_value < _SIGNIFICANT for row in rows)
    return text + " † differs from the first model on the same samples (exact McNemar test, p < 0.05)." * differs


def markdown(rows: Sequence[Row], norm: float, doubts: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", text)

    header, *lines = ([escaped(cell) for cell in line] for line in wide_table(rows))
    table = "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---", *["---:"] * (len(header) - 1)], *lines))
    return "\n\n".join([table, caption(rows, norm), *(f"Warning: {escaped(each)}" for each in doubts)]) + "\n"


def latex(rows: Sequence[Row], norm: float, doubts: Sequence[str]) -> str:
    """It needs no package."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(each, each) for each in " ".join(text.split()))

    header, *lines = (" & ".join(map(escaped, line)) + r" \\" for line in wide_table(rows))
    notes = " ".join([caption(rows, norm), *(f"Warning: {each}." for each in doubts)])
    return "\n".join([
        r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{l{'r' * header.count(' & ')}}}", r"\hline", header,
        r"\hline", *lines, r"\hline", r"\end{tabular}", rf"\caption{{{escaped(notes)}}}", r"\end{table}", "",
    ])  # fmt: skip
