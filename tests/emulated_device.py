"""A second device that holds real values, and is as strict as the strictest accelerator.

It raises when a host tensor meets one of its own, as CUDA does, and on float64, as Apple's MPS does. It counts its
operations, and the reads for which a host would have to wait. Importing this changes torch for the whole process.
"""

from collections import Counter

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("emulated")
torch.emulated.get_rng_state = lambda device: torch.get_rng_state()
torch.emulated.set_rng_state = lambda state, device: None
torch.emulated.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE = torch.device("emulated:0")
counts = Counter()

aten = torch.ops.aten
_COPIES = {aten.copy_, aten._to_copy, aten._copy_from, aten._copy_from_and_resize}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_SHAPED_BY_VALUES = {
    aten.nonzero,
    aten.masked_select,
    aten._unique2,
    aten.bincount,
    aten._local_scalar_dense,
    aten.equal,
}


class Emulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128):
            raise TypeError("the emulated device has no float64")
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, *args, **(kwargs or {}))

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def __repr__(self):
        return f"Emulated({self.held})"


def _run(func, *args, **kwargs):
    kind, tensors = func.overloadpacket, [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
    # As on CUDA, a host tensor may be a number, or an index into a tensor of the device.
    indices = [each for each in args[1] if each is not None] if kind in _INDEXING else []
    allowed = indices if indices and isinstance(args[0], Emulated) else []
    strangers = [
        each
        for each in tensors
        if not isinstance(each, Emulated) and each.ndim and not any(each is one for one in allowed)
    ]
    if strangers and kind not in _COPIES:
        raise RuntimeError(f"expected all tensors of {func} to be on the same device, but found emulated and cpu")

    leaves = (kwargs.get("device") or DEVICE).type == "cpu"
    read = leaves or (kind is aten.copy_ and not isinstance(args[0], Emulated))
    counts["reads"] += read or kind in _SHAPED_BY_VALUES or any(each.dtype == torch.bool for each in indices)
    counts["operations"] += not func.is_view and "empty" not in str(kind) and kind is not aten._unsafe_view

    def on_host(value):
        return (
            value.held
            if isinstance(value, Emulated)
            else torch.device("cpu")
            if isinstance(value, torch.device)
            else value
        )

    def on_device(value):
        if not torch.is_tensor(value) or leaves:
            return value
        changed = next((each for each in tensors if on_host(each) is value and func._schema.is_mutable), None)
        return Emulated(value) if changed is None else changed

    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, True):
        return tree_map(on_device, func(*tree_map(on_host, args), **tree_map(on_host, kwargs)))


def _copy_from(source, destination, non_blocking=False):
    getattr(destination, "held", destination).copy_(getattr(source, "held", source))
    return destination


_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
for _factory in (
    aten.empty.memory_format, aten.empty_strided.default, aten.arange.default, aten.arange.start,
    aten.arange.start_step, aten.eye.default, aten.eye.m, aten.linspace.default,
):  # fmt: skip
    _kernels.impl(_factory, lambda *args, func=_factory, **kwargs: _run(func, *args, **kwargs), "PrivateUse1")
