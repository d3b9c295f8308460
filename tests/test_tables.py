"""Tables as data, bounds, classes and targets, and attackers who must leave valid rows."""

import csv
import itertools
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier

import advdim_cli as advdim
from advdim_cli.data.catalogue import open_dataset
from advdim_cli.data.dataset import Request
from advdim_cli.models.loading import load_model
from mixed_table import BOUNDS, COLUMNS, exhaustive, make_table

CLEAN = "age,income,member,label\n34,1200.5,1,benign\n51,15300.25,0,café\n47,0.125,1,benign\n"
VALUES = [[34, 1200.5, 1], [51, 15300.25, 0], [47, 0.125, 1]]


def opened(path, **options):
    dataset = open_dataset(path, None, options, Request())
    labels = [dataset.class_names[each] for each in dataset.labels]
    return dataset.feature_names, dataset.fetch(np.arange(len(dataset))).tolist(), labels


SAVED = {
    "plain": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "a title": "Report\n\n" + CLEAN,
    "a padded title": "Report;;;\n;;;\n" + CLEAN.replace(",", ";") + ";;;\n",
    "blank rows": CLEAN.replace("benign\n51", "benign\n\n  \n,,,\n51"),
    "spaces": CLEAN.replace(",", " , "),
    "an index": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    "booleans": CLEAN.replace(",1,", ",True,").replace(",0,", ",FALSE,"),
    "a separate accent": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", [*SAVED, "xlsx", "parquet", "pandas"])
def test_a_table_as_it_is_really_saved(cli, form):
    Path("t.csv").write_text(SAVED.get(form, CLEAN), encoding="utf-8", newline="")
    data = pd.read_csv("t.csv") if form == "pandas" else f"t.{form if form not in SAVED else 'csv'}"
    if form == "xlsx":
        pd.read_csv("t.csv").to_excel(data, startrow=2, startcol=1, index=False)
    if form == "parquet":
        pl.read_csv("t.csv").write_parquet(data)
    assert opened(data) == (("age", "income", "member"), VALUES, ["benign", "café", "benign"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("15300.25", ""), "row 3, column 'income' is empty"),
        ("Title\n\n" + CLEAN.replace("47", "n/a"), "row 6, column 'age': 'n/a' is no number"),
        (CLEAN.replace("15300.25", '"15,300.25"'), "'15,300.25' is no number"),
        (CLEAN.replace("café", ""), "row 3, column 'label' is empty"),
        (CLEAN + "1,2,3,benign\n" * 300 + "1,2,3,benign,4,5\n", "row 305: there are more cells"),
        ("a;label\n1.200;0\n15.300;1\n", "could be decimal or for thousands"),
        ("a;b;label\n1.200;0,5;0\n", "'1.200' is no number"),
        (CLEAN.replace("café", "Benign"), "both 'Benign' and 'benign'"),
        (CLEAN.replace("member", "class"), "--label-column"),
        (CLEAN.replace("label", "outcome"), "'benign' is no number"),
        (CLEAN.replace("member", "AGE"), "several columns named"),
        ("1,2,0\n3,4,1\n", "row of column names"),
    ],
)
def test_a_faulty_table_is_named_by_row_and_column(cli, text, words):
    Path("t.csv").write_text(text, encoding="utf-8")
    cli.refuses("train -d t.csv --arch linear -o model.h5", words)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("mixed"), make_table(424, seed=2)
    (folder / "bounds.csv").write_text(BOUNDS)
    table[400:].to_csv(folder / "test.csv", index=False)
    model = advdim.train(table[:400], arch="mlp", label_column="outcome", epochs=30)
    forest = RandomForestClassifier(10, random_state=0).fit(table[:400][COLUMNS], table[:400].outcome)
    model.save(folder / "mlp")
    joblib.dump(forest, folder / "forest")
    network = load_model(model, {}, None).network
    deciders = {
        "mlp": lambda rows: network(torch.tensor(rows).float()).argmax(dim=1).numpy(),
        "forest": lambda rows: forest.predict(pd.DataFrame(rows, columns=COLUMNS)),
    }
    options = f"-d {folder}/test.csv --labels predicted --bounds {folder}/bounds.csv --trust-pickle"
    return SimpleNamespace(folder=folder, deciders=deciders, rows=table[400:][COLUMNS].to_numpy(), options=options)


@pytest.mark.parametrize("model", ["mlp", "forest"])
@pytest.mark.parametrize("p", [np.inf, 2, 1, 0])
def test_distances_equal_those_of_exhaustive_search(cli, mixed, model, p):
    subject = f"-m {mixed.folder}/{model} {mixed.options}"
    order = cli.make(f"sample-subspaces --like {mixed.folder}/mlp --dims 6,9 --materialize 24", "s.h5").order
    attack = cli.make(f"attack {subject} -s s.h5 --norm {p} --save-examples")
    exact = np.stack(
        [exhaustive(mixed.deciders[model], mixed.rows, p, order.argsort() < dim) for dim in (6, 9)], axis=1
    )
    assert np.isfinite(exact).mean() > 0.7
    np.testing.assert_allclose(attack.distance, exact, rtol=1e-5)
    rows = attack.examples.reshape(-1, 9)
    assert (
        (rows[:, :8] % 1 == 0).all() and (rows[:, 3:6].sum(axis=1) == 1).all() and (rows[:, 6:8].sum(axis=1) == 1).all()
    )
    assert (attack.examples[..., 8] == attack.clean[:, None, 8]).all()
    cli(f"verify out.h5 {subject}")
    if model == "mlp":
        assert (cli.make(f"certify {subject} -s s.h5 --norm {p}", "proof.h5").radius <= exact).all()


@pytest.mark.parametrize("method", ["pgd", "fgsm", "square --queries 200"])
def test_a_budget_that_ends_on_a_step_reaches_it(cli, mixed, method):
    subject = f"-m {mixed.folder}/mlp {mixed.options}"
    attack = cli.make(f"attack {subject} --dims full --norm inf --eps 1/3,1/2,1 --method {method} --save-examples")
    exact = exhaustive(mixed.deciders["mlp"], mixed.rows, np.inf, np.ones((24, 9), bool))[:, None] <= attack.eps + 1e-9
    assert (attack.fooled[:, 0] <= exact).all() and attack.fooled.sum() >= exact.sum() * (
        1 if method == "pgd" else 0.6
    ) > 0
    cli(f"verify out.h5 {subject}")


def test_verify_catches_an_impossible_row(cli, mixed):
    subject = f"-m {mixed.folder}/mlp {mixed.options}"
    cli(f"attack {subject} --dims full --norm inf --eps 9 --save-examples -o out.h5")
    for column, value in ((1, 1.01), (slice(3, 6), 1), (8, 50)):
        attack = advdim.load("out.h5")
        attack.examples[0, ..., column] = value
        attack.save("edited.h5")
        assert "values                1 FAILED" in cli(f"verify edited.h5 {subject}", status=1).out


def test_relative_budgets_have_the_closed_form(cli):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(9, 6)).astype(np.float32), torch.tensor(random.normal(size=(1, 6))).float()
    x[:, 2] = 0
    network = torch.nn.Linear(6, 1, bias=False)
    network.weight.data = w
    bounds = {"relative": [1, 1, 1, 1, 0, 0], "scale": 0.5, "kind": ["real"] * 5 + ["fixed"]}
    reach = np.abs(w.numpy()) * 0.5 * np.c_[np.abs(x[:, :4]), np.ones(9), np.zeros(9)]
    for p, q in ((np.inf, 1), (2, 2), (1, np.inf)):
        given, exact = (
            {"dims": 6, "norm": p, "bounds": bounds},
            np.abs(x @ w.numpy()[0]) / np.linalg.norm(reach, q, axis=1),
        )
        attack = advdim.attack(network, x, "predicted", save_examples=True, **given)
        np.testing.assert_allclose(attack.distance[:, 0], exact, rtol=0.01)
        np.testing.assert_allclose(advdim.certify(network, x, "predicted", **given).radius[:, 0], exact, rtol=0.001)
        assert advdim.verify(attack, network, x, bounds=bounds)
    with pytest.raises(ValueError, match="relative"):
        advdim.certify(network, x, "predicted", dims=6, norm=2, bounds=bounds, method="smoothing", sigma=1)


def test_columns_bounds_and_means_are_matched_by_name(cli, mixed):
    line = f"attack -m {mixed.folder}/mlp --dims full --norm 1 --samples 6"
    plain = cli.make(f"{line} -d {mixed.folder}/test.csv --bounds {mixed.folder}/bounds.csv --ignore-accuracy")
    table = pd.read_csv(mixed.folder / "test.csv").iloc[:, ::-1].assign(id="x").rename(columns=str.upper)
    table.to_csv("reversed.csv", index=False)
    header, *rows = BOUNDS.splitlines()
    Path("b.csv").write_text("\n".join([header.upper(), *rows[::-1]]))
    np.testing.assert_array_equal(
        cli.make(f"{line} -d reversed.csv --bounds b.csv --ignore-accuracy").distance, plain.distance
    )
    for wrong, words in (
        ("vists,0,1", "did you mean 'visits'"),
        ("site_a,,,,one-hot", "needs a group"),
        ("grade,,,,hot", "kind"),
    ):
        Path("b.csv").write_text(f"{header}\n{wrong}\n")
        cli.refuses(f"{line} -d reversed.csv --bounds b.csv -o out.h5", words)
    Path("b.csv").write_text("name,low,high,relativ\nage,0,99,true\n")
    cli.refuses(f"{line} -d reversed.csv --bounds b.csv -o out.h5", "name it relative")
    Path("stats.csv").write_text("name,mean,std\nb,5,2\na,1,4\n")
    frame = pd.DataFrame({"a": [9.0], "b": [7.0]})
    found = advdim.attack(lambda x: x, frame, "predicted", dims=2, norm="inf", mean="stats.csv", std="stats.csv")
    assert found.distance.item() == pytest.approx((2 - 1) / (1 / 4 + 1 / 2), rel=0.01)


def test_exported_rows_fool_the_model_and_names_stay_text(cli, mixed):
    names = {"visits": "=1+1", "outcome": "label"}
    table = make_table(60, seed=2).rename(columns=names).replace({"ill": "@ill"})
    table.to_csv("t.csv", index=False)
    cli("train -d t.csv --arch linear -o model.h5")
    attack = cli.make("attack -m model.h5 -d t.csv --dims full --norm 2 --save-examples", "attack.h5")
    cli("export attack.h5 -o rows.csv")
    cells = set(itertools.chain(*csv.reader(Path("rows.csv").read_text().splitlines())))
    assert {"'=1+1", "'@ill"} <= cells and not any(cell.startswith(("=", "@")) for cell in cells)
    again = cli.make("attack -m model.h5 -d rows.csv --dims 1 --norm 2 --eps 0 --ignore-accuracy")
    assert again.clean_error == 1 and len(again.sample) == (attack.distance > 0).sum()
    cli.refuses("export attack.h5 -o t.csv", "no earlier export")
    cli("plot attack.h5 --kind examples -o rows.svg")
    assert "=1+1" in Path("rows.svg").read_text()


def test_targets_and_classes_come_from_tables(cli, mixed):
    Path("targets.csv").write_text("Wanted\n\ntarget\n" + "ill\nWell\n" * 12)
    Path("classes.csv").write_text("index;name\n0;well\n1;ill\n")
    line = f"attack -m {mixed.folder}/mlp -d {mixed.folder}/test.csv --dims full --norm 2 --eps 0 --ignore-accuracy"
    assert list(cli.make(f"{line} --target targets.csv").target) == [0, 1] * 12
    assert (cli.make(f"{line} --classes classes.csv").label == 1 - cli.make(line).label).all()


def test_limits_that_a_method_cannot_keep_are_refused(cli, mixed):
    subject = f"attack -m {mixed.folder}/mlp {mixed.options} --norm 2 -o out.h5"
    cli("sample-subspaces --shape 9 --family grassmannian --dims 4 -o s.h5")
    cli.refuses(f"{subject} -s s.h5", "coordinate family")
    cli.refuses(f"{subject} --dims 4 --eps 1 --method paper-pgd", "one-hot")
    Path("b.csv").write_text("name,kind\nage,integer\n")
    cli.refuses(f"{subject} --dims 4 --bounds b.csv", "'age', which is no whole number")
