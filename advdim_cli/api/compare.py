import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from advdim_cli.analysis import markup
from advdim_cli.analysis.comparison import Row, compared
from advdim_cli.analysis.naming import entries
from advdim_cli.analysis.text import write_rows
from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import Dims, Numbers, budget_grid
from advdim_cli.registry import COMPARISON_FORMATS, one_of
from advdim_cli.reporting import log
from advdim_cli.store.reading import named_records
from advdim_cli.store.records import AttackResult, Certificate, Sweep


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    norm: float
    doubts: list[str]

    def text(self, format: str = "table") -> str:
        """As a table, csv, json, markdown or latex."""
        if one_of(format, COMPARISON_FORMATS, "format") in ("markdown", "latex"):
            return getattr(markup, format)(self.rows, self.norm, self.doubts)
        write_rows([vars(row) for row in self.rows], format, text := io.StringIO())
        return text.getvalue()

    def __str__(self) -> str:
        return self.text()

    def _repr_markdown_(self) -> str:
        return self.text("markdown")


def compare(
    *results: AttackResult | Certificate | File,
    name: Sequence[str] = (),
    eps: Numbers | None = None,
    dims: Dims | None = None,
) -> Comparison:
    """Robust accuracy by result, dimension and budget. A certificate joins the attack on the same model."""
    if not results:
        raise InputError("there is no result to compare")
    kinds: tuple[type[Sweep], ...] = (AttackResult, Certificate)
    found = entries([(file, record.without_rows()) for file, record in named_records(results, *kinds)], name)
    rows = compared(found, dims, None if eps is None else budget_grid(eps))
    doubts = [f"{entry.name}: {text}" for entry in found for text in entry.findings()]
    for text in doubts:
        log.warning("%s", text)
    return Comparison(rows, cast(Sweep, found[0].record).norm, doubts)
