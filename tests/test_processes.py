"""Pipes, terminals, signals and workers, with real processes."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from advdim_cli.evaluators.attacker import Attacker
from advdim_cli.jobs.pacing import Pacer
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.scores import Logits
from helpers import ENVIRONMENT, load, shell

TORCHRUN = "torchrun --nnodes 1 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
TORCHRUN += " --local-addr 127.0.0.1 -m advdim_cli"
# Small batches give many points to resume from, without making the job long.
IN_SMALL_BATCHES = (
    "from advdim_cli.evaluators.attacker import Attacker; Attacker.largest_batch = lambda self: 4\n"
    "from advdim_cli.commands.main import main; main()"
)


@pytest.fixture
def attack(mlp):
    return f"attack -m {mlp} -d mnist-mini --samples 81 --dims 100,300,784 --norm 2 --save-examples"


def assert_same_curves(cli, first, second):
    curves = [cli.make(f"aggregate {name} --eps log:0.5:8:9", "curves.h5").success for name in (first, second)]
    assert list(load(first).sample) == list(load(second).sample)
    np.testing.assert_allclose(load(first).distance, load(second).distance, rtol=1e-4)
    np.testing.assert_array_equal(*curves)


def interrupt(command, pattern, number):
    """Send a signal once the job has saved some progress; return its exit status and messages."""
    process = subprocess.Popen(
        command,
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(Path().glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    process.send_signal(number)
    messages = process.communicate(timeout=60)[1]
    return process.returncode, messages


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_an_interrupted_attack_resumes(cli, attack, number, status):
    cli(f"{attack} -o plain.h5")
    cli(f"{attack} --samples 2 -o out.h5")
    earlier = Path("out.h5").read_bytes()
    command = [sys.executable, "-c", IN_SMALL_BATCHES, *attack.split(), "-o", "out.h5"]
    got, messages = interrupt(command, "out.h5.partial/*/from-8.npz", number)
    assert got == status and "Traceback" not in messages
    assert Path("out.h5").read_bytes() == earlier
    next(Path().glob("out.h5.partial/*/from-8.npz")).write_bytes(b"PK damaged")
    assert "resuming after 8 of 81" in cli(f"{attack} --no-cache -o out.h5").err
    assert not Path("out.h5.partial").exists()
    assert_same_curves(cli, "plain.h5", "out.h5")


def test_a_write_that_fails_loses_nothing(cli, attack):
    """A limit on file size stands in for a full disk."""
    cli(f"{attack} -o plain.h5")
    cli(f"{attack} --samples 2 -o out.h5")
    earlier = Path("out.h5").read_bytes()
    failed = shell(f"ulimit -f 300; python -c {shlex.quote(IN_SMALL_BATCHES)} {attack} -o out.h5")
    assert (failed.returncode, failed.stderr.splitlines()[-1]) == (1, "error: File too large")
    assert Path("out.h5").read_bytes() == earlier
    assert "resuming after 81 of 81" in cli(f"{attack} -o out.h5").err
    assert_same_curves(cli, "plain.h5", "out.h5")


def test_interrupted_training_resumes_to_the_same_weights(cli):
    line = "train -d mnist-mini --arch mlp --epochs 8"
    assert (
        interrupt(["advdim", *line.split(), "-o", "out.h5"], "out.h5.partial/*/checkpoint.pt", signal.SIGKILL)[0] == -9
    )
    assert "resuming after epoch" in cli(f"{line} -o out.h5").err
    cli(f"{line} -o plain.h5")
    with h5py.File("out.h5") as resumed, h5py.File("plain.h5") as plain:
        np.testing.assert_array_equal(resumed["weights/5.weight"], plain["weights/5.weight"])


def test_two_workers_write_the_plain_runs_file(cli, mlp, attack):
    launched = shell(f"GLOO_SOCKET_IFNAME=lo {TORCHRUN} {attack} --device cpu -o two.h5")
    assert launched.returncode == 0, launched.stderr
    cli(f"{attack} -o plain.h5")
    assert load("two.h5").fingerprint == load("plain.h5").fingerprint
    assert_same_curves(cli, "plain.h5", "two.h5")
    cli(f"verify two.h5 -m {mlp} -d mnist-mini")


def test_two_workers_train_as_one_does(cli, mlp):
    launched = shell(
        f"GLOO_SOCKET_IFNAME=lo {TORCHRUN} train -d mnist-mini --arch mlp --epochs 4 --device cpu -o two.h5"
    )
    assert launched.returncode == 0, launched.stderr
    np.testing.assert_allclose(load("two.h5").training_loss[0], load(mlp).training_loss[0], rtol=0.02)
    assert load("two.h5").test_accuracy == pytest.approx(load(mlp).test_accuracy, abs=0.02)


def test_a_terminal_is_refused_before_any_work(cli):
    _, terminal = pty.openpty()
    command = ["advdim", "train", "-d", "missing.npz", "--arch", "mlp"]
    refused = subprocess.run(command, env=ENVIRONMENT, stdout=terminal, stderr=subprocess.PIPE, text=True)
    os.close(terminal)
    assert refused.returncode == 2 and "terminal" in refused.stderr


def test_empty_and_closed_pipes(cli):
    empty = shell("true | advdim aggregate -o curves.h5")
    assert empty.returncode == 2 and "the stage before it wrote nothing" in empty.stderr
    for line in (
        "sample-subspaces --shape 9999 --dims 1 --materialize 50",
        "stepsize --norm 2 --eps log:1:9:4000 --dims 1,2,3",
    ):
        closed = shell(f"advdim {line} | head -c 1 > /dev/null")
        assert (closed.returncode, closed.stderr) == (0, "")


def test_light_commands_never_import_torch(cli, attack):
    cli(f"{attack} -o attack.h5")
    lines = [
        "--help", "attack --help", "stepsize --norm 2 --eps 1", "sample-subspaces --like attack.h5 --dims 3 -o s.h5",
        "aggregate attack.h5 -o c.h5", "plot c.h5 -o c.png", "inspect c.h5", "certify --help",
        "predict c.h5 --dims full --success 0.5",
    ]  # fmt: skip
    script = "import sys; from advdim_cli.commands.main import run\n"
    script += f"sys.exit(any(run(line.split()) for line in {lines}) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_bash_completes_options(cli):
    assert "_ADVDIM_COMPLETE=bash_complete" in shell("advdim completion bash").stdout
    assert (
        "--norm" in shell("_ADVDIM_COMPLETE=bash_complete COMP_WORDS='advdim attack --nor' COMP_CWORD=2 advdim").stdout
    )


def test_a_closed_standard_error_does_not_spoil_the_output(cli, attack):
    cli(f"{attack} --samples 2 -o out.h5")
    assert shell("advdim aggregate out.h5 2>&- >curves.h5").returncode == 0
    assert "samples" in cli("inspect curves.h5").out


def test_a_second_run_on_one_output_is_refused_and_harms_nothing(cli, attack, monkeypatch):
    work, refusals = Attacker.work, []

    def with_a_second_run(self, samples):
        if not refusals:
            refusals.append(shell(f"advdim {attack} --samples 3 -o out.h5"))
        return work(self, samples)

    monkeypatch.setattr(Attacker, "work", with_a_second_run)
    assert len(cli.make(f"{attack} --samples 3").sample) == 3 and not Path("out.h5.partial").exists()
    assert refusals[0].returncode == 1 and "another run" in refusals[0].stderr


def test_batches_suit_wide_inputs_and_long_sweeps():
    network, wide = Logits(torch.nn.Linear(10**6, 3).requires_grad_(False)), torch.rand(2, 10**6)
    box = DeviceBox(*(torch.full((10**6,), value) for value in (0.0, 1.0, 1.0)))
    assert Classifier.prepare(network, wide, box, 0, None, "float32", False).batch_size == 8
    pacer = Pacer(guess_seconds=1, largest=100)
    pacer.record(searched=4, seconds=300)
    assert pacer.next_size(left=8) == 8
