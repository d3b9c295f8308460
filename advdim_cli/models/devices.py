"""Choosing a device and preparing it."""

import ctypes
import os
import platform
from typing import Any

import torch

from advdim_cli.data.box import Box
from advdim_cli.errors import InputError, blame

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(text: str) -> torch.device:
    """Under torchrun, `auto` and `cuda` give each worker on a machine its own GPU."""
    if text == "auto":
        text = "cuda" if torch.cuda.is_available() else "cpu"
    if text.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"--device {text}: torch sees no CUDA device; use --device cpu")
    if text == "cuda":
        text = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    with blame(f"--device {text} cannot be used; try auto, cpu, cuda or cuda:N"):
        device = torch.device(text)
        torch.zeros(1, device=device).item()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif platform.libc_ver()[0] == "glibc":
        # By default glibc unmaps each large tensor when it is freed, and the next pass pays to fault it in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    return device


def release_free_memory() -> None:
    """Between batches, give back the holes in the heap that the settings above would let add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def box_on(device: torch.device, box: Box) -> list[torch.Tensor]:
    return [torch.from_numpy(each).to(device) for each in (box.low, box.high, box.scale)]


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # oneDNN emulates bfloat16 on other processors, more slowly than it runs float32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def free_bytes(device: torch.device) -> int | None:
    """None for a device that shares the host's memory."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None


def use_true_float32(network: torch.nn.Module) -> None:
    """TF32 keeps 10 bits, which can swamp a small perturbation."""
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    # The newer switches override those two where the user's code has set them.
    backends: Any = torch.backends
    for each in (backends, backends.cuda.matmul, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn):
        each.fp32_precision = "ieee"
    # cuDNN refuses the backward pass of a recurrent layer in eval mode; torch's own kernels do not.
    torch.backends.cudnn.enabled = not any(isinstance(layer, torch.nn.RNNBase) for layer in network.modules())
