"""Attacks on a network, checked from the file with plain h5py, NumPy and torch."""

from itertools import product

import h5py
import numpy as np
import pytest
import torch
from scipy.stats import norm as normal

from helpers import trained_cnn, wrapped_cnn

BUDGETS = {1: "5,15,40", 2: "0.5,1.5,3", np.inf: "0.05,0.15,0.4"}


@pytest.fixture
def subject(colour):
    return f"-m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz"


def clean_inputs(colour, attack):
    return (np.load(colour / "data.npz")["x"][attack.sample].astype(np.float32) / 255).reshape(len(attack.sample), -1)


@pytest.mark.parametrize(
    ("method", "p"), [*product(["min-norm", "pgd", "paper-pgd"], BUDGETS), ("min-norm --effort thorough", np.inf)]
)
def test_examples_are_what_the_file_says(cli, colour, subject, method, p):
    order = cli.make("sample-subspaces --shape 3x12x12 --dims 8,100,432 --materialize 10", "s.h5").order
    budgets = "" if "min-norm" in method else f"--eps {BUDGETS[p]}"
    attack = cli.make(f"attack {subject} -s s.h5 --index 0:10 --norm {p} --method {method} {budgets} --save-examples")
    examples = attack.examples.reshape(10, 3, -1, 432)
    fooled = attack.fooled > 0 if budgets else np.isfinite(attack.distance)[..., None]
    deltas = examples - clean_inputs(colour, attack)[:, None, None]
    sizes = np.linalg.norm(deltas.astype(float), p, axis=3)
    assert attack.examples.dtype == np.float32
    assert fooled.any() and not fooled.all()
    assert examples.min() >= 0 and examples.max() <= 1
    for row, column in np.ndindex(10, 3):
        assert not deltas[row, column][:, order[row, attack.dim[column] :]].any()
        for example in examples[row, column][fooled[row, column]]:
            assert trained_cnn(colour)(torch.tensor(example).view(1, 3, 12, 12)).argmax() != attack.label[row]
    assert not deltas[~fooled].any()
    if budgets:
        assert (sizes <= attack.eps * (1 + 1e-5)).all()
    else:
        np.testing.assert_allclose(sizes[fooled], attack.distance[fooled[..., 0]], rtol=1e-5)
        assert (attack.distance[:, 1:] <= attack.distance[:, :-1]).all()
    if method == "pgd":
        assert (fooled[:, 1:] >= fooled[:, :-1]).all() and (fooled[..., 1:] >= fooled[..., :-1]).all()
    cli(f"verify out.h5 {subject}")


@pytest.mark.parametrize("p", BUDGETS)
@pytest.mark.parametrize("budget", ["", "--eps 0,2"])
def test_dense_examples_are_clipped_perturbations(cli, colour, subject, p, budget):
    matrix = cli.make(
        "sample-subspaces --shape 3x12x12 --family grassmannian --dims 150 --materialize 4", "s.h5"
    ).matrix
    attack = cli.make(f"attack {subject} -s s.h5 --index 0:4 --norm {p} {budget} --save-examples")
    deltas = attack.perturbations.reshape(4, -1, 432)
    np.testing.assert_allclose(
        attack.examples.reshape(4, -1, 432), (clean_inputs(colour, attack)[:, None] + deltas).clip(0, 1), atol=1e-6
    )
    np.testing.assert_allclose(deltas @ matrix @ matrix.mT, deltas, atol=1e-4)
    if not budget:
        np.testing.assert_allclose(np.linalg.norm(deltas, p, axis=2), attack.distance, rtol=1e-4)
    cli(f"verify out.h5 {subject}")


def appendix_b2(network, x, label, basis, p, budget, argmax):
    """One sample, as the paper prints it."""
    dim = basis.shape[1]
    step = budget / 4 * {1: np.sqrt(2 * np.pi), 2: 2, np.inf: 2 / normal.ppf(1 - 1 / dim)}[p]
    delta = x.new_zeros(dim)
    for _ in range(16):
        delta.requires_grad_()
        loss = torch.nn.functional.cross_entropy(network((x + basis @ delta).view(1, 3, 12, 12)), torch.tensor([label]))
        gradient = torch.autograd.grad(loss, delta)[0]
        if argmax:
            gradient = gradient * (gradient.abs() == gradient.abs().max())
        delta = delta.detach() + step * (gradient.sign() if p == np.inf else gradient / gradient.norm(p))
        delta = delta * min(1, budget / delta.norm(p))
        delta = basis.T @ ((x + basis @ delta).clamp(0, 1) - x)
    return x + basis @ delta


@pytest.mark.parametrize(
    ("method", "family", "p", "budget"),
    [
        ("paper-pgd", "basis", np.inf, 0.5),
        ("paper-pgd", "basis", 2, 4),
        ("paper-pgd", "basis", 1, 60),
        ("paper-pgd-argmax", "basis", 1, 30),
        ("paper-pgd", "grassmannian", 2, 4),
    ],
)
def test_paper_pgd_follows_appendix_b2(cli, colour, subject, method, family, p, budget):
    drawn = cli.make(f"sample-subspaces --shape 3x12x12 --family {family} --dims 200 --materialize 8", "s.h5")
    attack = cli.make(
        f"attack {subject} -s s.h5 --index 0:8 --norm {p} --eps {budget} --method {method} --save-examples"
    )
    network, doubled, close = trained_cnn(colour), trained_cnn(colour).double(), []
    for row, x in enumerate(torch.tensor(clean_inputs(colour, attack))):
        basis = (
            torch.tensor(drawn.matrix[row]) if family == "grassmannian" else torch.eye(432)[:, drawn.order[row, :200]]
        )
        expected = appendix_b2(network, x, attack.label[row], basis, p, budget, "argmax" in method)
        fooled = network(expected.view(1, 3, 12, 12)).argmax() != attack.label[row]
        assert attack.fooled[row] == fooled
        # Long steps magnify rounding, so a path counts only if it is the same in float64.
        precise = appendix_b2(doubled, x.double(), attack.label[row], basis.double(), p, budget, "argmax" in method)
        if np.allclose(expected, precise, atol=2e-4):
            close.append(np.allclose(attack.examples[row].reshape(-1), expected if fooled else x, atol=2e-3))
    assert len(close) >= 3 and np.mean(close) >= 0.75
    assert attack.passes == 8 * 16
    assert attack.reached_boundary.any() or method == "paper-pgd-argmax"
    assert attack.outside_box.any() == (family == "grassmannian")


@pytest.mark.parametrize("p", BUDGETS)
def test_the_default_is_at_least_as_strong_as_the_papers_pgd(cli, mlp, p):
    line = f"attack -m {mlp} -d mnist-mini --index 0:100 --dims 100,300,784 --norm {p}"
    budgets = {1: "3,10,30", 2: "0.7,1.5,3", np.inf: "0.04,0.1,0.25"}[p]
    paper = cli.make(f"{line} --method paper-pgd --eps {budgets}")
    assert (cli.make(line).distance[..., None] <= paper.eps).mean() >= paper.fooled.mean() > 0.1
    assert cli.make(f"{line} --eps {budgets}").fooled.mean() >= paper.fooled.mean()


def test_clean_errors_and_skipped_subspaces_are_marked(cli, mlp):
    attack = cli.make(f"attack -m {mlp} -d mnist-mini --index 0:100 --dims 1,2,4,784 --norm 2")
    wrong = attack.prediction != attack.label
    assert wrong.any() and attack.clean_error == wrong.mean()
    assert ((attack.distance == 0) == wrong[:, None]).all() and ((attack.status == 1) == wrong[:, None]).all()
    assert ((attack.status[:, :-1] == 2) <= np.isinf(attack.distance[:, 1:])).all() and (attack.status == 2).any()


def test_passes_and_queries_are_counted(cli, colour):
    counter = "import builtins; builtins.seen[torch.is_grad_enabled()] += len(x)\nreturn self.net(x)"
    line = f"attack {wrapped_cnn(colour, counter)} -d {colour}/data.npz --dims 50,432 --norm 2 --batch-size 64"
    extra = []
    for samples in (5, 40):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("builtins.seen", seen := [0, 0], raising=False)
            patch.setattr("advdim_cli.models.classifier.filled", lambda inputs, block: inputs)
            attack = cli.make(f"{line} --samples {samples}")
        extra.append((seen[True] - attack.passes, seen[False] - attack.queries))
    assert extra[0] == extra[1]  # All that goes uncounted is the fixed cost of the checks.


def test_dims_stands_for_basis_subspaces_and_batch_size_does_not_matter(cli, subject):
    cli("sample-subspaces --shape 3x12x12 --dims 50,432 --seed 3 -o s.h5")
    first = cli.make(f"attack {subject} -s s.h5 --norm 2 --samples 3 --seed 3")
    second = cli.make(f"attack {subject} --dims 50,432 --norm 2 --samples 3 --seed 3 --batch-size 1 --no-cache")
    assert first.fingerprint == second.fingerprint
    np.testing.assert_allclose(first.distance, second.distance, rtol=1e-4)


def test_a_stepsizes_file_sets_the_steps(cli, subject):
    cli("stepsize --norm 2 --eps 1,3 --dims 200,432 --steps 5 -o steps.h5")
    line = f"attack {subject} --dims 432 --norm 2 --samples 10 --eps 3 --save-examples"
    from_file = cli.make(f"{line} --method paper-pgd --stepsizes steps.h5")
    assert (from_file.examples == cli.make(f"{line} --method paper-pgd --steps 5").examples).all()
    assert cli.make(f"{line} --stepsizes steps.h5").fooled.any()
    cli.refuses(f"{line} --eps 2 --stepsizes steps.h5 -o x.h5", "no budget 2")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--norm 2", "exactly one of -s"),
        ("--norm 2 --dims 3 --method pgd", "needs --eps"),
        ("--norm 2 --dims 3 --method min-norm --eps 1", "aggregate"),
        ("--norm 0.5 --dims 3", "at least 1"),
        ("--norm 3 --dims 3 --eps 1 --method paper-pgd", "only for --norm"),
        ("--norm 2 --dims 3 --samples 121", "more than the 120"),
        ("--norm 2 --dims 3 --index 100:200", "0:120"),
        ("--norm 2 --dims 3 --shard 2/2", "counted from 0"),
        ("--norm 2 -s other.h5", "--shape 3x12x12"),
        ("--norm 2 -s edited.h5", "not the one that the file's recipe gives"),
        ("--norm 2 --dims 3 --device tpu", "--device"),
    ],
)
def test_refusals(cli, subject, options, words):
    cli("sample-subspaces --shape 12x12x3 --dims 3 -o other.h5")
    cli("sample-subspaces --shape 3x12x12 --dims 3 --materialize 1 -o edited.h5")
    with h5py.File("edited.h5", "r+") as file:
        file["order"][0] = np.arange(432)
    cli.refuses(f"attack {subject} {options} -o out.h5", words)


@pytest.mark.parametrize("check", ["box", "subspace", "norm", "misclassification"])
def test_verify_catches_each_fault(cli, colour, subject, check):
    order = cli.make("sample-subspaces --shape 3x12x12 --dims 300 --materialize 3", "s.h5").order
    attack = cli.make(f"attack {subject} -s s.h5 --index 0:3 --norm inf --save-examples")
    example, clean = attack.examples[1, 0].reshape(-1), clean_inputs(colour, attack)[1]
    match check:
        case "box":
            example[order[1, 0]] = 1.001
        case "subspace":
            example[order[1, 300]] += 1e-5 if example[order[1, 300]] < 0.5 else -1e-5
        case "misclassification":
            example = (2 * clean - example).clip(0, 1)
    with h5py.File("out.h5", "r+") as file:
        file["examples"][1, 0] = example.reshape(3, 12, 12)
        file["distance"][1, 0] *= 0.99 if check == "norm" else 1
    report = cli(f"verify out.h5 {subject}", status=1).out
    assert next(line for line in report.splitlines() if line.startswith(check)).endswith(
        "FAILED, the first at sample 1, d = 300"
    )


def test_verify_reports_what_rounding_leaves(cli, colour, subject):
    attack = cli.make(f"attack {subject} --dims full --index 0:20 --norm 2 --save-examples")
    rounded = torch.tensor((attack.examples[:, 0] * 255).round() / 255)
    share = (trained_cnn(colour)(rounded).argmax(dim=1).numpy() != attack.label).mean()
    assert cli(f"verify out.h5 {subject}").out.splitlines()[-1].split()[-1] == f"{share:g}"


def test_every_printed_rate_names_its_dimension_and_budget(cli, mlp):
    subject = f"-m {mlp} -d mnist-mini"
    line = f"{subject} --index 0:4 --dims 300 --norm inf"
    assert "fooled_at_any_budget" in cli(f"attack {line} -o out.h5").err
    assert "radius_above_0" in cli(f"certify {line} -o proof.h5").err
    assert "not_proved_safe" in cli(f"certify {line} --eps 0.01 -o proof.h5").err
    cli(f"attack {line} --eps 0,1 --save-examples -o out.h5")
    assert [row.split()[:3] for row in cli(f"verify out.h5 {subject}").out.splitlines()[-2:]] == [
        ["300", "0", "0"],
        ["300", "1", "1"],
    ]
