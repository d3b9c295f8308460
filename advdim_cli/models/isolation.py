"""torch's global state: set as advdim needs it for the length of a call, and then put back."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from advdim_cli.models.devices import CPU


def _precision_switches() -> list[Any]:
    """Each parent stands before those that inherit from it."""
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    return [backends, backends.cuda.matmul, cudnn, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn]


def use_true_float32() -> None:
    """TF32 keeps 10 bits, which can swamp a small perturbation."""
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    # The newer switches override those two where the user's code has set them.
    for each in _precision_switches():
        each.fp32_precision = "ieee"


@contextmanager
def _kept_precision() -> Iterator[None]:
    settings = [each.fp32_precision for each in _precision_switches()]
    # torch refuses to read an older switch that a newer one contradicts, which leaves it at its default.
    tf32, matmul = True, "highest"
    with suppress(RuntimeError):
        tf32 = torch.backends.cudnn.allow_tf32
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = tf32
        torch.set_float32_matmul_precision(matmul)
        for each, setting in zip(_precision_switches(), settings, strict=True):
            each.fp32_precision = "none"  # What was inherited stays so.
            if each.fp32_precision != setting:
                each.fp32_precision = setting


@contextmanager
def isolated() -> Iterator[None]:
    """torch's defaults within, whatever the caller has set, as under autocast or no_grad in a training loop."""
    with ExitStack() as stack:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        devices = range(torch.accelerator.device_count()) if accelerator else []
        stack.enter_context(torch.random.fork_rng(devices, device_type=accelerator.type if accelerator else "cuda"))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
        stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        if torch.cuda.is_available():
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        stack.enter_context(_kept_precision())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", *([accelerator.type] if accelerator else [])):
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        torch.set_default_dtype(torch.float32)
        torch.manual_seed(0)  # Any weight that the user's code leaves random is at least the same in every run.
        yield
