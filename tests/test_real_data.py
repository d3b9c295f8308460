"""Published figures, on the real data and weights where they are at hand."""

import pytest


def test_pgd_error_on_wong_and_kolters_network_lies_between_their_attack_and_their_certificate(cli, real_models):
    model = f"-m {real_models}/nets.py:strided_cnn --weights {real_models}/wong-mnist.pth"
    attack = cli.make(f"attack {model} -d mnist --dims full --norm inf --eps 0.1")
    assert attack.clean_error == 0.018
    assert 0.040 <= attack.fooled.mean() <= 0.058


@pytest.mark.parametrize(("p", "budget"), [(1, 8), (2, 2)])
def test_a_network_that_thresholds_its_pixels_is_not_reported_robust(cli, real_models, p, budget):
    """From the clean input, gradient steps fool almost none of these samples."""
    model = f"-m {real_models}/nets.py:trades_cnn --weights {real_models}/trades-mnist.pt"
    line = f"attack {model} -d mnist --index 0:60 --dims full --norm {p}"
    assert cli.make(f"{line} --eps {budget} --method paper-pgd").fooled.mean() < 0.1
    assert cli.make(f"{line} --eps {budget}").fooled.mean() > 0.4
    assert (cli.make(line).distance <= budget).mean() > 0.6


def test_trades_accuracy_is_no_higher_than_under_the_published_pgd(cli, real_models):
    model = f"-m {real_models}/nets.py:trades_cnn --weights {real_models}/trades-mnist.pt"
    attack = cli.make(f"attack {model} -d mnist --index 0:1000 --dims full --norm inf --eps 0.3")
    assert 0.90 < 1 - attack.fooled.mean() <= 0.9607


def test_fgsm_and_crown_on_wong_and_kolters_network_give_their_figures(cli, real_models):
    line = (
        f"-m {real_models}/nets.py:strided_cnn --weights {real_models}/wong-mnist.pth -d mnist --dims full --norm inf"
    )
    assert cli.make(f"attack {line} --eps 0.1 --method fgsm").fooled.mean() == pytest.approx(0.039, abs=0.001)
    cli(f"certify {line} --eps 0.1 -o proof.h5")
    assert cli.make("aggregate out.h5 proof.h5", "curves.h5").certified_max.item() <= 0.059
