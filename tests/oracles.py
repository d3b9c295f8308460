"""The smallest perturbation of a linear classifier, from closed forms and scipy's solvers."""

import numpy as np
from scipy.optimize import brentq, linprog, minimize


def lemma_6_3(score, weights, p):
    q = np.inf if p == 1 else 1 if p == np.inf else p / (p - 1)
    return abs(score) / np.linalg.norm(weights, q)


def smallest_in_span(score, weights, basis, p, box=None):
    """min ‖Uc‖_p subject to score + w·Uc = 0, with c between the two arrays of `box`. Infinite if there is none."""
    (n, d), gain = basis.shape, -np.sign(score) * (weights @ basis)
    limits = [(None, None)] * d if box is None else list(zip(*box, strict=True))
    if box is not None and np.maximum(gain * box[0], gain * box[1]).sum() < abs(score):
        return np.inf
    if p in (1, np.inf):
        cover = np.eye(n) if p == 1 else np.ones((n, 1))
        extra = cover.shape[1]
        rows = np.block([[basis, -cover], [-basis, -cover], [-gain, np.zeros(extra)]])
        cost = np.r_[np.zeros(d), np.ones(extra)]
        return linprog(cost, rows, np.r_[np.zeros(2 * n), -abs(score)], bounds=limits + [(0, None)] * extra).fun
    if box is not None:
        return _smallest_in_box(abs(score), gain, np.where(gain > 0, box[1], -box[0]), p)
    crossing = {"type": "ineq", "fun": lambda c: gain @ c / abs(score) - 1, "jac": lambda c: gain / abs(score)}
    start = gain * abs(score) / (gain @ gain)
    unit = np.linalg.norm(basis @ start, p)
    found = minimize(
        lambda c: np.linalg.norm(basis @ c, p) / unit, start, method="SLSQP", constraints=crossing,
        options={"maxiter": 1000, "ftol": 1e-10},
    )  # fmt: skip
    assert crossing["fun"](found.x) > -1e-5
    return found.fun * unit


def _smallest_in_box(needed, gain, room, p):
    """For coordinates, the Karush–Kuhn–Tucker conditions leave one unknown."""

    def moves(log_stretch):
        return np.minimum(np.exp(log_stretch) * np.abs(gain) ** (1 / (p - 1)), room)

    return np.linalg.norm(moves(brentq(lambda t: np.abs(gain) @ moves(t) - needed, -40, 40)), p)
