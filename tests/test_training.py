from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from advdim_cli.models.architectures import build
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.training.batches import augment
from advdim_cli.training.recipes import choose_recipe
from helpers import ROOT, load


@pytest.mark.parametrize(
    ("name", "shape", "classes", "parameters"),
    [
        ("madry-cnn", (1, 28, 28), 10, 3_274_634),
        ("resnet9", (3, 32, 32), 10, 2_440_266),
        ("resnet50", (3, 224, 224), 1000, 25_557_032),
    ],
)
def test_networks_have_their_published_sizes(name, shape, classes, parameters):
    with torch.device("meta"):
        assert sum(each.numel() for each in build(name, shape, classes).parameters()) == parameters


def test_a_model_file_can_be_run_with_numpy_alone(mlp):
    digits, model = np.load(ROOT / "advdim_cli/data/mnist-mini.npz"), load(mlp)
    values = (digits["x_test"].reshape(1000, -1) / 255 - model.mean) / model.std
    with h5py.File(mlp) as file:
        for layer in "135":
            values = values @ file[f"weights/{layer}.weight"][()].T + file[f"weights/{layer}.bias"][()]
            values = values if layer == "5" else values.clip(0)
    assert model.test_accuracy == pytest.approx((values.argmax(axis=1) == digits["y_test"]).mean(), abs=0.0011)
    assert model.test_accuracy > 0.88


@pytest.mark.parametrize("arch", ["madry-cnn", "resnet9", "mlp", "linear"])
def test_each_network_learns_from_channels_last_arrays(cli, colour, arch):
    data = np.load(colour / "data.npz")
    np.savez("last.npz", x=data["x"].transpose(0, 2, 3, 1), y=data["y"])
    model = cli.make(f"train -d last.npz --arch {arch} --epochs 20 --no-augment", "model.h5")
    assert list(model.input_shape) == [3, 12, 12] and model.validation_accuracy > 0.9
    assert cli.make("attack -m model.h5 -d last.npz --dims full --norm 2 --eps 0").clean_error < 0.1


def test_resnet50_trains_on_an_image_folder(cli):
    for split, name, index in np.ndindex(2, 2, 4):
        folder = Path("photos", ("train", "val")[split], ("=cost $5", "né [bold]")[name])
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40 + index, 50), (200 * name, 9 * index, 0)).save(folder / f"{index}.jpg")
    model = cli.make("train -d photos --arch resnet50 --resize 32 --epochs 1", "model.h5")
    assert list(model.input_shape) == [3, 32, 32] and 0 <= model.test_accuracy <= 1
    assert "=cost $5,né [bold]" in cli("inspect model.h5").out
    attack = cli.make("attack -m model.h5 -d photos --dims full --norm 2 --eps 0")
    assert 1 - attack.clean_error == model.test_accuracy


def test_the_papers_recipe_drops_the_rate_on_a_plateau_and_keeps_the_best_weights(cli):
    np.savez("noise.npz", x=np.random.default_rng(0).uniform(size=(60, 8, 8)), y=np.arange(60) % 2)
    line = "train -d noise.npz --arch madry-cnn --recipe paper"
    model = cli.make(f"{line} --epochs 25", "long.h5")
    best = model.validation_history.argmax()
    assert model.learning_rate[0] == 1e-3 and model.learning_rate[best + 11] == pytest.approx(
        model.learning_rate[best + 10] / 10
    )
    cli(f"{line} --epochs {best + 1} -o short.h5")
    with h5py.File("long.h5") as long, h5py.File("short.h5") as short:
        assert (long["weights/9.weight"][()] == short["weights/9.weight"][()]).all()
    cli.refuses("train -d noise.npz --arch mlp --recipe paper -o x.h5", "--recipe fast")


def test_the_papers_settings():
    found = [choose_recipe("paper", name, 10**5, None) for name in ("madry-cnn", "resnet9", "resnet50")]
    assert [(each.epochs, each.batch_size, each.learning_rate) for each in found] == [
        (100, 1024, 1e-3),
        (160, 512, 0.1),
        (100, 4096, 1),
    ]


def test_augmentation_shifts_and_mirrors():
    pictures = torch.zeros(400, 2, 16, 16)
    pictures[:, 1, 8, 3] = 1
    _, channels, rows, columns = augment(pictures, Stream(0, Purpose.TRAINING)).nonzero().T.tolist()
    assert (set(channels), set(rows), set(columns)) == ({1}, set(range(6, 11)), {*range(1, 6), *range(10, 15)})
