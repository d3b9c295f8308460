import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advdim_cli.commands import parsing
from advdim_cli.data.arrays import from_arrays
from advdim_cli.data.box import make_box
from advdim_cli.data.layouts import Layout
from advdim_cli.errors import InputError
from advdim_cli.jobs.selection import checked_shard
from advdim_cli.numerics import grids

PIECES = [
    "log",
    ":",
    ",",
    "%",
    "/",
    "x",
    "full",
    "inf",
    "nan",
    "-",
    ".",
    "e",
    "0",
    "1",
    "8",
    "784",
    "9" * 20,
    " ",
    "٣",
    "²",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=8)


@pytest.mark.parametrize(
    ("text", "dims"),
    [
        ("64,16,64", [16, 64]),
        ("1%,10%,0.01%", [1, 8, 78]),
        ("full", [784]),
        ("log:3", [1, 28, 784]),
        ("log:2:8:3", [2, 4, 8]),
        ("log:1:3:50", [1, 2, 3]),
        ("log:50%:full:2", [392, 784]),
    ],
)
def test_dims(text, dims):
    assert list(grids.dimension_grid(parsing.words(text, "dims"), 784)) == dims


def test_eps():
    assert list(parsing.budgets("0.3, 8/255,0.3", "eps")) == [8 / 255, 0.3]
    np.testing.assert_allclose(parsing.budgets("log:1/100:1:3", "eps"), [0.01, 0.1, 1])


def ascends_within(values, low, high):
    return len(values) and (np.diff(values) > 0).all() and low <= values[0] and values[-1] <= high


GRAMMARS = {
    "dims": lambda text: ascends_within(grids.dimension_grid(parsing.words(text, "dims"), 784), 1, 784),
    "eps": lambda text: ascends_within(parsing.budgets(text, "eps"), 0, grids.MAX_BUDGET),
    "shape": lambda text: 1 <= math.prod(grids.checked_shape(parsing.shape(text, "shape"))) <= grids.MAX_AMBIENT_DIM,
    "norm": lambda text: not 0 != parsing.norm(text, "norm") < 1,
    "index": lambda text: ascends_within(grids.indices_within(parsing.span(text, "index"), 800, "index"), 0, 799),
    "shard": lambda text: ascends_within(checked_shard({"shard": parsing.shard(text, "shard")}, 2**31), 0, math.inf),
    "bounds": lambda text: (
        make_box(parsing.bounds(text, "bounds"), from_arrays("", np.zeros((1, 2)), None), Layout("keep", (2,))).width
        > 0
    ),
}


@pytest.mark.parametrize("option", GRAMMARS)
@settings(max_examples=400)
@given(text=TEXTS)
def test_any_text_gives_a_sound_value_or_names_the_option(option, text):
    try:
        assert GRAMMARS[option](text)
    except InputError as error:
        assert option in str(error) or text in str(error)
