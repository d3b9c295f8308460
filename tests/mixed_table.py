"""A small table with integer and one-hot columns, and every row that it could hold."""

import itertools

import numpy as np
import pandas as pd

COLUMNS = ["visits", "biopsies", "grade", "site_a", "site_b", "site_c", "plan_x", "plan_y", "age"]
SCALE = np.array([3, 1, 2, 1, 1, 1, 2, 2, 1.0])
BOUNDS = """name,low,high,scale,kind,group
visits,0,11,3,integer,
biopsies,0,4,1,integer,
grade,1,8,2,integer,
site_*,,,,one-hot,site
plan_*,,,2,one-hot,plan
age,,,,fixed,
"""
ALL_ROWS = np.array([
    (*counts, *site, *plan, 0)
    for counts in itertools.product(range(12), range(5), range(1, 9)) for site in np.eye(3) for plan in np.eye(2)
])  # fmt: skip


def make_table(count, seed):
    random = np.random.default_rng(seed)
    x = ALL_ROWS[random.integers(len(ALL_ROWS), size=count)]
    x[:, -1] = random.uniform(20, 80, count).round(1)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    score = z @ random.normal(size=9) + z[:, 0] * z[:, 3] + np.sin(2 * z[:, 2]) + random.normal(0, 0.3, count)
    return pd.DataFrame(x, columns=COLUMNS).assign(outcome=np.where(score > 0, "ill", "well"))


def exhaustive(decide, rows, p, reachable):
    """Each row's smallest distance to another decision. `reachable` [N, n] marks the columns that may change."""
    found = []
    for row, allowed in zip(rows, reachable, strict=True):
        others = np.c_[ALL_ROWS[:, :-1], np.full(len(ALL_ROWS), row[-1])]
        others = others[(others == row)[:, ~allowed].all(axis=1)]
        moves = ((others - row) / SCALE)[decide(others) != decide(row[None])]
        sizes = (
            (moves[:, :3] != 0).sum(axis=1) + (moves[:, 3:] > 0).sum(axis=1)
            if p == 0
            else np.linalg.norm(moves, p, axis=1)
        )
        found.append(min(sizes, default=np.inf))
    return np.array(found)
