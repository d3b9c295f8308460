"""The file format, and what happens to files that are in the way, damaged or hostile."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

from advdim_cli.commands.main import run
from helpers import ROOT, load

SUBSPACES = "sample-subspaces --shape 9 --dims 3"
NAMES = ["model", "subspaces", "dense", "attack", "paper", "curves", "stepsizes"]


@pytest.fixture(scope="module")
def files(mlp, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    attack = f"attack -m {mlp} -d mnist-mini --samples 3 --norm 2 --save-examples"
    for name, line in {
        "subspaces": "sample-subspaces --like {mlp} --dims 100,784 --materialize 2",
        "dense": "sample-subspaces --like {mlp} --dims 2,3 --family fast-dense --independent --materialize 2",
        "attack": attack + " -s {folder}/subspaces.h5",
        "paper": attack + " -s {folder}/dense.h5 --method paper-pgd --eps 1,9",
        "curves": "aggregate {folder}/attack.h5",
        "stepsizes": "stepsize --norm 2 --eps 1,2 --dims 3",
    }.items():
        assert run([*line.format(mlp=mlp, folder=folder).split(), "-q", "-o", f"{folder}/{name}.h5"]) == 0
    shutil.copy(mlp, folder / "model.h5")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_files_open_anywhere_and_match_the_manual(cli, files, name):
    path, manual = files / f"{name}.h5", (ROOT / "docs/file-format.md").read_text()
    with h5py.File(path) as file, xarray.open_dataset(path, engine="h5netcdf") as opened:
        assert (file.attrs["format"], file.attrs["format_version"]) == ("advdim", 1)
        section = manual.split("\n## ")[1] + manual.split(f"\n## {file.attrs['kind']}\n")[1].split("\n## ")[0]
        assert all(f"`{key}`" in section for key in file.attrs)
        items = []
        file.visititems(lambda key, item: items.append(item) if isinstance(item, h5py.Dataset) else None)
        for item in items:
            assert item.dtype not in (np.float16, bool)
            assert item.is_scale or all(len(axis) == 1 for axis in item.dims)
            assert item.is_scale or f"`{item.parent.name if item.parent != file['/'] else item.name}`" in section
        assert all(not axis.startswith("phony") for axis in opened.dims)
    for form in ("table", "json", "csv"):
        assert cli(f"inspect {path} --format {form}").out
    if shutil.which("h5dump"):
        subprocess.run(["h5dump", "-H", path], check=True, capture_output=True)


def test_caching(cli):
    cli(f"{SUBSPACES} -o out.h5")
    written = Path("out.h5").stat().st_ino
    assert "up to date" in cli(f"{SUBSPACES} -o out.h5").err
    assert Path("out.h5").stat().st_ino == written
    assert not cli(f"{SUBSPACES} -o out.h5 -q").err
    assert not cli(f"{SUBSPACES} -o out.h5 --no-cache").err
    assert not cli(f"{SUBSPACES} -o out.h5 --seed 1").err


def test_the_cache_follows_content_not_names(cli, colour):
    data = dict(np.load(colour / "data.npz"))
    line = f"attack -m helpers:small_cnn --weights {colour}/weights.pt --index 0:2 --dims 9 --norm 2 -o out.h5"
    cli(f"{line} -d {colour}/data.npz")
    np.savez_compressed("copy.npz", **data)
    assert "up to date" in cli(f"{line} -d copy.npz --batch-size 3 --device cpu -v").err
    data["x"][1, 0, 0, 0] ^= 1
    np.savez("copy.npz", **data)
    assert "up to date" not in cli(f"{line} -d copy.npz").err
    assert "up to date" not in cli(f"{line} -d copy.npz --save-examples").err


def test_other_files_are_not_replaced(cli, files):
    shutil.copy(files / "attack.h5", "attack.h5")
    with h5py.File("mine.h5", "w") as file:
        file["x"] = [1]
    before = {name: Path(name).read_bytes() for name in ("attack.h5", "mine.h5")}
    cli.refuses(f"{SUBSPACES} -o attack.h5", "kind attack", "--force")
    cli.refuses(f"{SUBSPACES} -o mine.h5", "--force")
    cli.refuses("plot attack.h5 --format png -o mine.h5", "--force")
    cli.refuses("aggregate attack.h5 -o ./attack.h5", "inputs")
    cli.refuses(f"{SUBSPACES} -o nowhere/out.h5", "directory")
    assert before == {name: Path(name).read_bytes() for name in before}
    assert cli.make(SUBSPACES, "mine.h5").kind == "subspaces"


def test_special_files_are_written_to_and_links_are_followed(cli):
    cli(f"{SUBSPACES} -o /dev/null")
    assert Path("/dev/null").is_char_device()
    os.mkfifo("fifo")
    reader = threading.Thread(target=lambda: Path("copy.h5").write_bytes(Path("fifo").read_bytes()))
    reader.start()
    cli(f"{SUBSPACES} -o fifo")
    reader.join()
    Path("link.h5").symlink_to("copy.h5")
    Path("copy.h5").chmod(0o600)
    cli(f"{SUBSPACES},4 -o link.h5")
    assert Path("fifo").is_fifo() and Path("link.h5").is_symlink()
    assert list(load("copy.h5").dim) == [3, 4] and Path("copy.h5").stat().st_mode & 0o777 == 0o600


def external_link(file):
    file["distance"] = h5py.ExternalLink("secret.h5", "/x")


def external_storage(file):
    file.create_dataset("distance", (3, 2), "f4", external=[("secret.bin", 0, 24)])


def virtual(file):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[:] = h5py.VirtualSource("secret.h5", "x", (3, 2))
    file.create_virtual_dataset("distance", layout)


@pytest.mark.parametrize(
    ("replace", "words"),
    [
        (external_link, "link"),
        (external_storage, "other files"),
        (virtual, "other files"),
        (lambda file: file.create_dataset("distance", (10**7, 10**6), "f4", chunks=(9, 9)), "declares"),
        (lambda file: file.create_dataset("distance", (3, 2), "f4"), "declares"),
        (lambda file: file.create_dataset("distance", data=np.ones((4, 2))), "wrong length"),
        (lambda file: file.create_dataset("distance", data=np.full((3, 2), np.nan)), "NaN"),
        (lambda file: file.attrs.update(format_version=2), "upgrade"),
        (lambda file: file.attrs.update(format="other"), "not one that advdim wrote"),
    ],
)
def test_hostile_files_are_refused(cli, files, replace, words):
    shutil.copy(files / "attack.h5", "bad.h5")
    with h5py.File("bad.h5", "r+") as file:
        del file["distance"]
        replace(file)
    cli.refuses("aggregate bad.h5 -o out.h5", words)


def test_joined_files_and_wrong_kinds_are_refused(cli, files):
    Path("joined.h5").write_bytes((files / "attack.h5").read_bytes() * 2)
    cli.refuses("aggregate joined.h5 -o out.h5", "bytes after")
    cli.refuses(f"aggregate {files}/curves.h5 -o out.h5", "needs attack")


@pytest.mark.parametrize("name", ["subspaces", "attack", "curves", "stepsizes"])
def test_a_damaged_file_gives_a_clear_error_or_the_same_values(files, name):
    """In a process of its own, because the HDF5 library could crash or hang on these."""
    fuzzer = subprocess.run([sys.executable, ROOT / "tests/fuzz_reader.py", files / f"{name}.h5", "400"], timeout=30)
    assert fuzzer.returncode == 0


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0", "0.4.0"])
def test_files_of_earlier_releases_open_whole(cli, release):
    folder = ROOT / "tests/released" / release
    for file in folder.glob("*.h5"):
        printed = json.loads(cli(f"inspect {file} --format json").out)
        with h5py.File(file) as stored:
            assert {key for key, item in stored.items() if "long_name" in item.attrs} == set(printed["shapes"])
    subject = f"-m {folder}/model.h5 -d {folder}/data.npz"
    cli(f"verify {folder}/attack.h5 {subject}")
    old, new = load(folder / "curves.h5"), cli.make(f"aggregate {folder}/attack.h5")
    assert np.array_equal(old.success, new.success) and old.exponent == new.exponent
    cli(f"attack {subject} -s {folder}/subspaces.h5 --norm 2 --eps 0.5 --stepsizes {folder}/stepsizes.h5 -o again.h5")
    cli(f"aggregate --worst-case {folder}/attack.h5 again.h5 -o both.h5")
    cli(f"predict {folder}/curves.h5 --dims 9 --success 0.5")
    cli(f"plot {folder}/curves.h5 {folder}/model.h5 -o old.png")
