"""Data as users save it gives the result of clean arrays, or a message that names the cause."""

import struct
from pathlib import Path
from types import SimpleNamespace

import filelock
import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from advdim_cli.data.catalogue import open_dataset
from advdim_cli.data.dataset import Preprocessing, Request
from advdim_cli.data.images import read_image
from advdim_cli.subspaces.mask import read_mask
from helpers import LinearCase


@pytest.fixture
def arrays(colour):
    data = np.load(colour / "data.npz")
    return data["x"][:30], data["y"][:30]


@pytest.fixture
def attack(colour):
    return f"attack -m helpers:small_cnn --weights {colour}/weights.pt --dims 200 --norm 2"


FORMS = {
    "float64": lambda x, y: (x / 255, y.astype(np.uint8)),
    "channels last": lambda x, y: (x.transpose(0, 2, 3, 1), y.astype(float)),
    "column of labels": lambda x, y: (np.asfortranarray(x), y[:, None]),
    "one-hot": lambda x, y: ((x / 255).astype(">f4"), np.eye(3)[y]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_arrays(cli, arrays, attack, form):
    np.savez("clean.npz", x=arrays[0], y=arrays[1])
    x, y = FORMS[form](*arrays)
    np.savez_compressed("saved.npz", x=x, y=y)
    with h5py.File("saved.hdf5", "w") as file:
        file["x"], file["y"] = x, y
    expected = cli.make(f"{attack} --samples 6 -d clean.npz", "clean.h5").distance
    for name in ("saved.npz", "saved.hdf5"):
        np.testing.assert_allclose(cli.make(f"{attack} --samples 6 -d {name} --no-cache").distance, expected, rtol=1e-3)


@pytest.mark.parametrize("shape", [(28, 28), (28, 28, 1), (784,)])
def test_grey_pictures_with_any_axes(cli, mlp, shape):
    line = f"attack -m {mlp} --index 0:5 --dims 300 --norm inf"
    digits = np.load(Path(__file__).parents[1] / "advdim_cli/data/mnist-mini.npz")
    np.savez("digits.npz", x=digits["x_test"].reshape(-1, *shape), y=digits["y_test"])
    assert (cli.make(f"{line} -d digits.npz").distance == cli.make(f"{line} -d mnist-mini").distance).all()


def test_an_ambiguous_layout_is_asked_for(cli):
    LinearCase((6, 6, 3))
    Path("flat.py").write_text(
        "from torch import nn\ndef build():\n    return nn.Sequential(nn.Flatten(), nn.Linear(108, 2))"
    )
    line = "attack -m flat.py:build --weights linear.pt -d data.npz --dims full --norm 2"
    cli.refuses(f"{line} -o out.h5", "--layout")
    assert cli.make(f"{line} --layout keep").clean_error == 0


def test_bytes_keep_their_units_when_bounds_are_given(cli, colour, attack):
    line = f"{attack} -d {colour}/data.npz --samples 5"
    np.testing.assert_allclose(
        cli.make(f"{line} --bounds 0,255 --std 255").distance / 255, cli.make(line).distance, rtol=0.01
    )


def spoiled(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x, y: {"x": x.astype(float), "y": y}, "outside the bounds 0,1"),
        (lambda x, y: {"x": (x / 255 - 0.5) / 0.25, "y": y}, "--mean"),
        (lambda x, y: {"x": spoiled(x / 255, (17, 0, 0, 0), np.nan), "y": y}, "sample 17"),
        (lambda x, y: {"x": x[:0], "y": y[:0]}, "empty"),
        (lambda x, y: {"x": x, "y": spoiled(y, 4, 3)}, "sample 4"),
        (lambda x, y: {"x": x, "y": spoiled(y, 6, -1)}, "sample 6"),
        (lambda x, y: {"x": x, "y": spoiled(y, 8, 0.5)}, "sample 8"),
        (lambda x, y: {"x": x, "y": y[1:]}, "30 samples"),
        (lambda x, y: {"x": x, "y": np.array(["ant", "bee"])[y % 2]}, "--classes"),
        (lambda x, y: {"x": x / 255 + 1.7e9, "y": y}, "float32 cannot resolve"),
        (lambda x, y: {"x": x.astype(object), "y": y}, "cannot read"),
        (lambda x, y: {"images": x, "data": x, "labels": y}, "holds images, data, labels"),
        (lambda x, y: {"x": x[:, :2], "y": y}, "does not take"),
    ],
)
def test_faulty_arrays(cli, arrays, attack, spoil, words):
    np.savez("data.npz", **spoil(*arrays))
    cli.refuses(f"{attack} -d data.npz -o out.h5", words)


def test_per_feature_bounds_in_each_form(cli):
    case = LinearCase((4, 10))
    low, high = np.array([0, -1, 0, -2]), np.array([1, 2, np.inf, 1])
    np.savez("b.npz", low=low, high=high)
    np.save("b.npy", np.stack([low, high])[..., None].repeat(10, axis=2))
    rows = "".join(f'"probe, {i}", {b}, {a}\r\n' for i, (a, b) in enumerate(zip(low, high, strict=True)))
    Path("b.csv").write_text(f"\ufeffName,High, low\r\n{rows}\r\n", newline="")
    results = [
        cli.make(f"attack {case.options} --dims 9 --norm 1 --bounds b.{form} --save-examples")
        for form in ("npz", "npy", "csv")
    ]
    assert len({result.fingerprint for result in results}) == 1
    examples = results[0].examples[:, 0]
    assert (examples >= low[:, None]).all() and (examples <= high[:, None]).all() and examples.min() < 0
    Path("b.csv").write_text("low,high\n0,1\n0,1,5\n")
    cli.refuses(f"attack {case.options} --dims 9 --norm 1 --bounds b.csv -o x.h5", "row 3")


def write_folder(x, y, names, root="photos"):
    for index, (pixels, label) in enumerate(zip(x, y, strict=True)):
        if names[label]:
            Path(root, names[label]).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels.transpose(1, 2, 0))
            mode, suffix = [("RGB", "png"), ("RGBA", "PNG"), ("CMYK", "tiff"), ("RGB", "bmp")][index % 4]
            image.convert(mode).save(Path(root, names[label], f"{index:03}.{suffix}"))


def test_a_folder_reads_as_its_arrays_do(cli, arrays, attack):
    x, y = arrays
    write_folder(x, y, ["ant", "bee", "cat"])
    for litter in ("photos/.DS_Store", "photos/ant/._000.png", "photos/bee/Thumbs.db"):
        Path(litter).write_text("litter")
    Path("photos/.ipynb_checkpoints").mkdir()
    np.savez("sorted.npz", x=x[y.argsort(kind="stable")], y=np.sort(y))
    from_folder = cli.make(f"{attack} -d photos --samples 9")
    assert len(set(from_folder.label)) == 3  # Drawn at random, although the folder is sorted by class.
    assert (from_folder.distance == cli.make(f"{attack} -d sorted.npz --samples 9").distance).all()


def test_a_folder_with_some_of_the_classes(cli, arrays, attack):
    write_folder(*arrays, ["n00000009", None, "n00000001"])
    cli.refuses(f"{attack} -d photos -o out.h5", "--classes")
    Path("names.txt").write_text("\ufeffn00000009 ant, emmet\r\nn00000005 bee\r\nn00000001 cat\r\n\r\n", newline="")
    result = cli.make(f"{attack} -d photos --classes names.txt")
    assert list(result.label) == [2] * 10 + [0] * 10 and result.clean_error == 0


def test_wordnet_ids_map_to_imagenets_indices(cli):
    pytest.importorskip("timm")
    write_folder(np.zeros((2, 3, 8, 8), np.uint8), [0, 1], ["n01443537", "n15075141"])
    torch.save({"1.weight": torch.randn(1000, 192), "1.bias": torch.arange(1000.0)}, "w.pt")
    assert list(cli.make("attack -m linear --weights w.pt -d photos --dims 1 --norm 2 --eps 0").label) == [1, 999]


def test_mixed_sizes_and_broken_images(cli, arrays, attack):
    write_folder(*arrays, ["0", "1", "2"])
    Image.open("photos/0/000.png").resize((24, 30)).save("photos/0/large.png")
    cli.refuses(f"{attack} -d photos -o out.h5", "large.png", "--resize")
    assert len(cli.make(f"{attack} -d photos --resize 12 --eps 0").sample) == 31
    Path("photos/1/cut.png").write_bytes(Path("photos/0/000.png").read_bytes()[:90])
    cli.refuses(f"{attack} -d photos --resize 12 -o x.h5", "cut.png")


def test_grey_deep_and_turned_images(tmp_path):
    grey = np.arange(12, dtype=np.uint8).reshape(3, 4) * 20
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(grey[::-1, ::-1]).save(tmp_path / "turned.png", exif=exif)
    for name in ("grey.png", "deep.png", "turned.png"):
        assert (read_image(tmp_path / name, Preprocessing()) == np.stack([grey] * 3)).all()


def test_a_grey_model_reads_a_folder_and_a_torchvision_root(cli, mlp):
    digits = np.load(Path(__file__).parents[1] / "advdim_cli/data/mnist-mini.npz")
    x, y = digits["x_test"][:40], digits["y_test"][:40]
    write_folder(np.stack([x] * 3, axis=1), y, "0123456789", "root/imagenet/val")
    Path("root/MNIST/raw").mkdir(parents=True)
    for split in ("train", "t10k"):
        Path(f"root/MNIST/raw/{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 40, 28, 28) + x.tobytes()
        )
        Path(f"root/MNIST/raw/{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 40) + y.tobytes())
    line = f"attack -m {mlp} --dims full --norm 2 --data-root root"
    expected = cli.make(f"{line} -d mnist-mini --index 0:40").distance
    np.testing.assert_allclose(cli.make(f"{line} -d mnist").distance, expected, rtol=0.02)
    np.testing.assert_allclose(cli.make(f"{line} -d imagenet").distance, expected[y.argsort(kind="stable")], rtol=0.02)


def netcdf(x, y):
    xarray = pytest.importorskip("xarray")
    arrays = {"x": (("sample", "c", "h", "w"), x), "y": ("sample", y)}
    xarray.Dataset(arrays).to_netcdf("saved.h5", engine="h5netcdf")


def hdf5(names=("x", "y"), labels=lambda y: y, **options):
    def save(x, y):
        with h5py.File("saved.h5", "w") as file:
            file.create_dataset(names[0], data=x, **options)
            file[names[1]] = labels(y)
            file.create_dataset("never written", (10**6,), "f4")

    return save


@pytest.mark.parametrize(
    "save",
    [
        netcdf, hdf5(("X", "Y")), hdf5(("X_test", "y_test")), hdf5(("images", "labels"), scaleoffset=0),
        hdf5(labels=lambda y: np.array([b"ant", b"bee", b"cat"])[y]),
        hdf5(compression="szip" if "szip" in h5py.filters.encode else "lzf"),
    ],
)  # fmt: skip
def test_other_names_labels_and_storage(cli, arrays, attack, save):
    save(*arrays)
    found = cli.make(f"{attack} -d saved.h5 --eps 0 --save-examples")
    assert (found.label == arrays[1]).all() and (np.round(found.clean * 255) == arrays[0]).all()


def test_an_array_without_labels_is_not_called_damaged(cli, arrays, attack):
    np.save("x.npy", arrays[0])
    cli.refuses(f"{attack} -d x.npy -o out.h5", "has no labels")


@pytest.mark.parametrize(
    "text",
    [
        "min,max,scale\n" + "-0.5,1.5,2\n" * 40,
        "low;high;scale\n" + "-0,5;1,5;2\n" * 40,
        "Low\tHigh\tscale\n" + "-.5\t1.5\t2\n" * 40,
    ],
)
def test_bounds_as_spreadsheets_save_them(cli, text):
    Path("b.csv").write_text(text)
    line = f"attack {LinearCase().options} --dims 9 --norm 2 --eps 0 --bounds b.csv"
    found = cli.make(line)
    assert list(found.bounds) == [-0.5, 1.5] and found.box_width == 1
    Path("b.csv").write_text("from,to,scale\n" + "0,1,2\n" * 40)
    cli.refuses(f"{line} -o x.h5", "from, to")
    Path("b.csv").write_text("low\thigh\n" + "0\t1,500\n" * 40)
    cli.refuses(f"{line} -o x.h5", "1,500 could be")


def test_a_class_list_that_does_not_fit_is_not_passed_over(cli, arrays, attack):
    write_folder(*arrays, ["ant", "bee", "cat"])
    Path("photos/classes.txt").write_text("ant\ncats\nbee\n")
    cli.refuses(f"{attack} -d photos -o out.h5", "classes.txt must name 'cat'")


def test_images_keep_their_depth_and_their_ink(tmp_path):
    deep = np.arange(12, dtype=np.uint16).reshape(3, 4) * 37
    for name in ("deep.png", "deep.pgm"):
        Image.fromarray(deep).save(tmp_path / name)
        np.testing.assert_allclose(read_image(tmp_path / name, Preprocessing(grey=True))[0] * 257, deep, rtol=1e-6)
    ink = np.zeros((3, 4, 4), np.uint8)
    ink[1, :, 3] = 255
    Image.fromarray(ink).save(tmp_path / "drawing.png")
    assert (read_image(tmp_path / "drawing.png", Preprocessing()) == 255 - ink[..., 3]).all()
    assert (read_mask(str(tmp_path / "drawing.png"), (3, 4)) == ink[..., 3].reshape(-1) // 255).all()
    Image.fromarray(np.where(deep > 200, 60000, 300).astype(np.uint16)).save(tmp_path / "mask.png")
    assert (read_mask(str(tmp_path / "mask.png"), (3, 4)) == (deep > 200).reshape(-1)).all()


def test_the_axis_of_channels_is_not_guessed(cli):
    line = "sample-subspaces --shape 50x6 --family mask --channels 0:2"
    cli.refuses(f"{line} -o out.h5", "--channel-axis")
    assert (cli.make(f"{line} --channel-axis last").mask.reshape(50, 6) == [1, 1, 0, 0, 0, 0]).all()


def test_images_are_neither_replaced_nor_mixed_between_shards(cli, arrays, attack):
    write_folder(*arrays, ["0", "1", "2"])
    line = f"{attack} -d photos --eps 0"
    cli.refuses(f"{line} -o photos/0/000.png", "inside the input")
    cli(f"{line} --shard 0/2 -o first.h5")
    Image.open("photos/0/003.bmp").rotate(90).save("photos/0/003.bmp")
    cli(f"{line} --shard 1/2 -o second.h5")
    cli.refuses("aggregate first.h5 second.h5 -o curves.h5", "image files")


def test_a_download_waits_for_another_workers(cli, monkeypatch):
    import torchvision

    def download(root, **options):
        with pytest.raises(filelock.Timeout):
            filelock.FileLock(Path(root, ".download.lock"), timeout=0).acquire()
        return SimpleNamespace(data=np.zeros((3, 28, 28), np.uint8), targets=[0, 1, 2], classes="abc")

    monkeypatch.setattr(torchvision.datasets, "FashionMNIST", download)
    assert len(open_dataset("fashion-mnist", None, {"data_root": "new/root"}, Request())) == 3
