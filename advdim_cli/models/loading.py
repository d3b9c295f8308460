"""What -m can name."""

import ast
import importlib
import importlib.util
import sys
import sysconfig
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
from advdim_cli.models.libraries import from_timm, from_torchvision
from advdim_cli.models.wrappers import Function, InBatchesOf, Normalised
from advdim_cli.recipes.grids import parse_numbers
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.reading import read
from advdim_cli.store.records import Model

Weights = dict[str, Tensor] | None
_EXPORTED_BATCH = 32
"""For a program that was exported with a limit on its batch."""


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: str
    weights: str | None = None
    weights_key: str | None = None
    mean: str | None = None
    std: str | None = None
    trust_pickle: bool = False


@dataclass(frozen=True)
class LoadedModel:
    network: nn.Module
    mean: tuple[float, ...] | None = None
    """The model's own, which shows the units that it takes; None where the user gave one."""
    std: tuple[float, ...] | None = None
    input_shape: Shape | None = None
    class_names: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    trained_on: str = ""
    noise: float | None = None
    source: str = ""
    """A hash of the user's code."""


def load_model(options: ModelOptions, data_shape: Callable[[bool], Shape]) -> LoadedModel:
    """A frozen network in eval mode, normalisation included.

    A built-in architecture is sized by `data_shape`, which is told whether the network takes pictures.
    """
    spec = options.model
    weights = read_weights(options.weights, options.trust_pickle, options.weights_key) if options.weights else None
    source, colon, name = spec.rpartition(":")
    published, modules_before = None, set(sys.modules)
    if spec in ARCHITECTURES:
        loaded = _built_in(spec, weights, data_shape)
    elif spec == "-" or Path(spec).exists():
        loaded = _from_file(options)
    elif (colon and spec.startswith("timm:")) or source == "torchvision":
        library = from_torchvision if source == "torchvision" else from_timm
        published = library(spec.partition(":")[2], pretrained=weights is None)
        loaded = LoadedModel(
            published.network, published.mean, published.std, None, published.class_names, published.preprocessing
        )
    elif colon:
        loaded = LoadedModel(_from_code(source, name))
    else:
        raise InputError(
            f"-m {spec}: no such file; give a model file, file.py:callable, package.module:callable, "
            f"torchvision:NAME, timm:NAME, or one of {', '.join(ARCHITECTURES)} with --weights"
        )
    if weights and load_weights(loaded.network, weights, str(options.weights), published.classes if published else 0):
        loaded = replace(loaded, class_names=())  # They belong to the head that was replaced.
    imported = (sys.modules.keys() - modules_before) | {source, _module_name(Path(source))}
    loaded = replace(loaded, source=_source_hash(loaded.network, imported))

    network = loaded.network
    mean = parse_numbers(options.mean, "--mean") if options.mean else loaded.mean
    std = parse_numbers(options.std, "--std") if options.std else loaded.std
    if std and min(std) <= 0:
        raise InputError("--std must be above 0")
    if mean or std:
        network = Normalised(network, mean or [0], std or [1])
    for parameter in network.parameters():
        parameter.requires_grad_(False)
    own = not (options.mean or options.std)
    return replace(loaded, network=network.cpu().eval(), mean=loaded.mean if own else None)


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
        if not isinstance(batch_size, int):
            most = held.range_constraints[batch_size.node.expr].upper
            batch_size = min(int(most), _EXPORTED_BATCH) if most.is_Integer else None
        network = Function(held.module())
        return LoadedModel(InBatchesOf(network, batch_size) if batch_size else network)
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


def _module_name(path: Path) -> str:
    return f"advdim_user_{path.stem}"


def _import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location(_module_name(path), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _source_hash(network: nn.Module, imported: set[str]) -> str:
    """Of the user's Python files behind a network, without comments. They decide what no probe can show of it.

    Those are the files that define its layers, and any others among the `imported` modules that were not installed.
    """
    library = Path(sysconfig.get_path("stdlib"))
    defining = {type(layer).__module__ for layer in network.modules()}
    sources = []
    for name in defining | imported:
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        installed = file.is_relative_to(library) or {"site-packages", "dist-packages"} & set(file.parts)
        known = name.partition(".")[0] in ("torch", "torchvision", "timm", "advdim_cli")
        if file.suffix == ".py" and file.is_file() and not known and (name in defining or not installed):
            sources.append(ast.dump(ast.parse(file.read_bytes())))
    return digest(sorted(sources))
