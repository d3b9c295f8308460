from itertools import product
from typing import Any

import numpy as np

from advdim_cli.analysis import prediction
from advdim_cli.analysis.combine import curves_alone
from advdim_cli.analysis.curves import covering_grid
from advdim_cli.analysis.prediction import Prediction
from advdim_cli.analysis.text import report_findings
from advdim_cli.errors import InputError, RunError
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import Dims, Numbers, budget_grid, dimension_grid, numbers
from advdim_cli.reporting import log
from advdim_cli.store.reading import named_records
from advdim_cli.store.records import AttackResult, Curves, Distances

MOST_QUESTIONS = 4096


class DeclinedError(RunError):
    """Some questions have no useful answer. `answers` has those to the others."""

    def __init__(self, message: str, answers: list[Prediction]) -> None:
        super().__init__(message)
        self.answers = answers


def predict(
    result: Curves | AttackResult | File, *, dims: Dims | None = None, eps: Numbers | None = None,
    success: Numbers | None = None,
) -> list[Prediction]:  # fmt: skip
    """Given two of `dims`, `eps` and `success`, the third with its interval, for each combination of the two."""
    if sum(each is None for each in (dims, eps, success)) != 1:
        raise InputError("give exactly two of `dims`, `eps` and `success`")
    budgets: list[Any] = [None] if eps is None else budget_grid(eps).tolist()
    shares: list[Any] = [None] if success is None else numbers(success, "success").tolist()
    if success is not None and not 0 < min(shares) <= max(shares) <= 1:
        raise InputError("`success`: write a share above 0 and at most 1, such as 0.5")
    ((name, record),) = named_records([result], Curves, AttackResult)
    if isinstance(record, AttackResult):
        # With the budgets in question on the grid, an answer at a measured dimension is the file's own count.
        asked = isinstance(record, Distances) and eps is not None
        record = curves_alone(name, record, np.union1d(covering_grid(record.sizes), budgets) if asked else None)
    assert isinstance(record, Curves)
    sizes: list[Any] = [None] if dims is None else dimension_grid(dims, record.ambient_dim).tolist()
    if (count := len(sizes) * len(budgets) * len(shares)) > MOST_QUESTIONS:
        raise InputError(f"{count} questions are more than the limit of {MOST_QUESTIONS}")
    report_findings(record)
    answers, refusals = [], []
    for question in product(sizes, budgets, shares):
        try:
            answers.append(prediction.predict(record, *question))
        except RunError as reason:
            words = (
                f"{name} {value:g}"
                for name, value in zip(("d =", "eps", "success"), question, strict=True)
                if value is not None
            )
            refusals.append(f"no answer for {', '.join(words)}: {reason}")
    if extrapolated := sorted({each.basis for each in answers if each.extrapolated}):
        log.info("%s by the scaling law, not measured", " and ".join(extrapolated))
    if refusals:
        raise DeclinedError(
            refusals[0] + (f" (and none for {len(refusals) - 1} more)" if refusals[1:] else ""), answers
        )
    return answers
