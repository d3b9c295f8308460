"""Hashes of content, and the stamp that says how an output was made."""

import hashlib
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from advdim_cli import __version__
from advdim_cli.store.schema import Record
from advdim_cli.store.writing import jsonable

_PROBE_TOLERANCE = 1e-4


def digest(*parts: Any) -> str:
    """A hash of arrays, bytes, JSON values, and dicts of those."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, dict):
            state.update("".join(digest(key, part[key]) for key in sorted(part)).encode())
        elif isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(part if isinstance(part, bytes) else json.dumps(jsonable(part)).encode())
        state.update(b"\0")
    return state.hexdigest()[:32]


def content(record: Record, with_rows: bool = False) -> str:
    """A hash of what a record holds, whatever its file is called and whenever it was made."""
    values = {key: getattr(record, key) for key, slot in record.slots().items() if slot.place != "rows"}
    for key in record.arrays().keys() - values.keys() if with_rows else ():
        values[key] = [digest(row) for row in getattr(record, key)]
    return digest({key: value for key, value in values.items() if key not in Record.slots()})


def same_probe(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two models gave the same outputs on the probe batch.

    Outputs are compared, not hashed, because their last bits change with the processor and its thread count.
    """
    scale = np.abs(first).max(initial=0)
    return len(first) == len(second) and np.allclose(first, second, rtol=0, atol=_PROBE_TOLERANCE * scale)


@dataclass(frozen=True)
class Stamp:
    """Everything that decides an output, and the device, which does not."""

    command: str
    options: dict[str, Any]
    inputs: dict[str, Any] = field(default_factory=dict)
    probe: Sequence[float] = ()
    device: str = "cpu"

    @property
    def fingerprint(self) -> str:
        return digest(self.command, self.options, self.inputs, __version__)

    def matches(self, fingerprint: str, provenance: dict[str, Any]) -> bool:
        return fingerprint == self.fingerprint and same_probe(self.probe, provenance.get("probe", ()))

    def on[R: Record](self, record: R) -> R:
        return replace(record, fingerprint=self.fingerprint, provenance=jsonable(self.provenance()))

    def provenance(self) -> dict[str, Any]:
        libraries = {name: sys.modules[name].__version__ for name in ("numpy", "h5py", "torch") if name in sys.modules}
        return {
            "command": self.command,
            "options": self.options,
            "inputs": self.inputs,
            "probe": list(self.probe),
            "versions": {"advdim": __version__, "python": sys.version.split()[0], **libraries},
            "device": self.device,
        }
