"""Calibrates the interval of predict, and measures it on each network with constants from all the others."""

import math
import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import linprog

import advdim_cli as advdim
import networks
from advdim_cli.analysis import law, moves
from advdim_cli.analysis.curves import make_curves
from advdim_cli.analysis.prediction import predict
from measure import report, scratch

SAMPLES = {
    "plain-mlp": 1000, "lpd-mlp-0.1": 1000, "lpd-mlp-0.3": 1000, "wong": 500, "small-adv": 500, "madry": 300,
    "sigmoid": 300, "robust-resnet": 150, "tabular": 143, "signal": 300, "heavy-tailed": 1000,
}  # fmt: skip
NORMS = (math.inf, 2, 1)
_LEVELS = np.linspace(0.1, 0.9, 9)
_QUESTIONS = {(3,): (0, 1, 2), (2, 3): (0, 1), (1, 3): (0, 2), (0, 3): (1, 2)}
"""Of the dimensions n/8, n/4, n/2 and n: those that predict is given, and those that it is asked about."""
_COVERAGE = 0.94


def _heavy_tailed():
    """A linear model in which a few features matter most, as in many tables."""
    random = np.random.default_rng(1)
    weights = torch.tensor(random.standard_cauchy(64)).float()
    return {
        "model": lambda x: x @ weights,
        "data": random.normal(size=(1000, 64)),
        "labels": "predicted",
        "bounds": None,
    }


def sweep(name, p):
    """ADVDIM_SWEEPS names a folder in which they are kept from run to run."""
    file = Path(os.environ.get("ADVDIM_SWEEPS") or scratch(""), f"{name}-{p}.h5")
    if not file.exists():
        dims = ["12.5%", "25%", "50%", "full"]
        given = _heavy_tailed() if name == "heavy-tailed" else networks.keywords(name)
        advdim.attack(**given, samples=SAMPLES[name], dims=dims, norm=p, quiet=True).save(file)
    return advdim.load(file)


def cases(name, p):
    """The curves that are given, the dimension asked about, and its true distances."""
    attack = sweep(name, p)
    for given, asked in _QUESTIONS.items():
        tables = {key: getattr(attack, key)[:, given] for key in ("distance", "status", "audit")}
        curves = make_curves(replace(attack, dim=attack.dim[list(given)], **tables))
        yield from ((curves, int(attack.dim[each]), attack.distance[:, each]) for each in asked)


def answers(case):
    """Covered, width and error, at the budgets where 10% to 90% are fooled; NaN where predict declines."""
    curves, dim, distance = case
    budgets = np.quantile(distance[distance > 0], _LEVELS, method="lower")
    for budget in budgets[np.isfinite(budgets)].tolist():
        try:
            answer, true = predict(curves, dim, budget, None), (distance <= budget).mean()
            yield answer.low <= true <= answer.high, answer.high - answer.low, abs(answer.success - true)
        except advdim.RunError:
            yield (math.nan,) * 3


def summary(rows):
    covered, width, error = np.array(rows, float).T
    return (
        f"covers {np.nanmean(covered):.1%}, median width {100 * np.nanmedian(width):.1f} and error "
        f"{100 * np.nanmedian(error):.1f} points, declines {np.isnan(width).sum()} of {len(width)}"
    )


def _errors(case):
    """For each level, the causes of doubt and the error in the logarithm of the budget."""
    curves, dim, distance = case
    for row, move in moves.moves_to(curves, dim)[:1]:
        for level in _LEVELS:
            error = abs(
                np.log(law.budgets_for(curves, level)[row] / np.quantile(distance[distance > 0], level, method="lower"))
                - move.shift
            )
            if np.isfinite(error):
                yield [*(move.causes.get(cause, 0) for cause in moves.DOUBTS), max(0, error - move.luck)]


def _fitted(errors, level):
    """Quantile regression with weights of at least 0, as a linear programme."""
    from scipy import sparse

    causes, count = errors[:, :-1], len(errors)
    matrix = sparse.hstack([causes, sparse.eye(count), -sparse.eye(count)])
    costs = np.r_[np.zeros(causes.shape[1]), np.full(count, level), np.full(count, 1 - level)]
    return dict(zip(moves.DOUBTS, linprog(costs, A_eq=matrix, b_eq=errors[:, -1]).x.round(3).tolist(), strict=False))


def calibrated(every, errors, names):
    """The lowest quantile at which the intervals, with their sampling error, cover enough on these networks."""
    table = np.concatenate([errors[name] for name in names])
    for level in (0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95):
        with patch.dict(moves.DOUBTS, doubts := _fitted(table, level)):
            if (
                np.nanmean(
                    [row[0] for name in names for p in NORMS for case in every[name, p] for row in answers(case)]
                )
                >= _COVERAGE
            ):
                break
    return doubts


def prediction():
    every = {(name, p): list(cases(name, p)) for name in SAMPLES for p in NORMS}
    errors = {
        name: np.array([row for p in NORMS for case in every[name, p] for row in _errors(case)]) for name in SAMPLES
    }
    rows = {p: [] for p in NORMS}
    for name in SAMPLES:
        with patch.dict(moves.DOUBTS, calibrated(every, errors, SAMPLES.keys() - {name})):
            own = {p: [row for case in every[name, p] for row in answers(case)] for p in NORMS}
        report("predict", f"{name}, left out", "", summary([row for each in own.values() for row in each]))
        for p in NORMS:
            rows[p] += own[p]
    for p in NORMS:
        report(
            "predict",
            f"ℓ{p:g}, each network left out",
            "covers 90% to 99%",
            summary(rows[p]),
            0.9 <= np.nanmean(np.array(rows[p], float)[:, 0]) <= 0.99,
        )
    print(f"From all networks, for advdim_cli/analysis/moves.py: DOUBTS = {calibrated(every, errors, SAMPLES)}")
