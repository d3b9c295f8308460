"""Weights as users save them."""

import argparse
import pickle
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advdim_cli.errors import InputError, blame
from advdim_cli.models.old_checkpoints import NUMPY_SCALAR, read_old_checkpoint
from advdim_cli.store.reading import open_input

_NESTS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
_WRAPPERS = ("module", "_orig_mod")
_HARMLESS: list[Any] = [
    argparse.Namespace, np.dtype, NUMPY_SCALAR, (NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    *{type(np.dtype(code)) for code in "?bhilqefd"},
]  # fmt: skip
"""Plain values that training scripts save beside the weights."""


def read_checkpoint(path: str, trust_pickle: bool) -> Any:
    """A state dict, something that holds one, a module, or an exported program."""
    with open_input(path) as stream, blame(f"{path} is not a checkpoint, or is damaged"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        head = stream.read(64)
        if head[8:9] == b"{" and head[4:8] == bytes(4):
            from safetensors.torch import load

            return load(head + stream.read())
        if not head.startswith((b"PK", b"\x80")):
            raise InputError(f"{path} is not a checkpoint: {_impostor(head)}")
        members = {Path(name).name for name in zipfile.ZipFile(stream).namelist()} if head[:2] == b"PK" else set()
        stream.seek(0)
        if "constants.pkl" in members:
            require_trust(trust_pickle, f"{path} is a TorchScript program")
            # torch 2.16 dropped the public name, torch.jit.load.
            return torch.jit._serialization.load(stream, map_location="cpu")
        if members & {"archive_format", "serialized_exported_program.json"}:
            require_trust(trust_pickle, f"{path} is an exported program")
            return torch.export.load(stream)
        try:
            if not members and not trust_pickle:
                return read_old_checkpoint(stream.read())
            with torch.serialization.safe_globals(_HARMLESS):
                return torch.load(stream, map_location="cpu", weights_only=not trust_pickle)
        except pickle.UnpicklingError:
            require_trust(trust_pickle, f"{path} holds pickled objects other than weights")
            raise


def _impostor(head: bytes) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run 'git lfs pull'"
    if head.lstrip().startswith(b"<"):
        return "it is an HTML page; download the file again"
    return "it is neither safetensors nor a file from torch.save"


def require_trust(trust_pickle: bool, what: str) -> None:
    if not trust_pickle:
        raise InputError(f"{what}, which can run code; give `trust_pickle` if you trust its source")


def saved_arguments(checkpoint: Any) -> dict[str, Any]:
    """The constructor's, which Lightning saves beside the weights."""
    saved = checkpoint.get("hyper_parameters", {}) if isinstance(checkpoint, Mapping) else {}
    saved = saved if isinstance(saved, Mapping) else getattr(saved, "__dict__", {})
    return {str(key): value for key, value in saved.items() if not str(key).startswith("_")}


def find_weights(held: Any, path: str, key: str | None) -> dict[str, Tensor]:
    """`key` names the entry, or the common prefix, of the state dict that is wanted."""
    while True:
        held = held[0] if isinstance(held, list | tuple) and len(held) == 1 else held
        held = held.state_dict() if isinstance(held, nn.Module) else held
        if not isinstance(held, Mapping):
            raise InputError(f"{path} holds no state dict, but a {type(held).__name__}")
        nests = {str(name): value for name, value in held.items() if isinstance(value, Mapping | nn.Module)}
        if key in nests:
            held, key = nests[str(key)], None
        elif (nest := _only_nest(nests, path)) is not None:
            held = nests[nest]
        else:
            break
    if not any(isinstance(value, Tensor) for value in held.values()):
        raise InputError(f"{path} holds no state dict under any of {', '.join(_NESTS)}; its keys are {_some(held)}")
    weights = {_unwrapped(str(name)): value for name, value in held.items()}
    if key and not (weights := _under(key, weights)):
        raise InputError(f"`weights_key={key}` is no entry of {path} and no prefix of its keys")
    return weights


def _tensors(entry: Any) -> list[Tensor]:
    values = (entry.state_dict() if isinstance(entry, nn.Module) else entry).values()
    return [value for value in values if isinstance(value, Tensor) and value.ndim]


def _only_nest(nests: dict[str, Any], path: str) -> str | None:
    """The entry with the weights, unless another holds different ones of the same shapes, as an average does."""
    filled = {name: tensors for name, entry in nests.items() if (tensors := _tensors(entry))}
    chosen = next((name for name in _NESTS if name in nests), next(iter(filled), None))
    shapes = {name: [each.shape for each in tensors] for name, tensors in filled.items()}
    others = [
        name
        for name, tensors in filled.items()
        if chosen in filled and (shapes[name] == shapes[chosen] or chosen not in _NESTS) and name != chosen
        and not (shapes[name] == shapes[chosen] and all(map(torch.equal, tensors, filled[chosen], strict=True)))
    ]  # fmt: skip
    if others:
        raise _several(path, [str(chosen), *others])
    return chosen


def _several(path: str, names: list[str]) -> InputError:
    return InputError(f"{path} holds several sets of weights ({_some(names)}); choose one with `weights_key`")


def _under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(f"{prefix}."): value for key, value in weights.items() if key.startswith(f"{prefix}.")}


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _some(keys: Iterable[Any]) -> str:
    names = [str(key) for key in keys]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def load_weights(network: nn.Module, weights: dict[str, Tensor], source: str, classes: int) -> bool:
    """Load strictly, allowing for the prefixes that wrappers put on keys.

    Layers with `classes` outputs take the checkpoint's number instead. Returns whether any did.
    """
    expected = network.state_dict()
    # Published DenseNets spell norm1 as norm.1. Checkpoints older than the counter lack it, and evaluation needs none.
    own_key = {_unwrapped(key): key for key in expected}
    dotless = {key.replace(".", ""): key for key in own_key}
    needed = {key for key in own_key if not key.endswith("num_batches_tracked")}

    def respelled(given: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            key if key in own_key else dotless.get(key.replace(".", ""), key): value for key, value in given.items()
        }

    if not needed <= respelled(weights).keys():
        inner = {prefix: respelled(_under(prefix, weights)) for prefix in {key.partition(".")[0] for key in weights}}
        if len(fitting := sorted(prefix for prefix, each in inner.items() if needed <= each.keys())) > 1:
            raise _several(source, fitting)
        weights = inner[fitting[0]] if fitting else weights
    weights = respelled(weights)
    missing = [key for key in own_key if key in needed and key not in weights]
    # A loss that was saved with the network is no part of it.
    unexpected = [key for key in weights if key not in own_key and not key.startswith(("criterion.", "loss"))]
    if missing or unexpected:
        found = [f"{what}: {_some(keys)}" for what, keys in (("missing", missing), ("unexpected", unexpected)) if keys]
        raise InputError(f"{source} does not fit the network; {'; '.join(found)}")
    resized = False
    for key, value in ((own_key[key], value) for key, value in weights.items() if key in own_key):
        before = expected[key].shape
        if before[:1] == (classes,) and value.shape != before and value.shape[1:] == before[1:]:
            owner, _, name = key.rpartition(".")
            setattr(network.get_submodule(owner), name, nn.Parameter(torch.empty(value.shape)))
            resized = True
        expected[key] = value  # The network's own dict carries the versions of its layers.
    try:
        network.load_state_dict(expected)
    except RuntimeError as error:
        raise InputError(f"{source} does not fit the network; {' '.join(str(error).split()[5:])[:600]}") from error
    return resized
