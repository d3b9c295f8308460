"""Weights as users save them."""

import pickle
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advdim_cli.errors import InputError, blame
from advdim_cli.store.reading import open_input

_NESTS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
_WRAPPERS = ("module", "_orig_mod")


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
            _require_trust(trust_pickle, f"{path} is a TorchScript program")
            return torch.jit.load(stream, map_location="cpu")
        if members & {"archive_format", "serialized_exported_program.json"}:
            _require_trust(trust_pickle, f"{path} is an exported program")
            return torch.export.load(stream)
        try:
            return torch.load(stream, map_location="cpu", weights_only=not trust_pickle)
        except pickle.UnpicklingError:
            _require_trust(trust_pickle, f"{path} holds pickled objects other than weights")
            raise


def _impostor(head: bytes) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run 'git lfs pull'"
    if head.lstrip().startswith(b"<"):
        return "it is an HTML page; download the file again"
    return "it is neither safetensors nor a file from torch.save"


def _require_trust(trust_pickle: bool, what: str) -> None:
    if not trust_pickle:
        raise InputError(f"{what}, which can run code; give --trust-pickle if you trust its source")


def read_weights(path: str, trust_pickle: bool) -> dict[str, Tensor]:
    held = read_checkpoint(path, trust_pickle)
    while True:
        if isinstance(held, nn.Module):
            held = held.state_dict()
        if not isinstance(held, Mapping):
            raise InputError(f"{path} holds no state dict, but a {type(held).__name__}")
        nest = next((key for key in _NESTS if isinstance(held.get(key), Mapping | nn.Module)), None)
        if nest is None:
            break
        held = held[nest]
    if not any(isinstance(value, Tensor) for value in held.values()):
        raise InputError(f"{path} holds no state dict under any of {', '.join(_NESTS)}; its keys are {_some(held)}")
    return {_unwrapped(str(key)): value for key, value in held.items()}


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _some(keys: Iterable[Any]) -> str:
    names = [str(key) for key in keys]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def load_weights(network: nn.Module, weights: dict[str, Tensor], source: str) -> None:
    """Load strictly, allowing for the prefixes that wrappers put on every key."""
    expected = network.state_dict()
    own_key = {_unwrapped(key): key for key in expected}
    prefixes = {key.partition(".")[0] for key in weights}
    if (
        len(prefixes) == 1
        and (inner := {key.partition(".")[2]: weights[key] for key in weights}).keys() == own_key.keys()
    ):
        weights = inner
    # Checkpoints older than this counter lack it, and evaluation does not use it.
    missing = [key for key in own_key if key not in weights and not key.endswith("num_batches_tracked")]
    unexpected = [key for key in weights if key not in own_key]
    if missing or unexpected:
        found = [f"{what}: {_some(keys)}" for what, keys in (("missing", missing), ("unexpected", unexpected)) if keys]
        raise InputError(f"{source} does not fit the network; {'; '.join(found)}")
    try:
        network.load_state_dict({**expected, **{own_key[key]: value for key, value in weights.items()}})
    except RuntimeError as error:
        raise InputError(f"{source} does not fit the network; {' '.join(str(error).split()[5:])[:600]}") from error
