"""On linear models the true distance is known."""

from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import LinearCase
from oracles import lemma_6_3, smallest_in_span

NORMS = [1, 2, np.inf]


def assert_just_above(found, optimum, share):
    found, optimum = np.asarray(found, float), np.asarray(optimum)
    assert (np.isinf(found) == np.isinf(optimum)).all()
    ratio = found[np.isfinite(found)] / optimum[np.isfinite(found)]
    assert ratio.min() > 1 - 1e-4
    assert ratio.max() < 1 + share


@pytest.mark.parametrize("p", [*NORMS, 1.1, 1.5, 4, 20])
@pytest.mark.parametrize("independent", [False, True])
def test_lemma_6_3(cli, p, independent):
    case = LinearCase((200,), samples=30)
    drawn = cli.make(
        f"sample-subspaces --shape 200 --dims 1,3,20,21,200 --materialize 30 {'--independent' * independent}", "s.h5"
    )
    attack = cli.make(f"attack {case.options} -s s.h5 --norm {p} --bounds none")
    orders = drawn.order if independent else np.stack([drawn.order] * 5, axis=1)
    optimum = [
        [lemma_6_3(score, case.w[order[:dim]], p) for order, dim in zip(rows, attack.dim, strict=True)]
        for score, rows in zip(case.score, orders, strict=True)
    ]
    assert_just_above(attack.distance, optimum, 0.01)


@pytest.mark.parametrize("p", [*NORMS, 1.5, 4])
@pytest.mark.parametrize("dims", ["3,8,16,40", "10"])
def test_box_against_solver(cli, p, dims):
    case = LinearCase(samples=30)
    drawn = cli.make(f"sample-subspaces --shape 40 --dims {dims} --materialize 30", "s.h5")
    attack = cli.make(f"attack {case.options} -s s.h5 --norm {p}")
    optimum = [
        [
            smallest_in_span(score, case.w, np.eye(40)[:, order[:d]], p, (-x[order[:d]], 1 - x[order[:d]]))
            for d in attack.dim
        ]
        for score, x, order in zip(case.score, case.flat, drawn.order, strict=True)
    ]
    assert np.isinf(optimum).any()
    assert_just_above(attack.distance, optimum, 0.01)


FAMILIES = {
    "grassmannian": "", "fast-dense": "", "pixels": "", "channels": "", "patch": "", "dct": "--frequencies high",
    "pca": "-d cloud.npz", "mask": "--from mask.npy", "matrix": "--from matrix.npy",
}  # fmt: skip


@pytest.mark.parametrize("p", [*NORMS, 1.5, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_against_solver(cli, family, p):
    case, random = LinearCase((3, 5, 6), samples=4), np.random.default_rng(1)
    np.savez("cloud.npz", x=random.normal(size=(200, 3, 5, 6)), y=np.zeros(200))
    np.save("mask.npy", np.arange(90) % 9 > 0)
    np.save("matrix.npy", random.normal(size=(90, 70)))
    line = f"sample-subspaces --shape {case.shape} --family {family} {FAMILIES[family]} --dims 6,27,60 --materialize 4"
    drawn = cli.make(line, "s.h5")
    attack = cli.make(f"attack {case.options} -s s.h5 --norm {p} --bounds none --save-examples")
    bases = drawn.matrix.astype(float) if hasattr(drawn, "matrix") else [np.eye(90)[:, order] for order in drawn.order]
    optimum = [
        [smallest_in_span(score, case.w, basis[:, :dim], p) for dim in attack.dim]
        for score, basis in zip(case.score, bases, strict=True)
    ]
    assert_just_above(attack.distance, optimum, 0.05 if p != 2 and hasattr(drawn, "matrix") else 0.01)
    cli(f"verify out.h5 {case.options} --bounds none")


@pytest.mark.parametrize("p", NORMS)
def test_the_nearest_of_many_classes(cli, p):
    random = np.random.default_rng(0)
    x, weights = random.uniform(size=(40, 60)), random.normal(size=(10, 60))
    logits = x @ weights.T - 0.5 * weights.sum(axis=1)
    clear = np.diff(np.sort(logits)[:, -2:])[:, 0] > 0.01  # Below that, the margin kept for float32 is itself 1%.
    x, logits = x[clear], logits[clear]
    np.savez("data.npz", x=x, y=logits.argmax(axis=1))
    torch.save({"1.weight": torch.tensor(weights), "1.bias": torch.tensor(-0.5 * weights.sum(axis=1))}, "w.pt")
    drawn = cli.make(f"sample-subspaces --shape 60 --dims 2,10,60 --materialize {len(x)}", "s.h5")
    attack = cli.make(f"attack -m linear --weights w.pt -d data.npz -s s.h5 --norm {p} --bounds none")

    def nearest(row, free):
        label = row.argmax()
        return min(
            lemma_6_3(row[k] - row[label], (weights[k] - weights[label])[free], p) for k in range(10) if k != label
        )

    optimum = [[nearest(row, order[:d]) for d in attack.dim] for row, order in zip(logits, drawn.order, strict=True)]
    assert_just_above(attack.distance, optimum, 0.01)


@pytest.mark.parametrize("p", [*NORMS, 3])
@pytest.mark.parametrize("family", ["basis", "fast-dense"])
def test_pgd_fools_exactly_the_samples_within_the_budget(cli, p, family):
    case = LinearCase(samples=40)
    drawn = cli.make(f"sample-subspaces --shape 40 --dims 20 --family {family} --materialize 40", "s.h5")
    bases = drawn.matrix if family == "fast-dense" else [np.eye(40)[:, order[:20]] for order in drawn.order]
    optimum = np.array(
        [smallest_in_span(score, case.w, basis, p) for score, basis in zip(case.score, bases, strict=True)]
    )
    budgets = ",".join(map(str, np.quantile(optimum, [0.2, 0.5, 0.8])))
    attack = cli.make(f"attack {case.options} -s s.h5 --norm {p} --bounds none --eps {budgets}")
    ratio = optimum[:, None] / attack.eps
    assert attack.fooled[:, 0][ratio < 0.95].all()
    assert not attack.fooled[:, 0][ratio > 1].any()


@pytest.mark.parametrize("family", ["basis", "matrix --from matrix.npy"])
def test_budgets_are_measured_in_each_features_scale(cli, family):
    case, scale = LinearCase(), np.geomspace(0.01, 100, 40)
    np.save("matrix.npy", np.random.default_rng(0).normal(size=(40, 10)))
    Path("bounds.csv").write_text("scale\n" + "\n".join(map(str, scale)))
    drawn = cli.make(f"sample-subspaces --shape 40 --family {family} --dims 10 --materialize 12", "s.h5")
    attack = cli.make(f"attack {case.options} -s s.h5 --norm 2 --bounds bounds.csv --save-examples")
    bases = drawn.matrix if hasattr(drawn, "matrix") else [np.eye(40)[:, order[:10]] for order in drawn.order]
    scaled = [np.linalg.qr(basis / scale[:, None])[0] for basis in bases]
    optimum = [[lemma_6_3(score, (case.w * scale) @ basis, 2)] for score, basis in zip(case.score, scaled, strict=True)]
    assert_just_above(attack.distance, optimum, 0.01)
    cli(f"verify out.h5 {case.options} --bounds bounds.csv")


def test_masks_of_unequal_size(cli):
    case = LinearCase()
    masks = np.random.default_rng(0).uniform(size=(12, 40)) < 0.3
    np.save("masks.npy", masks)
    drawn = cli.make("sample-subspaces --shape 40 --family mask --from masks.npy", "s.h5")
    attack = cli.make(f"attack {case.options} -s s.h5 --norm inf --bounds none --index 3:12")
    assert list(drawn.sample_dim) == list(masks.sum(axis=1))
    assert_just_above(
        attack.distance, [[lemma_6_3(case.score[i], case.w[masks[i]], np.inf)] for i in range(3, 12)], 0.01
    )
