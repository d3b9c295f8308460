"""What `find-subspaces` chose, in words."""

import math

import numpy as np

from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import Choice

_MOST_NAMES = 12


def unit_names(choice: Choice, coordinates: np.ndarray) -> list[str]:
    shape, unit = choice.recipe["shape"], choice.recipe["unit"]
    height, width = (1, *shape)[-2:]
    if choice.feature_name is not None:
        return choice.feature_name[coordinates].tolist()
    if unit == "channels":
        return list(dict.fromkeys(f"channel {each}" for each in coordinates // (choice.ambient_dim // shape[0])))
    rows, columns = coordinates // width % height, coordinates % width
    if unit == "patch":
        return [f"rows {rows.min()}:{rows.max() + 1}, columns {columns.min()}:{columns.max() + 1}"]
    if unit == "pixels":
        return list(dict.fromkeys(f"({row}, {column})" for row, column in zip(rows, columns, strict=True)))
    return list(map(str, coordinates))


def locked_names(choice: Choice) -> list[str]:
    """The first stands for locking nothing."""
    assert choice.locked is not None
    step = choice.ambient_dim // choice.recipe["shape"][0] if choice.recipe["unit"] == "channels" else 1
    return ["nothing", *unit_names(choice, choice.locked[1:] * step)]


def listed(names: list[str]) -> str:
    return "; ".join(names[:_MOST_NAMES]) + (f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else "")


def score_name(choice: Choice) -> str:
    return "median_distance" if math.isnan(choice.budget) else "success"


def scored_text(choice: Choice) -> str:
    goal = "median distance" if math.isnan(choice.budget) else f"success at ε = {choice.budget:g}"
    whose = (
        "samples that had no part in the choice"
        if choice.held_out
        else "samples that chose for themselves"
        if choice.chosen_for is not None
        else "samples that made the choice, which flatters it"
    )
    return f"{measure(choice.norm).name} {goal}, on {len(choice.scored_on)} {whose}"


def choice_table(choice: Choice) -> dict[str, np.ndarray]:
    score = score_name(choice)
    if choice.locked_worst is not None and choice.locked_score is not None and choice.locked_own_score is not None:
        return {
            "locks": np.arange(len(choice.locked_worst)), "locked": np.array(locked_names(choice)),
            score: choice.locked_score, f"{score}_where_chosen": choice.locked_own_score,
            "worst_left": np.array([listed(unit_names(choice, each)) for each in choice.locked_worst]),
        }  # fmt: skip
    columns = {"dim": choice.dim, score: choice.score, f"random_{score}": choice.random_score}
    if choice.chosen is not None and choice.chosen_for is None:
        columns["chosen"] = np.array([listed(unit_names(choice, each[each >= 0])) for each in choice.chosen[0]])
    return columns


def choice_rows(choice: Choice) -> dict[str, np.ndarray]:
    """With a row for each sample and dimension, if each sample has its own."""
    if choice.chosen is None or choice.chosen_for is None:
        return choice_table(choice)
    return {
        "sample": choice.chosen_for.repeat(len(choice.dim)), "dim": np.tile(choice.dim, len(choice.chosen)),
        "chosen": np.array([listed(unit_names(choice, each[each >= 0])) for sets in choice.chosen for each in sets]),
    }  # fmt: skip
