"""Models without a wrapper, data without labels, and pictures that survive being saved."""

import csv
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import advdim_cli as advdim
from helpers import trained_cnn


@pytest.fixture
def photos(cli):
    random = np.random.default_rng(0)
    Path("photos").mkdir()
    for name in "abcd":
        Image.fromarray(random.integers(0, 255, (5, 7, 3), np.uint8)).resize((61, 47)).save(f"photos/{name}.png")
    return sorted(map(str, Path("photos").iterdir()))


def exported(folder):
    with Path(folder, "index.csv").open(encoding="utf-8") as index:
        return [(Image.open(Path(folder, row["file"])), row) for row in csv.DictReader(index)]


def test_a_transformers_folder_decides_as_its_pipeline_does_and_exported_files_fool_that(cli, photos):
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate("xyz")))
    network = transformers.ResNetForImageClassification(config).eval()
    nn.init.normal_(network.classifier[1].weight)
    network.save_pretrained("net")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 24}, image_mean=[0.4, 0.5, 0.6]).save_pretrained("net")
    pipeline = transformers.pipeline("image-classification", "net")
    cli.refuses("attack -m net -d photos --dims full --norm inf -o out.h5", "--labels predicted")
    cli("attack -m net -d photos --labels predicted --dims full --norm inf --levels 256 --save-examples -o out.h5")
    attack = advdim.load("out.h5")
    assert list(attack.class_name[attack.prediction]) == [each[0]["label"] for each in pipeline(photos)]
    cli("export out.h5 -o examples")
    assert [row["source"] for _, row in exported("examples")] == ["a.png", "b.png", "c.png", "d.png"]
    assert all(
        image.size > (24, 24) and pipeline(image)[0]["label"] != row["class"] for image, row in exported("examples")
    )


@pytest.mark.parametrize("options", ["--norm 2", "--norm inf", "--norm 1", "--norm 0", "--norm inf --eps 24/255"])
def test_every_exported_png_fools_the_model(cli, mlp, options):
    line = f"attack -m {mlp} -d mnist-mini --samples 20 --dims 50%,full {options} --save-examples"
    real, stepped = (advdim.load(cli(f"{line} {more} -o out.h5") and "out.h5") for more in ("", "--levels 256"))
    if "eps" in options:
        assert stepped.fooled.sum() >= real.fooled.sum() - 1 > 5
    else:
        ceiling = np.ceil(real.distance * 255) / 255 if "inf" in options else real.distance
        assert np.nanmedian(stepped.distance / np.where(ceiling > 0, ceiling, np.nan)) < 1.02
    cli(f"verify out.h5 -m {mlp} -d mnist-mini")
    cli("export out.h5 -o examples")
    again = cli.make(f"attack -m {mlp} -d examples --dims 1 --norm 2 --eps 0 --ignore-accuracy", "again.h5")
    assert again.clean_error == 1 and len(again.sample) == len(exported("examples")) > 5


def test_export_loses_nothing(cli, mlp):
    line = f"attack -m {mlp} -d mnist-mini --samples 2 --dims full --norm 2 --save-examples -o out.h5"
    cli(line)
    cli.refuses("export out.h5 -o examples", "--levels 256")
    cli(f"{line} --levels 256")
    for _ in range(2):
        cli("export out.h5 -o examples")
    Path("examples/notes.txt").write_text("mine")
    cli.refuses("export out.h5 -o examples --force", "other than an earlier export")
    assert Path("examples/notes.txt").exists() and not list(Path().glob(".examples*"))


class Net(nn.Sequential):
    def __init__(self, width, classes=2, activation="ReLU"):
        super().__init__(nn.Linear(5, width), getattr(nn, activation)(), nn.Linear(width, classes))


def test_literal_arguments_and_lightnings_own(cli):
    torch.manual_seed(0)
    network, x = Net(7, 3, "Tanh"), torch.randn(6, 5)
    np.save("x.npy", x)
    saved = {"width": 7, "classes": 3, "activation": "Tanh", "lr": 0.1}
    torch.save({"state_dict": network.state_dict(), "hyper_parameters": saved}, "last.ckpt")
    torch.save(network.state_dict(), "plain.pt")
    line = "attack -d x.npy --labels predicted --bounds none --dims full --norm 2"
    expected = advdim.attack(network, x, "predicted", dims=5, norm=2, bounds=None).distance
    for model in ("Net --weights last.ckpt", """'Net(7, activation="Tanh", classes=3)' --weights plain.pt"""):
        np.testing.assert_array_equal(cli.make(f"{line} -m test_other_models:{model}").distance, expected)
    cli.refuses(f"{line} -m 'test_other_models:Net(open(1))' -o out.h5", "literals")


def linear_case():
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = pd.DataFrame(np.random.default_rng(0).normal(5, 3, (40, 4)).astype(np.float32), columns=list("abcd"))
    y = np.where(x.a + x.b - x.c > 5, 4, 2)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
    x.assign(label=model.predict(x))[:10].to_csv("t.csv", index=False)
    return model, x[:10], np.abs(model.decision_function(x[:10])) / np.linalg.norm(model[1].coef_ / model[0].scale_)


def test_a_scikit_learn_pipeline_has_its_closed_form(cli):
    model, x, exact = linear_case()
    joblib.dump(model, "model.joblib")
    cli.refuses("attack -m model.joblib -d t.csv --dims full --norm 2 -o out.h5", "--trust-pickle")
    attack = cli.make("attack -m model.joblib --trust-pickle -d t.csv --dims full --norm 2")
    np.testing.assert_allclose(attack.distance[:, 0], exact, rtol=0.01)
    assert not attack.findings
    in_memory = advdim.attack(model, x[list("dcba")], model.predict(x), dims=4, norm=2)
    np.testing.assert_allclose(in_memory.distance[:, 0], exact, rtol=0.01)


def test_an_estimator_is_judged_by_its_own_predict(cli):
    from sklearn.model_selection import FixedThresholdClassifier

    model, x, _ = linear_case()
    cautious = FixedThresholdClassifier(model, threshold=0.9).fit(x, model.predict(x))
    attack = advdim.attack(cautious, x, "predicted", dims=4, norm=2, save_examples=True)
    assert (cautious.predict(pd.DataFrame(attack.examples[:, 0], columns=x.columns)) != cautious.predict(x)).all()


def test_onnx_without_a_conversion_is_attacked_from_its_scores(cli):
    from skl2onnx import to_onnx

    model, x, exact = linear_case()
    Path("model.onnx").write_bytes(to_onnx(model, x.to_numpy()).SerializeToString())
    attack = cli.make("attack -m model.onnx -d t.csv --labels predicted --dims full --norm 2")
    np.testing.assert_allclose(attack.distance[:, 0], exact, rtol=0.05)
    assert "dead-gradients" in attack.findings


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("axes", [{}, {"x": {0: "batch"}}])
def test_onnx_that_converts_has_gradients(cli, colour, axes):
    torch.onnx.export(
        trained_cnn(colour),
        (torch.zeros(1, 3, 12, 12),),
        "net.onnx",
        input_names=["x"],
        dynamic_axes=axes,
        dynamo=False,
        opset_version=17,
    )
    line = f"attack -d {colour}/data.npz --samples 3 --dims full --norm 2 --precision float32"
    found, expected = (
        cli.make(f"{line} -m net.onnx"),
        cli.make(f"{line} -m helpers:small_cnn --weights {colour}/weights.pt"),
    )
    np.testing.assert_allclose(found.distance, expected.distance, rtol=0.02)
    assert not found.findings and found.queries < 200


@pytest.mark.parametrize(("model", "extra"), [("hf:any/name", "hf"), ("net.onnx", "onnx"), ("any.joblib", "sklearn")])
def test_a_missing_extra_is_named(cli, monkeypatch, model, extra):
    monkeypatch.setattr("advdim_cli.errors.find_spec", lambda name: None)
    for name in ("net.onnx", "any.joblib"):
        Path(name).write_text("-")
    cli.refuses(f"attack -m {model} --trust-pickle -d mnist-mini --dims 1 --norm 2 -o out.h5", f".[{extra}]")
