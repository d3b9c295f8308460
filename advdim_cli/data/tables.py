"""Tables as spreadsheets save them. Data, bounds, classes, targets and means are all read through here."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np
import polars as pl

from advdim_cli.data.names import key_of
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import File

_HEAD_ROWS, _SNIFFED = 200, 2**15
_ROW = "row"
_TRUTH = {"true": "1", "false": "0"}
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""1,234 and 1.234 each mean a thousand times more in some countries than in others."""


def _plain(cell: Any) -> str:
    """An apostrophe before a formula's sign only tells a spreadsheet that the cell is text."""
    return re.sub(r"^'(?=[-+=@])", "", unicodedata.normalize("NFC", "" if cell is None else str(cell)).strip())


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Table:
    """`cells` has the rows below the header, with their numbers in the file. Columns go by position."""

    name: str
    header: tuple[str, ...]
    cells: pl.LazyFrame
    delimiter: str = ""

    def find(self, *names: str) -> int | None:
        wanted = set(map(key_of, names))
        found = [place for place, name in enumerate(self.header) if key_of(name) in wanted]
        if len(found) > 1:
            raise InputError(
                f"{self.name} has the columns {' and '.join(repr(self.header[at]) for at in found)}; keep one"
            )
        return found[0] if found else None

    def rows(self) -> list[tuple[int, list[str]]]:
        """Those that are not blank, as text."""
        return _filled(self._collected(self.cells))

    def read(
        self, numeric: Sequence[int], text: int | None = None, defaults: Sequence[float] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some columns as numbers [N, C], and one as text [N]. Only with `defaults` may a cell be empty or infinite."""
        values, words = self._numbers(numeric), pl.lit("-") if text is None else pl.col(str(text)).cast(pl.String)
        stray = [pl.col(str(place)).cast(pl.String) != "" for place in range(self._width, len(self.header))]
        doubtful = pl.any_horizontal(
            *(~each.is_finite().fill_null(False) for each in values),
            *stray,
            words.str.strip_chars().fill_null("") == "",
        )
        frame = self._collected(self.cells.select(*values, _ROW, text=words, doubtful=doubtful.fill_null(False)))
        if len(rows := frame.filter("doubtful")[_ROW]):
            # Most such rows are blank. The others are looked at one by one, up to the first fault.
            filled = pl.any_horizontal(pl.exclude(_ROW).cast(pl.String).str.strip_chars() != "")
            raw = self._collected(self.cells.filter(pl.col(_ROW).is_in(rows.implode()), filled))
            parsed = frame.filter(pl.col(_ROW).is_in(raw[_ROW].implode())).select(map(str, numeric))
            for (row, *cells), numbers in zip(raw.iter_rows(), parsed.iter_rows(), strict=True):
                self._check_row(
                    row, list(map(_plain, cells)), dict(zip(numeric, numbers, strict=True)), text, defaults is None
                )
            frame = frame.filter(~pl.col("doubtful") | pl.col(_ROW).is_in(raw[_ROW].implode()))
        if not len(frame):
            raise InputError(f"{self.name} has no rows below its header")
        if defaults is not None:
            frame = frame.with_columns(
                pl.col(str(at)).fill_null(each) for at, each in zip(numeric, defaults, strict=True)
            )
        labels = frame["text"].fill_null("")
        labels = labels.replace({each: _plain(each) for each in labels.unique()})
        return frame.select(map(str, numeric)).to_numpy(order="c").reshape(len(frame), -1), np.array(labels.to_list())

    @property
    def _width(self) -> int:
        return max(place + 1 for place, name in enumerate(self.header) if name)

    def _check_row(
        self, row: int, cells: list[str], numbers: dict[int, float | None], text: int | None, strict: bool
    ) -> None:
        if any(cells[self._width :]):
            raise InputError(f"{self.name}, row {row}: there are more cells than the header names")
        for place, number in (*numbers.items(), *[(text, 0.0)] * (text is not None)):
            assert place is not None
            where = f"{self.name}, row {row}, column {self.header[place]!r}"
            if not cells[place]:
                if strict:
                    raise InputError(f"{where} is empty; fill it in, or remove the row")
            elif number is None or math.isnan(number) or (strict and math.isinf(number)):
                mend = "; `drop_columns` leaves out a column that is no feature" if strict else ", or inf or -inf"
                raise InputError(
                    f"{where}: {cells[place][:40]!r} is no number; write a plain one, without thousands marks{mend}"
                )

    def _numbers(self, columns: Sequence[int]) -> list[pl.Expr]:
        head, types = self._collected(self.cells.head(_HEAD_ROWS)), self.cells.collect_schema()
        seen = {at: [_plain(each) for each in head[str(at)]] for at in columns if types[str(at)] == pl.String}
        marked = [
            (at, cell) for at, cells in seen.items() for cell in cells if re.search("[.,]", cell) and is_number(cell)
        ]
        comma = self.delimiter in (";", "\t") and any("," in cell for _, cell in marked)
        # Between semicolons a comma is decimal by custom, and between commas a point is.
        if (
            self.delimiter == ("\t" if comma else ";")
            and marked
            and all(re.fullmatch(_GROUPED, cell) for _, cell in marked)
        ):
            raise InputError(
                f"{self.name}, column {self.header[marked[0][0]]!r}: the mark in {marked[0][1]} could be decimal or "
                "for "
                "thousands; save the file with commas between its cells and without thousands marks"
            )

        # Beside decimal commas, a point is taken as decimal too only where it cannot mark thousands.
        def parsed(place: int) -> pl.Expr:
            column = pl.col(str(place))
            if place in seen:
                column = column.str.strip_chars()
                if any(cell.lower() in _TRUTH for cell in seen[place]):
                    column = column.str.to_lowercase().replace(_TRUTH)
                if comma:
                    column = column.str.replace(r"^[-+]?[1-9]\d{0,2}\.\d{3}$", "?").str.replace(",", ".", literal=True)
            elif not (types[str(place)].is_numeric() or types[str(place)] == pl.Boolean):
                column = column.cast(pl.String)
            return column.cast(pl.Float64, strict=False)

        return list(map(parsed, columns))

    def _collected(self, cells: pl.LazyFrame) -> pl.DataFrame:
        with blame(f"cannot read {self.name} as a table in UTF-8"):
            return cells.collect(engine="streaming")


def read_table(path: File, headings: tuple[str, ...] = ()) -> Table:
    """The header is the first row that has one of the `headings`, or else over half as many cells as the fullest."""
    if Path(path).suffix.lower() == ".parquet":
        with blame(f"cannot read {path} as Parquet"):
            return from_frame(str(path), pl.read_parquet(Path(path).read_bytes()))
    whole = _cells(Path(path))
    if not (head := replace(whole, cells=whole.cells.head(_HEAD_ROWS)).rows()):
        raise InputError(f"{path} is empty")
    fullest = max(sum(map(bool, cells)) for _, cells in head)
    full = [(row, cells) for row, cells in head if 2 * sum(map(bool, cells)) > fullest]
    row, header = next((each for each in full if set(headings) & set(map(key_of, each[1]))), full[0])
    names = [name for name in header if name]
    if all(map(is_number, names)) and (len(names) == 1 or names != list(map(str, range(len(names))))):
        return replace(whole, cells=whole.cells.filter(pl.col(_ROW) >= row), header=("",) * len(header))
    return replace(whole, cells=whole.cells.filter(pl.col(_ROW) > row), header=tuple(header))


def from_frame(name: str, frame: Any) -> Table:
    """From polars or pandas."""
    names = [str(each) for each in frame.columns]
    if not isinstance(frame, pl.DataFrame):
        columns = [frame.iloc[:, place].to_numpy() for place in range(len(names))]
        frame = pl.DataFrame([pl.Series(each if each.dtype != object else each.astype(str)) for each in columns])
    cells = frame.rename(dict(zip(frame.columns, map(str, range(len(names))), strict=True))).lazy()
    header = tuple("" if each.startswith("__index_level_") else _plain(each) for each in names)
    return Table(name, header, cells.with_row_index(_ROW, 1))


def read_list(path: File, headings: tuple[str, ...]) -> list[str]:
    """The column under one of the headings, or else the only column or row."""
    table = read_table(path, headings[:1])
    rows = [cells for _, cells in table.rows()]
    if (column := table.find(*headings)) is not None:
        return [cells[column] for cells in rows]
    listed = [[cell for cell in cells if cell] for cells in (table.header, *rows) if any(cells)]
    if len(listed) > 1 and not any(map(is_number, listed[0])) and all(map(is_number, listed[1])):
        del listed[0]
    if len(listed) > 1 and max(map(len, listed)) > 1:
        raise InputError(f"{path} has several columns; name the one that is meant {headings[0]}")
    return [cell for cells in listed for cell in cells]


def _filled(frame: pl.DataFrame) -> list[tuple[int, list[str]]]:
    rows = ((row, list(map(_plain, cells))) for row, *cells in frame.iter_rows())
    return [(row, cells) for row, cells in rows if any(cells)]


def _cells(path: Path) -> Table:
    """Every row as text, with one column more than the first rows need, so that a later, longer one shows.

    Of a workbook, that is its largest sheet.
    """
    if path.suffix.lower() == ".xlsx":
        from python_calamine import CalamineWorkbook

        with blame(f"cannot read {path} as a workbook"):
            book = CalamineWorkbook.from_path(path)
            sheets = (
                book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            )
            rows = [
                [re.sub(r"^(-?\d+)\.0$", r"\1", str(cell)) for cell in row]
                for row in max(sheets, key=lambda rows: sum(map(len, rows))) or [[""]]
            ]
        frame = pl.DataFrame(rows, dict.fromkeys(map(str, range(len(rows[0]))), pl.String), orient="row")
        return Table(str(path), (), frame.lazy().with_row_index(_ROW, 1), "\t")

    with blame(f"cannot read {path} as UTF-8 text"), path.open(encoding="utf-8-sig") as file:
        lines = [line for line in islice(file, _HEAD_ROWS) if line.strip()]
        line_end = "\r" if file.newlines == "\r" else "\n"
    if not lines:
        raise InputError(f"{path} is empty")
    with blame(f"cannot read {path} as a table"):
        dialect = clevercsv.Detector().detect(
            "".join(lines[: max(3, _SNIFFED // max(map(len, lines)))]), delimiters=[",", ";", "	"]
        )
    delimiter = (dialect and dialect.delimiter) or ","
    width = 1 + max(line.count(delimiter) + 1 for line in lines)
    cells = pl.scan_csv(
        path, has_header=False, separator=delimiter, eol_char=line_end, glob=False, truncate_ragged_lines=True,
        schema=dict.fromkeys(map(str, range(width)), pl.String), missing_columns="insert",
    )  # fmt: skip
    return Table(str(path), (), cells.with_row_index(_ROW, 1), delimiter)
