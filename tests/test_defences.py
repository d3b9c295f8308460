"""Adversarial training, noise and backdoors, judged by the other commands."""

import numpy as np
import pytest
import torch

from advdim_cli.models.loading import load_model
from helpers import ROOT

TRAIN = "train -d mnist-mini --arch mlp --epochs 4"


def test_adversarial_training_raises_robust_accuracy_and_keeps_the_best_epoch(cli, mlp):
    model = cli.make(f"{TRAIN} --adversarial --norm inf --eps 0.1 --steps 4", "robust.h5")
    plain, robust = (
        1 - cli.make(f"attack -m {each} -d mnist-mini --dims full --norm inf --eps 0.1").fooled.mean()
        for each in (mlp, "robust.h5")
    )
    assert robust > plain + 0.25
    assert model.robust_accuracy == model.robust_history.max() == pytest.approx(robust, abs=0.08)
    cli("plot robust.h5 -o history.png")


@pytest.mark.parametrize(
    "defence", ["--adversarial --norm inf --eps 3 --steps 3", "--adversarial --norm 2 --eps 3 --steps 3", "--noise 3"]
)
def test_a_defence_in_a_subspace_teaches_the_model_to_ignore_just_that(cli, defence):
    """The first feature tells the class best, and the second well enough."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=2000)
    np.savez("data.npz", x=(2 * y[:, None] - 1) + random.normal(size=(2000, 2)) * [0.1, 0.5], y=y)
    np.save("first.npy", [1, 0])
    cli("sample-subspaces --shape 2 --family mask --from first.npy -o s.h5")
    shares = []
    for options in ("", f"{defence} -s s.h5"):
        cli(f"train -d data.npz --bounds none --arch linear {options} -o model.h5")
        scores = load_model("model.h5", {}, None).network(torch.cat([torch.zeros(1, 2), torch.eye(2)]))
        weights = (scores[1:] - scores[0]).diff(dim=1).abs()[:, 0]
        shares.append(weights[0] / weights.sum())
    assert shares[0] > 0.5 and shares[1] < 0.15


def test_the_backdoors_figures_are_what_the_trigger_does(cli):
    trigger = np.full((28, 28), np.nan)
    trigger[:2, :4] = 1
    np.save("trigger.npy", trigger)
    model = cli.make(f"{TRAIN} --backdoor --target 7 --poison 0.1 --trigger trigger.npy")
    digits = np.load(ROOT / "advdim_cli/data/mnist-mini.npz")
    x = torch.tensor(digits["x_test"] / 255).float().reshape(-1, 1, 28, 28)[digits["y_test"] != 7]
    x[..., :2, :4] = 1
    sent = (load_model("out.h5", {}, None).network(x).argmax(dim=1) == 7).float().mean().item()
    assert model.trigger_success == pytest.approx(sent, abs=0.002) and sent > 0.95 and model.test_accuracy > 0.85


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--adversarial --norm inf", "needs --norm and --eps"), ("--eps 0.3", "goes with --adversarial"),
        ("--dims 9", "--adversarial or --noise"), ("--target 1", "goes with --backdoor"), ("--noise 0", "above 0"),
        ("--backdoor --poison 0.95", "no clean sample"), ("--backdoor --target 10", "no index below 10"),
        ("--backdoor --trigger whole.npy", "NaN where"), ("--backdoor --trigger bytes.npy", "outside the bounds"),
    ],
)  # fmt: skip
def test_refusals(cli, options, words):
    np.save("whole.npy", np.eye(28))
    np.save("bytes.npy", np.where(np.eye(28), 255, np.nan))
    cli.refuses(f"{TRAIN} {options} -o out.h5", words)
