"""compare, plot --name and report."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import advdim_cli as advdim
from helpers import load

HOSTILE = "=<b>$a_1$ & |x|"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Attacks on two linear models over overlapping samples, and a certificate of the second."""
    folder = tmp_path_factory.mktemp("reports")
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 3)), columns=["<i>a", "b", "c"])
    for name, weights, rows in (("plain", [1.0, 1, 1], range(120)), ("robust", [1.0, 0.2, 0], range(30, 150))):
        network = torch.nn.Linear(3, 1, bias=False)
        network.weight.data = torch.tensor([weights])
        given = {"data": x, "labels": x.sum(axis=1) > 0, "dims": [1, 3], "norm": "inf", "index": rows}
        replace(advdim.attack(network, **given, save_examples=True), model_name=name).save(folder / f"{name}.h5")
    advdim.certify(network, **given).save(folder / "proof.h5")
    return " ".join(f"{folder}/{name}.h5" for name in ("plain", "robust", "proof"))


def test_compare_equals_scipys_intervals_and_paired_test(cli, results):
    rows = json.loads(cli(f"compare {results} --eps 0.1,0.5 --dims full --format json").out)
    assert [(row["name"], row["dim"], row["eps"]) for row in rows] == [
        (n, 3, e) for n in ("plain", "robust") for e in (0.1, 0.5)
    ]
    plain, robust = (load(each).distance[:, 1] > 0.1 for each in results.split()[:2])
    interval = stats.binomtest(robust.sum(), 120).proportion_ci(method="wilson")
    assert [rows[2][key] for key in ("robust_accuracy", "low", "high")] == pytest.approx([robust.mean(), *interval])
    differing = plain[30:] != robust[:90]
    assert rows[2]["p_value"] == pytest.approx(stats.binomtest(plain[30:][differing].sum(), differing.sum()).pvalue)
    assert (
        rows[0]["p_value"] is rows[0]["proved"] is None and robust.mean() - 0.02 <= rows[2]["proved"] <= robust.mean()
    )


def test_names_stay_text_in_every_form(cli, results):
    line = f"{results} --name '{HOSTILE}' --name second --eps 0.3"
    assert list(csv.reader(cli(f"compare {line} --format csv").out.splitlines()))[1][0] == f"'{HOSTILE}"
    assert r"| =\<b\>\$a\_1\$ \& \|x\| |" in cli(f"compare {line} --format markdown").out
    latex = cli(f"compare {line} --format latex").out
    assert latex.isascii() and r"\textless{}b\textgreater{}\$a\_1\$ \& " in latex
    cli(f"plot {line.removesuffix('--eps 0.3')} -o models.svg")
    assert "$a_1$ &amp; |x|" in Path("models.svg").read_text(encoding="utf-8")
    page = cli(f"report {line}").out
    assert "=&lt;b&gt;$a_1$ &amp; |x|" in page and "<i>" not in page and not re.search("https?://|<script", page)
    cli.refuses(f"compare {results} --name one", "3 times")


def test_a_report_opens_with_the_answer_and_lists_doubts_and_commands(cli, mlp):
    line = f"attack -m {mlp} -d mnist-mini --split train --samples 20 --dims 25% --norm inf --eps 0.3 --save-examples"
    attack = cli.make(f"{line} -q", "attack.h5")
    cli(f"report attack.h5 {mlp} -o report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert f"196 of the 784 input values, drawn at random, by 0.3 each makes {attack.fooled.mean():.0%}" in page
    assert attack.findings["training-data"] in page and page.count("<img") == 3
    assert f"advdim {line.replace(str(mlp), 'model.h5')} -o attack.h5" in page and str(mlp.parent) not in page
    assert "up to date" in cli(f"report attack.h5 {mlp} -o report.html").err


def test_what_cannot_be_compared_is_refused(cli, mlp):
    line = f"attack -m {mlp} -d mnist-mini --samples 3 --dims full"
    for name, options in (
        ("a", "--norm 2 --eps 1"),
        ("b", "--norm 1"),
        ("c", "--norm 2 --target 3"),
        ("d", "--norm 2 --eps 2"),
    ):
        cli(f"{line} {options} -o {name}.h5")
    for other, words in (("b", "each norm apart"), ("c", "targeted"), ("d", "no budget in common")):
        cli.refuses(f"compare a.h5 {other}.h5", words)
