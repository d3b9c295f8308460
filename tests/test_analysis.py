import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from advdim_cli.analysis.curves import make_curves
from advdim_cli.analysis.exponent import LEVELS, exact_quantiles
from advdim_cli.analysis.law import half_normal_factor, theory_exponent
from advdim_cli.store.records import Distances, FixedBudgets
from helpers import load

DIMS = np.array([10, 30, 100, 300, 1000])


def attack_of(distance, norm=2.0, box_width=math.inf, budgets=None):
    zeros = np.zeros(len(distance), int)
    tables = {"distance": distance} if budgets is None else {"eps": budgets, "fooled": distance[..., None] <= budgets}
    return (Distances if budgets is None else FixedBudgets)(
        dim=DIMS, family="basis", ambient_dim=1000, norm=norm, method="min-norm", bounds=(0, 1), box_width=box_width,
        clean_error=(distance[:, 0] == 0).mean(), sample=np.arange(len(distance)), label=zeros, prediction=zeros,
        status=(distance == 0).astype(np.uint8), **tables,
    )  # fmt: skip


def lawful(exponent, samples=400, seed=0):
    random = np.random.default_rng(seed)
    own = random.normal(-3, 0.5, (samples, 1)) + random.normal(0, 0.2, (samples, len(DIMS)))
    return np.exp(own) * (DIMS / 1000) ** -exponent * (np.arange(samples) >= 20)[:, None]


def test_success_and_its_interval():
    distance = lawful(0.5)
    curves = make_curves(attack_of(distance), budgets=np.array([0, 0.05, 0.2]))
    np.testing.assert_allclose(curves.success, (distance[..., None] <= curves.eps).mean(axis=0))
    interval = stats.binomtest(round(curves.success[3, 1] * 400), 400).proportion_ci(method="wilson")
    assert (curves.low[3, 1], curves.high[3, 1]) == pytest.approx(tuple(interval))


def test_the_default_grid_covers_the_distances():
    success = make_curves(attack_of(lawful(1))).success
    assert (success[:, 0] == 0.05).all() and (success[:, -1] == 1).all()


def test_the_interval_covers_the_true_exponent_about_as_often_as_it_says():
    fits = [make_curves(attack_of(lawful(0.7, 150, seed))) for seed in range(40)]
    assert np.mean([fit.exponent_low < 0.7 < fit.exponent_high for fit in fits]) >= 0.85
    width, scatter = (
        np.mean([fit.exponent_high - fit.exponent_low for fit in fits]),
        np.std([fit.exponent for fit in fits]),
    )
    assert 0.7 < width / (2 * 1.96 * scatter) < 1.5


def test_saturated_and_infinite_distances_do_not_bias_the_exponent():
    distance = lawful(1, 3000)
    distance = np.where(
        distance > 0.9, np.inf, np.where(distance > 0.5, 0.5 + np.abs(distance - 0.5) ** 0.3 / 2, distance)
    )
    assert make_curves(attack_of(distance, math.inf, box_width=1)).exponent == pytest.approx(1, abs=0.02)


def test_an_exponent_from_fixed_budgets_needs_a_grid():
    assert make_curves(attack_of(lawful(0.5), budgets=np.geomspace(0.01, 2, 20))).exponent == pytest.approx(
        0.5, abs=0.03
    )
    assert math.isnan(make_curves(attack_of(lawful(0.5), budgets=np.array([0.1]))).exponent)


def test_windowed_quantiles_equal_those_of_the_resample():
    distance, chosen = lawful(1, 5000), np.random.default_rng(1).integers(0, 5000, 5000)
    found = exact_quantiles(distance)(np.bincount(chosen, minlength=5000)[None].astype(np.float32))[0]
    np.testing.assert_array_equal(found, np.quantile(distance[chosen], LEVELS, axis=0, method="inverted_cdf").T)


def test_rescaling_brings_together_only_curves_that_obey_the_law():
    obeying, defying = (make_curves(attack_of(lawful(exponent, 3000))) for exponent in (0.5, 0))
    assert obeying.spread_rescaled < 0.04 < 0.4 < obeying.spread_raw
    assert defying.spread_raw < 0.04 < 0.4 < defying.spread_rescaled


def test_where_the_theory_applies():
    assert [theory_exponent(p, "basis") for p in (1, 2, 4, math.inf)] == [0, 0.5, 0.75, 1]
    assert theory_exponent(2, "grassmannian") == 0.5
    assert all(math.isnan(theory_exponent(*case)) for case in ((math.inf, "fast-dense"), (2, "dct"), (2, "patch")))
    expected = stats.halfnorm.ppf(1 - 1 / np.array([1, 50])) / stats.halfnorm.ppf(1 - 1 / 784)
    np.testing.assert_allclose(half_normal_factor(np.array([1, 50]), 784), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--norm 2 --eps 3", 1.5),
        ("--norm 1 --eps 3 --dims 9 --steps 9", math.sqrt(2 * math.pi)),
        ("--norm inf --eps 8/255 --shape 3x224x224", 2 * 8 / 255 / 4 / 4.355),
        ("--norm inf --eps 1 --dims 1", 0.5),
        ("--norm inf --eps 1 --dims 2", 0.5),
    ],
)
def test_one_stepsize_is_a_bare_number(cli, options, expected):
    assert float(cli(f"stepsize {options}").out) == pytest.approx(expected, rel=2e-4)


def test_a_grid_of_stepsizes_is_a_table(cli):
    rows = [line.split() for line in cli("stepsize --norm 2 --eps 1,2 --dims 5").out.splitlines()]
    assert rows == [["dim", "eps", "stepsize"], ["5", "1", "0.5"], ["5", "2", "1"]]


@pytest.fixture
def attack(mlp):
    return f"attack -m {mlp} -d mnist-mini --samples 30 --dims 1,200,784 --norm 1"


def test_json_and_csv_hold_the_files_values(cli, attack):
    stored = cli.make(attack)
    document = json.loads(cli("inspect out.h5 --format json").out, parse_constant=pytest.fail)
    assert document["distance"][0][0] == "inf"
    np.testing.assert_array_equal(np.array(document["distance"], float), stored.distance)
    rows = list(csv.DictReader(io.StringIO(cli("inspect out.h5 --format csv").out)))
    assert [np.float32(row["distance"]) for row in rows] == list(stored.distance.reshape(-1))
    assert [int(row["sample"]) for row in rows[::3]] == list(stored.sample)
    cli(f"{attack} --dims full --eps 2 -o one.h5")
    cli.refuses("aggregate one.h5 --eps 3 -o curves.h5", "no budget 3")
    cli("aggregate one.h5 -o curves.h5")
    assert json.loads(cli("inspect curves.h5 --format json").out)["exponent"] is None


def test_shards_merge_into_the_plain_run(cli, attack):
    cli(f"{attack} -o plain.h5")
    for part in range(3):
        cli(f"{attack} --shard {part}/3 -o {part}.h5")
    plain, merged = (cli.make(f"aggregate {files} --eps log:1:100:9") for files in ("plain.h5", "2.h5 0.h5 1.h5"))
    np.testing.assert_array_equal(merged.success, plain.success)
    cli(f"{attack} --shard 2/3 --seed 1 -o foreign.h5")
    cli.refuses("aggregate 0.h5 1.h5 1.h5 2.h5 -o x.h5", "repeat")
    cli.refuses("aggregate 0.h5 2.h5 -o x.h5", "shard 1/3 is missing")
    cli.refuses("aggregate 0.h5 1.h5 foreign.h5 -o x.h5", "different experiments")
    assert "missing-shards" in cli.make("aggregate 0.h5 2.h5 --allow-missing").findings
    assert load("out.h5").samples == 20


@pytest.mark.parametrize("options", ["", "--eps 0,5,20", "--dims 1 --eps 0.001"])
@pytest.mark.parametrize("kind", ["curves", "heatmap", "examples"])
def test_every_kind_of_figure_draws(cli, attack, kind, options):
    cli(f"{attack} {options} --save-examples -o attack.h5")
    cli(f"plot attack.h5 --kind {kind} -o figure.png --dpi 50")
    assert np.asarray(Image.open("figure.png").convert("L")).std() > 10


def test_figures_keep_text_as_text_and_are_cached(cli, mlp):
    line = f"plot {mlp} --title 'costs $5 or $x^ [bold]' -o history"
    for form, start in (("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")):
        assert "up to date" not in cli(f"{line}.{form}").err
        assert Path(f"history.{form}").read_bytes().startswith(start)
        assert "up to date" in cli(f"{line}.{form}").err
    assert "costs $5 or $x^ [bold]" in Path("history.svg").read_text()
    cli.refuses(f"plot {mlp} --kind heatmap -o x.png", "needs curves")
    cli.refuses(f"{line}.jpg", ".png, .pdf or .svg")
