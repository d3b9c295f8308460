"""FGSM, targets, ℓ0, the black-box search, and their worst case."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from helpers import LinearCase, load, trained_cnn, wrapped_cnn
from oracles import smallest_in_span


@pytest.fixture
def subject(colour):
    return f"-m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz"


def best_distances(cli, case, family, dim, p):
    """The subspaces' option, and the true distances in them."""
    drawn = cli.make(f"sample-subspaces --shape {case.shape} --family {family} --dims {dim} --materialize 12", "s.h5")
    if family != "basis":
        found = [
            smallest_in_span(score, case.w, basis, p) for score, basis in zip(case.score, drawn.matrix, strict=True)
        ]
        return "-s s.h5 --bounds none", np.array(found)
    found = [
        smallest_in_span(score, case.w, np.eye(len(x))[:, order], p, (-x[order], 1 - x[order]))
        for score, x, order in zip(case.score, case.flat, drawn.order[:, :dim], strict=True)
    ]
    return "-s s.h5", np.array(found)


@pytest.mark.parametrize("p", [1, 1.5, 2, 4, np.inf])
@pytest.mark.parametrize(("family", "slack"), [("basis", 0.002), ("grassmannian", 0.05)])
def test_fgsm_is_optimal_on_a_linear_model(cli, family, slack, p):
    case = LinearCase()
    subspaces, best = best_distances(cli, case, family, 20, p)
    attack = cli.make(f"attack {case.options} {subspaces} --norm {p} --method fgsm --eps log:0.01:10:24")
    fooled = attack.fooled[:, 0] > 0
    assert fooled[attack.eps > best[:, None] * (1 + slack)].all()
    assert not fooled[attack.eps < best[:, None] * 0.999].any()
    assert attack.passes == 12


@pytest.mark.parametrize("target", ["", "--target random"])
def test_fgsm_takes_the_sign_of_cross_entropys_gradient(cli, colour, subject, target):
    attack = cli.make(
        f"attack {subject} --index 0:20 --dims full --norm inf --method fgsm --eps 0.3 --save-examples {target}"
    )
    x = torch.tensor(attack.clean).double().requires_grad_()
    classes = torch.tensor(attack.target if target else attack.label)
    loss = torch.nn.functional.cross_entropy(trained_cnn(colour).double()(x), classes)
    expected = (x + (-0.3 if target else 0.3) * torch.autograd.grad(loss, x)[0].sign()).clamp(0, 1).detach().numpy()
    fooled = attack.fooled[:, 0, 0] > 0
    assert fooled.sum() > 5
    assert np.isclose(attack.examples[fooled, 0, 0], expected[fooled], atol=1e-6).mean() > 0.999


def test_the_count_on_a_linear_model_is_the_greedy_one(cli):
    case = LinearCase(samples=30)
    order = cli.make("sample-subspaces --shape 40 --dims 5,20,40 --materialize 30", "s.h5").order
    attack = cli.make(f"attack {case.options} -s s.h5 --norm 0 --save-examples")
    towards = -np.sign(case.score)[:, None] * case.w
    gains = np.take_along_axis(np.maximum(towards * (1 - case.flat), -towards * case.flat), order, axis=1)
    for column, dim in enumerate(attack.dim):
        enough = np.sort(gains[:, :dim])[:, ::-1].cumsum(axis=1) > np.abs(case.score)[:, None]
        assert (
            attack.distance[:, column].tolist()
            == np.where(enough.any(axis=1), enough.argmax(axis=1) + 1, np.inf).tolist()
        )
    cli(f"verify out.h5 {case.options}")
    for method in ("pgd", "fgsm"):
        fixed = cli.make(
            f"attack {case.options} -s s.h5 --norm 0 --eps 0.5,1,2.9,4 --method {method} --save-examples", "fixed.h5"
        )
        assert (fixed.fooled == (attack.distance[..., None] <= fixed.eps)).all()
        cli(f"verify fixed.h5 {case.options}")
    assert np.isnan(cli.make("aggregate out.h5", "curves.h5").exponent_theory)


def test_without_a_box_one_coordinate_is_enough(cli):
    assert (cli.make(f"attack {LinearCase().options} --dims 5,full --norm 0 --bounds none").distance == 1).all()


@pytest.mark.parametrize(
    "options",
    [
        "--norm 0", "--norm 0 --target random", "--norm 0 --method square --queries 200", "--norm 2 --target 1",
        "--norm 1 --target random --eps 20,60", "--norm inf --target 2 --eps 0.3 --method paper-pgd",
        "--norm inf --target random --method square --queries 300",
        "--norm 2 --method square --eps 2,4 --queries 300",
    ],
)  # fmt: skip
def test_examples_on_a_network_verify_and_do_not_depend_on_the_batch(cli, colour, subject, options):
    line = f"attack {subject} --dims 150,full {options} --save-examples"
    attack = cli.make(f"{line} --index 0:9")
    result = "fooled" if "--eps" in options else "distance"
    won = (attack.fooled > 0 if "--eps" in options else np.isfinite(attack.distance)).reshape(9, -1)
    classes = (
        trained_cnn(colour)(torch.tensor(attack.examples).reshape(-1, 3, 12, 12)).argmax(dim=1).reshape(9, -1).numpy()
    )
    assert (
        won == (classes == attack.target[:, None] if "--target" in options else classes != attack.label[:, None])
    ).all()
    assert won[:, -1].mean() > 0.5
    cli(f"verify out.h5 {subject}")
    np.testing.assert_allclose(
        getattr(cli.make(f"{line} --index 4:6", "two.h5"), result), getattr(attack, result)[4:6], rtol=1e-4
    )


def test_targeted_distances_are_near_the_linear_programmes(cli):
    random = np.random.default_rng(0)
    weights, x = random.normal(size=(6, 30)).astype(np.float32), random.uniform(0.3, 0.7, (16, 30)).astype(np.float32)
    np.savez("data.npz", x=x, y=(x @ weights.T).argmax(axis=1))
    torch.save({"1.weight": torch.tensor(weights), "1.bias": torch.zeros(6)}, "linear.pt")
    attack = cli.make(
        "attack -m linear --weights linear.pt -d data.npz --bounds none --dims full --norm inf --target random"
    )
    best = []
    for clean, target in zip(x, attack.target, strict=True):
        behind, ones = np.delete(weights - weights[target], target, axis=0), np.ones((30, 1))
        rows = np.block([[behind, np.zeros((5, 1))], [np.eye(30), -ones], [-np.eye(30), -ones]])
        best.append(linprog(np.eye(31)[-1], rows, np.r_[-behind @ clean, np.zeros(60)], bounds=(None, None)).fun)
    ratio = attack.distance[:, 0] / best
    assert (attack.target != attack.label).all() and len(set(attack.target)) > 2
    assert ratio.min() > 0.999 and np.median(ratio) < 1.03 and ratio.max() < 1.15


def test_a_clean_error_is_no_success_unless_it_is_the_target(cli, colour):
    data = dict(np.load(colour / "data.npz"))
    data["y"][:3] = (data["y"][:3] + 1) % 3
    np.savez("data.npz", **data)
    attack = cli.make(
        f"attack -m helpers:small_cnn --weights {colour}/weights.pt -d data.npz --index 0:12 --dims full "
        "--norm 2 --target 0"
    )
    assert ((attack.distance[:, 0] == 0) == (attack.prediction == 0)).all() and np.isfinite(attack.distance).all()
    assert attack.clean_error == 0.25 and "own-class" in attack.findings
    curves = cli.make("aggregate out.h5 --eps 0,100", "curves.h5")
    assert curves.success[0].tolist() == [0, 1] and (curves.samples, curves.left_out) == (7, 5)


@pytest.mark.parametrize(
    "text",
    ["{}\n" * 120, "\ufeff" + "{}\r\n" * 120 + "\r\n", "{}.0," * 119 + "{}", "target\n \n" + "{},\n" * 120, None],
)
def test_targets_come_from_files_as_users_save_them(cli, subject, text):
    targets, name = np.arange(120) // 2 % 3, "targets.csv" if text else "targets.npy"
    Path(name).write_bytes(text.format(*targets).encode()) if text else np.save(name, targets[:, None].astype(np.uint8))
    assert cli.make(f"attack {subject} --index 5:9 --dims full --norm 2 --target {name}").target.tolist() == [
        2,
        0,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target 3", "no index below 3"), ("--target cat", "no class name"), ("--target short.txt", "120 samples"),
        ("--target high.txt", "the class 7"), ("--target empty.txt", "is empty"), ("--method fgsm", "needs --eps"),
        ("--method fgsm --eps 1 --steps 3", "no use for --steps"),
        ("--method square --effort thorough", "no use for --effort"),
        ("--norm 0.5", "inf, 0 or"),
    ],
)  # fmt: skip
def test_refusals(cli, subject, options, words):
    for name, text in (("short", "1\n2\n"), ("high", "7\n" * 120), ("empty", "")):
        Path(f"{name}.txt").write_text(text)
    cli.refuses(f"attack {subject} --dims full --norm 2 {options} -o out.h5", words)


def test_a_count_needs_coordinates(cli, subject):
    cli("sample-subspaces --shape 3x12x12 --family dct --dims 9 -o s.h5")
    cli.refuses(f"attack {subject} -s s.h5 --norm 0 -o out.h5", "coordinate family")


@pytest.mark.parametrize(
    ("family", "p", "most"),
    [("basis", np.inf, 1.03), ("basis", 2, 1.1), ("grassmannian", 2, 1.1), ("grassmannian", np.inf, 1.3)],
)
def test_square_nears_the_optimum_on_a_linear_model_without_a_gradient(cli, family, p, most):
    case = LinearCase()
    subspaces, best = best_distances(cli, case, family, 20, p)
    attack = cli.make(f"attack {case.options} {subspaces} --norm {p} --method square --queries 600 --save-examples")
    ratio = attack.distance[np.isfinite(best), 0] / best[np.isfinite(best)]
    assert ratio.min() > 0.999 and np.median(ratio) < most
    assert attack.passes == 0 and attack.queries < 12 * 600 * 1.2
    cli(f"verify out.h5 {case.options} {subspaces.removeprefix('-s s.h5')}")


def test_a_network_outside_torch_is_not_reported_robust(cli, colour, subject):
    options = "--index 0:6 --dims 200,full --norm inf"
    plain = cli.make(f"attack {subject} {options}", "plain.h5").distance
    masked = f"{wrapped_cnn(colour, 'return self.net(torch.from_numpy(x.numpy()))')} -d {colour}/data.npz"
    attack = cli.make(f"attack {masked} {options} --queries 1500 --save-examples")
    assert np.median(attack.distance / plain) < 1.35 and "dead-gradients" in attack.findings
    cli(f"verify out.h5 {masked}")
    assert cli.make(f"attack {masked} {options} --eps {1.5 * plain[:, 1].max()} --queries 1500").fooled[:, 1].all()


@pytest.mark.parametrize(
    "forward",
    [
        "return self.net((x * 255).round() / 255)", "return self.net(x.detach())", "return self.net(x.data)",
        "return self.net(torch.cat([x[:, :2].detach(), x[:, 2:]], 1))",
        "with torch.no_grad(): frozen = self.net(x)\nreturn 2 * frozen - self.net(x)",
        "return 5 * torch.tanh(self.net(x))",
    ],
)  # fmt: skip
def test_a_cut_or_saturated_gradient_gives_the_plain_networks_distances(cli, colour, subject, forward):
    options = "--index 0:6 --dims 200,full --norm inf"
    plain = cli.make(f"attack {subject} {options}", "plain.h5").distance
    masked = f"{wrapped_cnn(colour, forward)} -d {colour}/data.npz"
    assert np.median(cli.make(f"attack {masked} {options} --save-examples").distance / plain) == pytest.approx(
        1, abs=0.03
    )
    cli(f"verify out.h5 {masked}")


def test_a_gradient_that_misleads_is_reported_and_the_black_box_search_stands_in(cli, colour, subject):
    options = "--index 0:6 --dims full --norm inf --queries 600 --eps 0.05,0.4"
    plain = cli.make(f"attack {subject} {options} --effort thorough", "plain.h5")
    assert not plain.findings and plain.fooled[..., 1].all()
    scrambled = wrapped_cnn(colour, "return self.net(helpers.WithGradient.apply(x, lambda g: g.roll((5, 5), (2, 3))))")
    attack = cli.make(f"attack {scrambled} -d {colour}/data.npz {options}")
    assert "masked-gradients" in attack.findings and attack.fooled[..., 1].all()


def test_the_worst_case_is_each_samples_best_attack(cli, subject):
    line = f"attack {subject} --dims 100,full --norm inf --index 0:20"
    weak = cli.make(f"{line} --steps 1", "weak.h5")
    walk = cli.make(f"{line} --method square --queries 100", "walk.h5")
    for shard in range(2):
        cli(f"{line} --method fgsm --eps 0.1,0.2,0.3 --shard {shard}/2 -o fgsm{shard}.h5")
    step = np.concatenate([load(f"fgsm{shard}.h5").fooled for shard in range(2)]) > 0
    nearest = np.minimum(weak.distance, walk.distance)[..., None]
    both = cli.make("aggregate --worst-case weak.h5 walk.h5", "both.h5")
    np.testing.assert_array_equal(both.success, (nearest <= both.eps).mean(axis=0))
    three = cli.make("aggregate --worst-case fgsm1.h5 weak.h5 walk.h5 fgsm0.h5", "three.h5")
    np.testing.assert_array_equal(three.success, (step | (nearest <= [0.1, 0.2, 0.3])).mean(axis=0))
    cli.refuses("aggregate weak.h5 walk.h5 -o c.h5", "--worst-case")
    cli.refuses("aggregate --worst-case weak.h5 fgsm0.h5 -o c.h5", "shard 1/2 is missing")
    cli.refuses("aggregate --worst-case weak.h5 fgsm0.h5 fgsm1.h5 --eps 0.15 -o c.h5", "no budget 0.15")
    for change, word in (
        ("--index 0:19", "samples"),
        ("--seed 1", "recipe"),
        ("--target 1", "target"),
        ("--mean 0.01", "model"),
    ):
        cli(f"{line} --method fgsm --eps 0.1 {change} -o other.h5")
        cli.refuses("aggregate --worst-case weak.h5 other.h5 -o c.h5", word)
