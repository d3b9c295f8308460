"""What `model` can name."""

import ast
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor, nn

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.errors import InputError, blame
from advdim_cli.models.architectures import ARCHITECTURES, Shape, build
from advdim_cli.models.borrowing import Borrowed, private_copy
from advdim_cli.models.checkpoints import load_weights, read_checkpoint, read_weights
from advdim_cli.models.libraries import LIBRARIES
from advdim_cli.models.loaded import LoadedModel
from advdim_cli.models.options import ModelOptions, ModelSource
from advdim_cli.models.wrappers import Exported, Function, InBatchesOf, Normalised
from advdim_cli.numerics.grids import numbers
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.reading import read
from advdim_cli.store.records import Model

Weights = dict[str, Tensor] | None
_EXPORTED_BATCH = 32
"""For a program that was exported with a limit on its batch."""


def load_model(model: ModelSource, options: ModelOptions, data_shape: Callable[[bool], Shape]) -> LoadedModel:
    """A frozen network in eval mode, normalisation included. One that the caller holds is left as it is.

    A built-in architecture is sized by `data_shape`, which is told whether the network takes pictures.
    """
    path, trusted = options.get("weights"), options.get("trust_pickle", False)
    weights = read_weights(fspath(path), trusted, options.get("weights_key")) if path else None
    if isinstance(model, str | PathLike):
        loaded = _named(fspath(model), options, weights, data_shape)
    elif isinstance(model, Model):
        loaded = _from_record(model, "the model", options)
    elif callable(model):
        network = private_copy(model) if isinstance(model, nn.Module) else Borrowed(model)
        loaded = LoadedModel(network, source=_source_hash(network, set()))
    else:
        raise InputError(f"`model` must be an nn.Module, a function of a batch or a file, not a {type(model).__name__}")
    if weights and load_weights(loaded.network, weights, str(path), loaded.head_classes):
        loaded = replace(loaded, class_names=())  # They belong to the head that was replaced.

    network = loaded.network
    mean = numbers(options["mean"], "mean").tolist() if "mean" in options else loaded.mean
    std = numbers(options["std"], "std").tolist() if "std" in options else loaded.std
    if std and min(std) <= 0:
        raise InputError("`std` must be above 0")
    if mean or std:
        network = Normalised(network, mean or [0], std or [1])
    for parameter in network.parameters():
        parameter.requires_grad_(False)
    return replace(loaded, network=network.eval(), mean=None if options.keys() & {"mean", "std"} else loaded.mean)


def _named(spec: str, options: ModelOptions, weights: Weights, data_shape: Callable[[bool], Shape]) -> LoadedModel:
    (source, colon, name), (library, _, published) = spec.rpartition(":"), spec.partition(":")
    modules_before = set(sys.modules)
    if spec in ARCHITECTURES:
        loaded = _built_in(spec, weights, data_shape)
    elif spec == "-" or Path(spec).exists():
        loaded = _from_file(spec, options)
    elif colon and library in LIBRARIES:
        loaded = LIBRARIES[library](published, weights is None)
    elif colon:
        loaded = LoadedModel(_from_code(source, name))
    else:
        raise InputError(
            f"`model={spec}`: no such file; give a model file, file.py:callable, package.module:callable, "
            f"{', '.join(f'{each}:NAME' for each in LIBRARIES)}, or one of {', '.join(ARCHITECTURES)} with `weights`"
        )
    imported = (sys.modules.keys() - modules_before) | {source, _module_name(Path(source))}
    return replace(loaded, source=_source_hash(loaded.network, imported))


def _classes(weights: dict[str, Tensor], head: str) -> int | None:
    return next((len(value) for key, value in weights.items() if f".{key}".endswith(f".{head}")), None)


def _built_in(name: str, weights: Weights, data_shape: Callable[[bool], Shape]) -> LoadedModel:
    if weights is None:
        raise InputError(f"`model={name}` is an architecture; give `weights`, or a model file from 'advdim train'")
    architecture = ARCHITECTURES[name]
    shape = data_shape(architecture.smallest_side > 0)
    return LoadedModel(build(name, shape, _classes(weights, architecture.head) or 10), input_shape=shape)


def _from_file(path: str, options: ModelOptions) -> LoadedModel:
    if path.endswith(".py"):
        raise InputError(f"`model={path}`: say which function builds the network, as {path}:NAME")
    if not Path(path).is_file() or h5py.is_hdf5(path):
        return _from_record(read(path, Model), path, options)
    held = read_checkpoint(path, options.get("trust_pickle", False))
    if isinstance(held, torch.export.ExportedProgram):
        inputs = {node.name: node for node in held.graph.nodes}
        batch_size = inputs[str(held.graph_signature.user_inputs[0])].meta["val"].shape[0]
        if not isinstance(batch_size, int):
            most = held.range_constraints[batch_size.node.expr].upper
            batch_size = min(int(most), _EXPORTED_BATCH) if most.is_Integer else None
        network = Exported(held)
        return LoadedModel(InBatchesOf(network, batch_size) if batch_size else network)
    if not isinstance(held, nn.Module):
        raise InputError(f"{path} holds weights but no network; give `model=file.py:callable` and `weights={path}`")
    return LoadedModel(held)


def _from_record(record: Model, source: str, options: ModelOptions) -> LoadedModel:
    if options.keys() & {"weights", "mean", "std"}:
        raise InputError(f"{source} holds its own weights and normalisation; drop `weights`, `mean` and `std`")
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
        network,
        mean,
        std,
        record.input_shape,
        names,
        preprocessing,
        record.trained_on,
        record.regimen.get("noise"),
        digest([]),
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
