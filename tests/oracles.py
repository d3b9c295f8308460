"""The smallest perturbation of a classifier, from closed forms and scipy's solvers."""

import numpy as np
from scipy.optimize import brentq, linprog, milp, minimize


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


def exact_distance(layers, x, label, free, p, limit):
    """The smallest ℓ∞ or ℓ1 distance of a ReLU network in the box [0, 1], as a mixed-integer programme (Tjeng et al.).

    `layers` are (weights, bias) pairs, `free` the coordinates that may move, and `limit` a distance known to be enough.
    """
    count = len(x) + len(x) + 1 + 2 * sum(len(bias) for _, bias in layers[:-1])
    unit, movable = np.eye(count), np.isin(np.arange(len(x)), free)
    low, high = (x - limit * movable).clip(0, 1), (x + limit * movable).clip(0, 1)
    values, sizes, largest = unit[: len(x)], unit[len(x) : 2 * len(x)], unit[2 * len(x)]
    rows = [(sizes - values, -x, np.inf), (sizes + values, x, np.inf), (largest - sizes, 0, np.inf)]
    lowest, highest, whole = np.zeros(count), np.full(count, np.inf), np.zeros(count)
    lowest[: len(x)], highest[: len(x)], at = low, high, 2 * len(x) + 1
    for weights, bias in layers[:-1]:
        centre, spread = weights @ (low + high) / 2 + bias, np.abs(weights) @ (high - low) / 2
        low, high, inputs = centre - spread, centre + spread, weights @ values
        values, active = unit[at : at + len(bias)], unit[at + len(bias) : at + 2 * len(bias)]
        whole[at + len(bias) : at + 2 * len(bias)] = highest[at + len(bias) : at + 2 * len(bias)] = 1
        below, above, at = low.clip(max=0), high.clip(0), at + 2 * len(bias)
        rows += [
            (values - inputs, bias, np.inf),
            (values - inputs - below[:, None] * active, -np.inf, bias - below),
            (values - above[:, None] * active, -np.inf, 0),
        ]
        low, high = low.clip(0), above
    (weights, bias), cost = layers[-1], largest if p == np.inf else sizes.sum(axis=0)
    found = []
    for other in set(range(len(bias))) - {label}:
        ahead = ((weights[other] - weights[label]) @ values, bias[label] - bias[other], np.inf)
        result = milp(cost, integrality=whole, bounds=(lowest, highest), constraints=[*rows, ahead, (cost, 0, limit)])
        found.append(result.fun if result.success else np.inf)
    return min(found)
