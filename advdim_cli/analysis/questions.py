"""From the options of predict to its printed answers."""

import json
from itertools import product
from typing import Any, TextIO

import numpy as np

from advdim_cli.analysis.combine import curves_alone
from advdim_cli.analysis.curves import covering_grid
from advdim_cli.analysis.prediction import Prediction, predict
from advdim_cli.analysis.text import aligned, report_findings, write_columns
from advdim_cli.errors import InputError, RunError
from advdim_cli.recipes.grids import parse_dims, parse_eps, parse_shares
from advdim_cli.reporting import log
from advdim_cli.store.reading import display_name, read
from advdim_cli.store.records import Attack, Curves
from advdim_cli.store.writing import jsonable

MOST_QUESTIONS = 4096


def answer_all(file: str, dims: str | None, eps: str | None, success: str | None, form: str, stream: TextIO) -> None:
    budgets: list[Any] = [None] if eps is None else parse_eps(eps).tolist()
    shares: list[Any] = [None] if success is None else parse_shares(success, "--success")
    record = read(file, Curves, Attack)
    if isinstance(record, Attack):
        # With the budgets in question on the grid, an answer at a measured dimension is the file's own count.
        grid = None if record.distance is None or eps is None else np.union1d(covering_grid(record.distance), budgets)
        record = curves_alone(display_name(file), record, grid)
    assert isinstance(record, Curves)
    sizes: list[Any] = [None] if dims is None else parse_dims(dims, record.ambient_dim).tolist()
    if (count := len(sizes) * len(budgets) * len(shares)) > MOST_QUESTIONS:
        raise InputError(f"{count} questions are more than the limit of {MOST_QUESTIONS}")
    report_findings(record)
    answers, refusals = [], []
    for question in product(sizes, budgets, shares):
        try:
            answers.append(predict(record, *question))
        except RunError as reason:
            asked = (
                f"{name} {value:g}"
                for name, value in zip(("d =", "eps", "success"), question, strict=True)
                if value is not None
            )
            refusals.append(f"no answer for {', '.join(asked)}: {reason}")
    if answers:
        _write(answers, form, stream, single=count == 1)
    if extrapolated := sorted({each.basis for each in answers if each.extrapolated}):
        log.info("%s by the scaling law, not measured", " and ".join(extrapolated))
    if refusals:
        raise RunError(refusals[0] + (f" (and none for {len(refusals) - 1} more)" if len(refusals) > 1 else ""))


def _write(answers: list[Prediction], form: str, stream: TextIO, single: bool) -> None:
    rows = [vars(each) for each in answers]
    if form == "json":
        stream.write(json.dumps(jsonable(rows[0] if single else rows), allow_nan=False) + "\n")
        return
    columns = {
        name: np.array([row[name] for row in rows]) for name in rows[0] if form == "csv" or name != "extrapolated"
    }
    if form == "csv":
        write_columns(columns, stream)
    else:
        stream.write(aligned(columns) + "\n")
