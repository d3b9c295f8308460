"""What -m can name."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor, nn

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.errors import InputError, blame
from advdim_cli.models.architectures import ARCHITECTURES, Shape, build
from advdim_cli.models.checkpoints import load_weights, read_checkpoint, read_weights
from advdim_cli.models.wrappers import Function, Normalised
from advdim_cli.recipes.grids import parse_numbers
from advdim_cli.store.reading import read
from advdim_cli.store.records import Model

Weights = dict[str, Tensor] | None


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: str
    weights: str | None = None
    mean: str | None = None
    std: str | None = None
    trust_pickle: bool = False


@dataclass(frozen=True)
class LoadedModel:
    network: nn.Module
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    input_shape: Shape | None = None
    class_names: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    trained_on: str = ""
    noise: float | None = None


def load_model(options: ModelOptions, data_shape: Callable[[bool], Shape]) -> LoadedModel:
    """A frozen float32 network in eval mode, normalisation included.

    A built-in architecture is sized by `data_shape`, which is told whether the network takes pictures.
    """
    spec = options.model
    weights = read_weights(options.weights, options.trust_pickle) if options.weights else None
    source, colon, name = spec.rpartition(":")
    if spec in ARCHITECTURES:
        loaded = _built_in(spec, weights, data_shape)
    elif spec == "-" or Path(spec).exists():
        loaded = _from_file(options)
    elif colon and spec.startswith("timm:"):
        loaded = _from_timm(spec.removeprefix("timm:"), weights)
    elif source == "torchvision":
        loaded = _from_torchvision(name, weights)
    elif colon:
        loaded = LoadedModel(_from_code(source, name))
    else:
        raise InputError(
            f"-m {spec}: no such file; give a model file, file.py:callable, package.module:callable, "
            f"torchvision:NAME, timm:NAME, or one of {', '.join(ARCHITECTURES)} with --weights"
        )
    if weights is not None:
        load_weights(loaded.network, weights, str(options.weights))

    network = loaded.network
    mean = parse_numbers(options.mean, "--mean") if options.mean else loaded.mean
    std = parse_numbers(options.std, "--std") if options.std else loaded.std
    if std and min(std) <= 0:
        raise InputError("--std must be above 0")
    if mean or std:
        network = Normalised(network, mean or [0], std or [1])
    for parameter in network.parameters():
        parameter.requires_grad_(False)
    return replace(loaded, network=network.float().cpu().eval())


def _classes(weights: dict[str, Tensor], head: str) -> int | None:
    return next((len(value) for key, value in weights.items() if f".{key}".endswith(f".{head}")), None)


def _built_in(name: str, weights: Weights, data_shape: Callable[[bool], Shape]) -> LoadedModel:
    if weights is None:
        raise InputError(f"-m {name} is an architecture; give --weights, or a model file from 'advdim train'")
    architecture = ARCHITECTURES[name]
    shape = data_shape(architecture.smallest_side > 0)
    return LoadedModel(build(name, shape, _classes(weights, architecture.head) or 10), input_shape=shape)


def _from_file(options: ModelOptions) -> LoadedModel:
    path = options.model
    if path.endswith(".py"):
        raise InputError(f"-m {path}: say which function builds the network, as {path}:NAME")
    if not Path(path).is_file() or h5py.is_hdf5(path):
        if options.weights or options.mean or options.std:
            raise InputError(f"{path} holds its own weights and normalisation; drop --weights, --mean and --std")
        return from_record(read(path, Model), path)
    held = read_checkpoint(path, options.trust_pickle)
    if isinstance(held, torch.export.ExportedProgram):
        inputs = {node.name: node for node in held.graph.nodes}
        batch_size = inputs[str(held.graph_signature.user_inputs[0])].meta["val"].shape[0]
        return LoadedModel(Function(held.module(), batch_size if isinstance(batch_size, int) else None))
    if not isinstance(held, nn.Module):
        raise InputError(f"{path} holds weights but no network; give -m file.py:callable --weights {path}")
    return LoadedModel(held)


def from_record(record: Model, source: str) -> LoadedModel:
    if record.architecture not in ARCHITECTURES:
        raise InputError(f"{source} has the unknown architecture {record.architecture!r}; upgrade advdim")
    with blame(f"{source} is damaged"):
        # Built without storage, so that a false input shape fails on the weights instead of taking all memory.
        with torch.device("meta"):
            network = build(record.architecture, record.input_shape, len(record.class_name))
        network.load_state_dict({key: torch.tensor(value) for key, value in record.weights.items()}, assign=True)
    mean, std, names = (tuple(values.tolist()) for values in (record.mean, record.std, record.class_name))
    preprocessing = Preprocessing(record.resize or None, (record.crop, record.crop) if record.crop else None)
    return LoadedModel(
        network, mean, std, record.input_shape, names, preprocessing, record.trained_on, record.regimen.get("noise")
    )


def _from_code(source: str, name: str) -> nn.Module:
    with blame(f"cannot import {source}"):
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    with blame(f"{source}:{name} did not build a network"):
        builder: Any = reduce(getattr, name.split("."), module)
        network = builder if isinstance(builder, nn.Module) else builder()
    if not callable(network):
        raise InputError(f"{source}:{name} must return a torch.nn.Module, not a {type(network).__name__}")
    return network if isinstance(network, nn.Module) else Function(network)


def _import_module(name: str) -> Any:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location(f"advdim_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_torchvision(name: str, weights: Weights) -> LoadedModel:
    """NAME or NAME.WEIGHTS, such as resnet50.IMAGENET1K_V1."""
    from torchvision import models

    architecture, _, tag = name.partition(".")
    with blame(f"cannot load torchvision:{name}"):
        published = models.get_model_weights(architecture)[tag or "DEFAULT"]
        transform, names = published.transforms(), tuple(published.meta["categories"])
        if weights is None:
            network = models.get_model(architecture, weights=published)
        else:
            heads = [value for key, value in weights.items() if key.endswith("weight")]
            network = models.get_model(architecture, num_classes=len(heads[-1]))
    side = transform.crop_size[0]
    preprocessing = Preprocessing(transform.resize_size[0], (side, side), transform.interpolation.value)
    return LoadedModel(network, tuple(transform.mean), tuple(transform.std), None, names, preprocessing)


def _from_timm(name: str, weights: Weights) -> LoadedModel:
    if not importlib.util.find_spec("timm"):
        raise InputError("timm models need the timm package; run 'pip install timm'")
    import timm

    with blame(f"cannot load timm:{name}"):
        network = timm.create_model(name, pretrained=weights is None)
        if weights and (classes := _classes(weights, f"{network.pretrained_cfg['classifier']}.weight")):
            network.reset_classifier(classes)
        config = timm.data.resolve_model_data_config(network)
        names = network.pretrained_cfg.get("label_names") or ()
        if not names and network.num_classes == 1000:
            names = [text.split(",")[0] for text in timm.data.ImageNetInfo().label_descriptions()]
    crop = tuple(config["input_size"][1:])
    preprocessing = Preprocessing(int(min(crop) / config["crop_pct"]), crop, config["interpolation"])
    return LoadedModel(network, tuple(config["mean"]), tuple(config["std"]), None, tuple(names), preprocessing)
