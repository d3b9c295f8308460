"""Results in plain words, for a reader who knows no norms."""

import math
from itertools import product

import numpy as np

from advdim_cli.analysis.choices import listed, scored_text, unit_names
from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import NO_ATTACK, Choice, Curves
from advdim_cli.subspaces.family import family_type

_MOST_ANSWERS = 3


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.1 <= share <= 0.9 or share in (0, 1) else f"{share:.1%}"


def _reach(curves: Curves, dim: int, table: bool) -> str:
    what = "columns" if table else "input values"
    if dim == curves.ambient_dim:
        return f"all {dim:,} {what}"
    if curves.reachable is not None and len(curves.reachable) == dim:
        return (
            f"the column {curves.reachable[0]}"
            if dim == 1
            else f"these {dim} columns ({listed(curves.reachable.tolist())})"
        )
    how = {
        "basis": "drawn at random",
        "chosen": "the worst that were found",
        "patch": "in one square",
        "mask": "within a mask",
    }
    if family_type(curves.family).dense:
        return f"the inputs along {dim:,} of {curves.ambient_dim:,} directions ({curves.family})"
    return f"{dim:,} of the {curves.ambient_dim:,} {what}, {how.get(curves.family, f'in random {curves.family}')},"


def _power(curves: Curves, reach: str, budget: float) -> str:
    share = curves.limits.get("relative_scale")
    amount = f"{100 * share * budget:.3g}%" if share else f"{budget:.3g}"
    if measure(curves.norm).counts:
        return f"change any {int(budget)} of {reach} as far as the bounds allow"
    if math.isinf(curves.norm):
        return f"shift {reach} by {amount}" + " each" * (not reach.startswith("the column"))
    return f"shift {reach} by {amount} in all ({measure(curves.norm).name})"


def answers(curves: Curves, table: bool) -> list[str]:
    """A sentence for each of a few dimensions and budgets."""
    rows = np.unique(
        np.linspace(0, len(curves.dim) - 1, 1 + (len(curves.eps) < _MOST_ANSWERS) + (len(curves.eps) == 1))
        .round()
        .astype(int)
    )
    sentences = []
    for row, level in product(rows if len(rows) > 1 else [-1], range(len(curves.eps))):
        power, cell = (
            _power(curves, _reach(curves, int(curves.dim[row]), table), float(curves.eps[level])),
            (row, level),
        )
        share, interval = (
            percent(curves.success[cell]),
            f"95% interval {percent(curves.low[cell])} to {percent(curves.high[cell])}",
        )
        if math.isfinite(curves.at_target):
            effect = f"sends {share} of the inputs to the class of their choice ({interval})"
        elif curves.predicted_labels:
            effect = f"flips {share} of decisions ({interval})"
        else:
            effect = (
                f"makes {share} of decisions wrong ({interval}), against {percent(curves.clean_error)} with no attack"
            )
        most = "" if curves.certified_max is None else f"{math.ceil(1000 * curves.certified_max[cell] - 1e-6) / 10:g}%"
        if curves.method == NO_ATTACK:
            whose = "the smoothed classifier's" if curves.smoothed else "the"
            sentences.append(
                f"No attacker who can {power} can make more than {most} of {whose} decisions on these "
                f"{curves.samples:,} samples wrong."
            )
        else:
            bound = f"On these {curves.samples:,} samples, no attacker can reach more than {most}." if most else ""
            sentences.append(f"An attacker who can {power} {effect}. {bound}".strip())
    return sentences


def choice_answer(choice: Choice) -> str:
    worst = (
        listed(unit_names(choice, choice.chosen[0, -1]))
        if choice.chosen is not None and choice.chosen_for is None
        else ""
    )
    scores = [
        f"{each[-1]:.3g}" if math.isnan(choice.budget) else percent(each[-1])
        for each in (choice.score, choice.random_score)
    ]
    subject = f"The worst {choice.dim[-1]:,} dimensions that were found" + f" ({worst})" * bool(worst)
    return f"{subject} give {scores[0]}, against {scores[1]} for random ones: {scored_text(choice)}."
