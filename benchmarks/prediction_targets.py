"""How far predict is from what an attack then measures, at dimensions that it was not given."""

import json
import subprocess

import numpy as np

from measure import ADVDIM, advdim, label, report, scratch, timed

_SAMPLES = {"madry": 3000, "resnet9": 300, "wong": 1000, "trades": 300}
_LEVELS = np.linspace(0.1, 0.9, 9)


def _compare(given, truth, column):
    """Errors, widths and coverage at the budgets where 10% to 90% are fooled; declined questions are left out."""
    distance = truth.distance[:, column]
    budgets = np.quantile(distance, _LEVELS, method="lower")
    budgets = np.unique(budgets[np.isfinite(budgets) & (budgets > 0)]).tolist()
    line = ["predict", "-q", scratch(given), "--dims", str(truth.dim[column]), "--eps", ",".join(map(str, budgets))]
    printed = subprocess.run([*ADVDIM, *line, "--format", "json"], capture_output=True, text=True).stdout
    answers = np.atleast_1d(json.loads(printed or "[]"))
    rows = [((distance <= each["eps"]).mean(), each["success"], each["low"], each["high"]) for each in answers]
    measured, success, low, high = np.array(rows).reshape(-1, 4).T
    return np.abs(success - measured), high - low, (low <= measured) & (measured <= high), len(budgets) - len(rows)


def _words(error, width, covered, declined):
    if not len(error):
        return f"declines all {declined}"
    return (
        f"error {100 * error.mean():.1f}, at most {100 * error.max():.1f}; width at most {100 * width.max():.0f}; "
        f"covers {covered.sum()} of {len(covered)}" + f", declines {declined}" * bool(declined)
    )


def prediction(case, p):
    if case.name not in _SAMPLES:
        return
    line = ("attack", *case.flags, "--samples", _SAMPLES[case.name], "--norm", p)
    advdim(*line, "--dims", "full", output="full.h5")
    truth = advdim(*line, "--dims", "25%,50%")
    error, width, covered, declined = zip(*(_compare("full.h5", truth, column) for column in (0, 1)), strict=True)
    error, width, covered = map(np.concatenate, (error, width, covered))
    has_goal = p > 1 and case.name in ("madry", "resnet9", "resnet50")
    met = not sum(declined) and ((error <= 0.05) | covered & (width < 0.25)).all()
    goal = "within 5, or covered within 25" * has_goal
    report("9", label(case, p), goal, _words(error, width, covered, sum(declined)), met if has_goal else None)
    if (case.name, p) == ("madry", 2):
        seconds = timed(*ADVDIM, "predict", "-q", scratch("full.h5"), "--eps", 2, "--success", 0.5)[0]
        report("9", "one question, from an attack of 3,000 samples", "", f"{seconds:.2f} s")
