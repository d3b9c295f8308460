"""What `model` can name."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor, nn

from advdim_cli.data.dataset import Dataset, Preprocessing
from advdim_cli.data.layouts import natural_layout
from advdim_cli.data.statistics import read_statistic
from advdim_cli.errors import InputError, blame
from advdim_cli.models.architectures import ARCHITECTURES, Shape, build
from advdim_cli.models.borrowing import Borrowed, private_copy
from advdim_cli.models.checkpoints import find_weights, load_weights, read_checkpoint, saved_arguments
from advdim_cli.models.code import build_from_code, module_name, source_hash
from advdim_cli.models.estimators import from_estimator, is_estimator, is_pickled_estimator, read_estimator
from advdim_cli.models.libraries import LIBRARIES
from advdim_cli.models.loaded import LoadedModel
from advdim_cli.models.onnx_models import from_onnx
from advdim_cli.models.options import ModelOptions, ModelSource, PairingOptions
from advdim_cli.models.wrappers import Exported, Function, InBatchesOf, Normalised
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.reading import read
from advdim_cli.store.records import Model

Weights = dict[str, Tensor] | None
_EXPORTED_BATCH = 32
"""For a program that was exported with a limit on its batch."""


def load_model(model: ModelSource, options: PairingOptions, dataset: Callable[[], Dataset]) -> LoadedModel:
    """A frozen network in eval mode, normalisation included. One that the caller holds is left as it is.

    `dataset` is opened only for a model that needs its shape or its columns.
    """
    path, trusted = options.get("weights"), options.get("trust_pickle", False)
    checkpoint = read_checkpoint(fspath(path), trusted) if path else None
    weights = find_weights(checkpoint, str(path), options.get("weights_key")) if path else None

    def data_shape(needs_planes: bool) -> Shape:
        return natural_layout(dataset(), options.get("layout"), needs_planes).shape

    if isinstance(model, str | PathLike):
        loaded = _named(fspath(model), options, weights, saved_arguments(checkpoint), data_shape)
    elif isinstance(model, Model):
        loaded = _from_record(model, "the model", options)
    elif is_estimator(model):
        loaded = from_estimator(model)
    elif callable(model):
        network = private_copy(model) if isinstance(model, nn.Module) else Borrowed(model)
        loaded = LoadedModel(network, source=source_hash(network, set()))
    else:
        raise InputError(
            f"`model` must be an nn.Module, a function, an estimator or a file, not a {type(model).__name__}"
        )
    if weights and load_weights(loaded.network, weights, str(path), loaded.head_classes):
        loaded = replace(loaded, class_names=())  # They belong to the head that was replaced.

    def columns() -> tuple[str, ...]:
        return loaded.feature_names or dataset().feature_names

    network = loaded.network
    mean = read_statistic(options["mean"], "mean", columns) if "mean" in options else loaded.mean
    std = read_statistic(options["std"], "std", columns) if "std" in options else loaded.std
    if std and min(std) <= 0:
        raise InputError("`std` must be above 0")
    if mean or std:
        network = Normalised(network, mean or [0], std or [1])
    for parameter in network.parameters():
        parameter.requires_grad_(False)
    return replace(loaded, network=network.eval(), mean=None if options.keys() & {"mean", "std"} else loaded.mean)


def _named(
    spec: str,
    options: ModelOptions,
    weights: Weights,
    arguments: Mapping[str, Any],
    data_shape: Callable[[bool], Shape],
) -> LoadedModel:
    (library, _, published), modules_before = spec.partition(":"), set(sys.modules)
    code = re.fullmatch(r"(.*?):([\w.]+(?:\(.*\))?)\s*", spec, re.DOTALL)
    source = code[1] if code else ""
    if spec in ARCHITECTURES:
        loaded = _built_in(spec, weights, data_shape)
    elif os.path.isfile(os.path.join(spec, "config.json")):  # noqa: PTH113, PTH118 (Path raises on an overlong name)
        loaded = LIBRARIES["hf"](spec, True)
    elif spec == "-" or os.path.exists(spec):  # noqa: PTH110
        loaded = from_onnx(spec, data_shape) if spec.lower().endswith(".onnx") else _from_file(spec, options)
    elif published and library in LIBRARIES:
        loaded = LIBRARIES[library](published, weights is None)
    elif code:
        built = build_from_code(source, code[2], arguments)
        loaded = (
            from_estimator(built)
            if is_estimator(built)
            else LoadedModel(built if isinstance(built, nn.Module) else Function(built))
        )
    else:
        raise InputError(
            f"`model={spec}`: no such file; give a model file, file.py:callable, package.module:callable, "
            f"{', '.join(f'{each}:NAME' for each in LIBRARIES)}, or one of {', '.join(ARCHITECTURES)} with `weights`"
        )
    imported = (sys.modules.keys() - modules_before) | {source, module_name(Path(source))}
    call = code[2].partition("(")[2] if code else ""  # An argument can change a network in ways that no weight shows.
    hashed = loaded.source or source_hash(loaded.network, imported)
    return replace(loaded, source=digest(hashed, call) if call else hashed)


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
    if is_pickled_estimator(path):
        return from_estimator(read_estimator(path, options.get("trust_pickle", False)))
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
        feature_names=() if record.feature_name is None else tuple(record.feature_name.tolist()),
        label_column=record.label_column,
    )
