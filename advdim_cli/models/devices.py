"""Choosing a device, and what differs between devices."""

import math
import os
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from advdim_cli.data.box import Box
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.streams import Stream

CPU = torch.device("cpu")


def choose_device(wanted: str | torch.device, near: torch.device = CPU) -> torch.device:
    """`auto` is `near` if that is an accelerator, or else any CUDA device: under torchrun, one for each worker."""
    if (text := str(wanted)) == "auto":
        text = str(near) if near != CPU else "cuda" if torch.cuda.is_available() else "cpu"
    if text.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"`device={text}`: torch sees no CUDA device; use `device=cpu`")
    if text == "cuda":
        text = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    with blame(f"`device={text}` is not a device that torch knows; give auto, cpu, cuda, cuda:N or mps"):
        device = torch.device(text)
    with blame(f"the installed torch cannot compute on {text}; install a build that supports it, or use `device=cpu`"):
        one = torch.ones(1, device=device)
        (one + one).item()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return one.device


class DeviceBox(NamedTuple):
    """A `Box` as tensors."""

    low: Tensor
    high: Tensor
    scale: Tensor
    relative: Tensor | None = None
    fixed: Tensor | None = None
    steps: Tensor | None = None
    origin: Tensor | None = None
    group: Tensor | None = None


def box_on(device: torch.device, box: Box) -> DeviceBox:
    return DeviceBox(**{name: torch.from_numpy(values).to(device) for name, values in box.arrays().items()})


def normal_on(device: torch.device, stream: Stream, shape: tuple[int, ...]) -> Tensor:
    """Standard normal values. An accelerator would wait for the host's, so there `stream` only seeds its generator."""
    if device == CPU:
        return torch.from_numpy(stream.normal(math.prod(shape))).float().view(shape)
    torch.manual_seed(int(stream.integers(2**53, 1)[0]))
    return torch.randn(shape, device=device)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # oneDNN emulates bfloat16 on other processors, more slowly than it runs float32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def has_float64(device: torch.device) -> bool:
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def free_bytes(device: torch.device) -> int | None:
    """None for a device that shares the host's memory."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None


def is_out_of_memory(error: BaseException) -> bool:
    message = str(error).lower()
    return (
        isinstance(error, torch.OutOfMemoryError | MemoryError)
        or "allocate memory" in message
        or "out of memory" in message
    )
