"""What torch.save wrote before version 1.6, as many published robust networks still are.

Recent versions of torch read it only by unpickling without limits. Here a file can name nothing but tensors and plain
values. It holds five pickles, of which the fourth is the saved object and the fifth lists its storages, and then those.
"""

import codecs
import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch

_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8,
    "Bool": torch.bool,
}  # fmt: skip
NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_PLAIN: dict[str, Any] = {
    **{f"{module}.{name}Storage": dtype for name, dtype in _DTYPES.items() for module in ("torch", "torch.cuda")},
    **dict.fromkeys(("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"), NUMPY_SCALAR),
    "collections.OrderedDict": OrderedDict, "collections.Counter": dict, "__builtin__.set": set,
    "argparse.Namespace": SimpleNamespace, "numpy.dtype": np.dtype, "_codecs.encode": codecs.encode,
    "torch.Size": tuple, "torch.device": torch.device,
}  # fmt: skip
"""All are built in, so a pickle cannot set their attributes."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], tensor: Callable[..., Any] = lambda *_: None) -> None:
        super().__init__(stream, encoding="latin-1")
        self._tensor = tensor
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda key, offset, shape, strides, *_: self._tensor(key, offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if f"{module}.{name}" not in _PLAIN:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return _PLAIN[f"{module}.{name}"]

    def persistent_load(self, saved: Any) -> str:
        if saved[0] != "storage" or saved[5] is not None:
            raise pickle.UnpicklingError("it holds something other than whole storages")
        self.dtypes[saved[2]] = saved[1]
        return saved[2]


def read_old_checkpoint(contents: bytes) -> Any:
    """The first reading gives None for each tensor, so a pickle that would call a tensor's methods fails there."""
    stream = io.BytesIO(contents)
    if _Unpickler(stream).load() != _MAGIC:
        raise pickle.UnpicklingError("torch.save did not write it")
    for _ in ("protocol", "system"):
        _Unpickler(stream).load()
    start, first = stream.tell(), _Unpickler(stream)
    first.load()
    storages = {}
    for key in _Unpickler(stream).load():
        dtype = first.dtypes[key]
        size = int.from_bytes(stream.read(8), "little") * dtype.itemsize
        if len(values := bytearray(stream.read(size))) < size:
            raise EOFError("it ends too early")
        storages[key] = torch.frombuffer(values, dtype=dtype) if size else torch.empty(0, dtype=dtype)

    def tensor(key: str, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
        return storages[key].as_strided(shape, strides, offset)

    stream.seek(start)
    return _Unpickler(stream, tensor).load()
