"""ONNX files: as a torch network where onnx2torch agrees with onnxruntime, and otherwise as scores alone."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advdim_cli.errors import InputError, blame, describe, require_extra
from advdim_cli.models.loaded import LoadedModel
from advdim_cli.models.wrappers import InBatchesOf
from advdim_cli.numerics.broadcasting import Shape
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.reporting import log
from advdim_cli.store.fingerprint import digest

_TRIAL_ROWS, _AGREEMENT = 8, 1e-4
_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


class _Session(nn.Module):
    def __init__(self, session: Any) -> None:
        super().__init__()
        self.session = session

    def __deepcopy__(self, memo: Any) -> _Session:
        return self

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        (entry,), outputs = self.session.get_inputs(), {}
        found = self.session.run(None, {entry.name: inputs.numpy().astype(_TYPES[entry.type])})
        for declared, values in zip(self.session.get_outputs(), found, strict=True):
            # scikit-learn's converter gives each row's probabilities as a dict.
            values = (
                np.array([list(row.values()) for row in values], np.float32) if isinstance(values, list) else values
            )
            if values.dtype.kind == "f":
                outputs[declared.name] = torch.from_numpy(values)
        return outputs


class _Converted(nn.Module):
    def __init__(self, network: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        outputs = self.network(inputs)
        return dict(zip(self.names, [outputs] if isinstance(outputs, Tensor) else outputs, strict=True))


def from_onnx(path: str, data_shape: Callable[[bool], Shape]) -> LoadedModel:
    require_extra("onnx", "onnx2torch", "onnxruntime")
    import onnxruntime

    with blame(f"cannot load {path} as an ONNX model"):
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4  # Trying a wrong shape is no error.
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    if len(entries := session.get_inputs()) != 1 or entries[0].type not in _TYPES:
        raise InputError(
            f"{path} takes {', '.join(f'{each.name} ({each.type})' for each in entries)}; advdim passes one float "
            "tensor"
        )
    rows, *sides = (side if isinstance(side, int) and side > 0 else 0 for side in entries[0].shape)
    shape = tuple(sides) if all(sides) else data_shape(len(sides) == 3)
    network = _converted(path, _Session(session), (rows or _TRIAL_ROWS, *shape))
    source = digest(Path(path).read_bytes())
    return LoadedModel(
        InBatchesOf(network, rows) if rows else network, input_shape=shape if all(sides) else None, source=source
    )


def _converted(path: str, runtime: _Session, shape: Shape) -> nn.Module:
    import onnx
    import onnx2torch

    noise = torch.from_numpy(Stream(0, Purpose.PROBE).normal(math.prod(shape))).float().view(shape)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            names = [each.name for each in runtime.session.get_outputs()]
            network = _Converted(onnx2torch.convert(onnx.load(path)), names).eval()
            for trial in (noise.sigmoid(), noise, 100 * noise.abs()):
                found = network(trial)
                for name, expected in runtime(trial).items():
                    torch.testing.assert_close(
                        found[name], expected, rtol=0, atol=_AGREEMENT * float(expected.abs().max())
                    )
    except Exception as error:  # The converter lacks many operators, and may fail in any way.
        log.info("%s cannot be converted to torch (%s), so it is attacked from its scores", path, describe(error))
        return runtime
    return network
