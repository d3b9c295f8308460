"""Published figures, on the real data and weights where they are at hand."""


def test_pgd_error_on_wong_and_kolters_network_lies_between_their_attack_and_their_certificate(cli, real_models):
    model = f"-m {real_models}/nets.py:strided_cnn --weights {real_models}/wong-mnist.pth"
    attack = cli.make(f"attack {model} -d mnist --dims full --norm inf --eps 0.1")
    assert attack.clean_error == 0.018
    assert 0.040 <= attack.fooled.mean() <= 0.058


def test_trades_accuracy_is_no_higher_than_under_the_published_pgd(cli, real_models):
    model = f"-m {real_models}/nets.py:trades_cnn --weights {real_models}/trades-mnist.pt"
    attack = cli.make(f"attack {model} -d mnist --index 0:1000 --dims full --norm inf --eps 0.3")
    assert 0.90 < 1 - attack.fooled.mean() <= 0.9607
