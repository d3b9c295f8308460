"""The model as attacks see it: flat inputs of any number in, logits of unit scale out."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from advdim_cli.errors import RunError
from advdim_cli.models.devices import free_bytes, has_fast_bfloat16
from advdim_cli.models.speedups import accelerate, channels_last, input_gradient, logits_and_gradient, speedups
from advdim_cli.models.wrappers import Logits, Padded
from advdim_cli.reporting import log

_LEAST_TOLERANCE = 2e-6
_CPU_BATCH_BYTES = 2**25
_PADDED_ACTIVATION_BYTES = 2**20
_UNSEEN_BYTES_A_VALUE = 128
_HEAVY_ACTIVATION_BYTES = 2**17
"""Below this much saved for the backward pass of one sample, bfloat16 gains nothing."""

Loss = Callable[[Tensor, slice], Tensor]
"""Takes some rows' logits and their place in the whole batch; returns the number to differentiate."""


@dataclass
class Classifier:
    """`tolerance` is the margin, in units of `scale`, that an example needs so as to survive another batch size.

    `fast` is the stand-in that steers a search, and `error` is how far its logits were from the plain model's.
    """

    plain: nn.Module
    fast: nn.Module
    shape: tuple[int, ...]
    scale: float = 1.0
    tolerance: float = _LEAST_TOLERANCE
    batch_size: int = 256
    linear: bool = False
    error: float = 0.0
    gradient_free: bool = False
    passes: int = 0
    queries: int = 0

    @classmethod
    def prepare(
        cls, plain: Logits, probe: Tensor, noise: float, batch_size: int | None, precision: str, compiled: bool
    ) -> "Classifier":
        """`noise` is how far the logits of one input were seen to vary between evaluations."""
        with torch.no_grad():
            magnitude = float(plain(probe).abs().amax(dim=1).mean()) or 1.0
        scale = 2.0 ** round(math.log2(magnitude))  # Dividing by a power of two rounds nothing.
        # A forward that cuts its graph saves nothing, so its size is guessed from its input's.
        sample_bytes = _activation_bytes(plain, probe[:2]) // len(probe[:2]) or _UNSEEN_BYTES_A_VALUE * probe[0].numel()
        heavy = sample_bytes >= _HEAVY_ACTIVATION_BYTES and has_fast_bfloat16(probe.device)
        bfloat16 = precision == "bfloat16" or (precision == "auto" and heavy)
        expected = logits_and_gradient(plain, probe[:2])
        fast: nn.Module
        fast, error = accelerate(plain, probe[:2], expected, speedups(probe.device, bfloat16, compiled))
        # The deciding model changes only in how its tensors lie in memory, and the margin covers what that moves.
        plain, moved = accelerate(plain, probe[:2], expected, [channels_last])
        if probe.device.type == "cpu" and sample_bytes < _PADDED_ACTIVATION_BYTES:
            fast = Padded(fast)
        if not batch_size:
            free = free_bytes(probe.device)
            # A CPU is fastest while a batch stays in its cache; a GPU, when it is full.
            room, most = (_CPU_BATCH_BYTES, 512) if free is None else (free // 4, 16384)
            batch_size = min(most, max(8, room // max(sample_bytes, 1) // 8 * 8))
        log.debug("batch size %d", batch_size)
        tolerance = max(_LEAST_TOLERANCE * magnitude, 4 * max(noise, moved)) / scale
        gradient = expected[1].nan_to_num(0, 0, 0)
        linear = bool((gradient[0] - gradient[1]).abs().max() < 1e-4 * gradient.abs().max())
        return cls(
            plain, fast, tuple(probe.shape[1:]), scale, tolerance, batch_size, linear, error / scale, not gradient.any()
        )

    def logits(self, inputs: Tensor, exact: bool = True) -> Tensor:
        """[B, n] to [B, K]. With `exact`, this is the deciding evaluation, by the plain model in float32."""
        model = self.plain if exact else self.fast
        self.queries += len(inputs)
        with torch.no_grad():
            return self._in_batches(inputs, lambda batch, rows: (model(batch) / self.scale,))[0]

    def gradient(self, inputs: Tensor, loss: Loss, exact: bool = False) -> tuple[Tensor, Tensor]:
        """Logits [B, K] and the loss's gradient [B, n], by the fast stand-in unless `exact`."""

        def one_pass(batch: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
            batch = batch.detach().requires_grad_()
            with torch.enable_grad():
                logits = (self.plain if exact else self.fast)(batch) / self.scale
                return logits.detach(), input_gradient(loss(logits, rows), batch).flatten(1)

        self.passes += len(inputs)
        logits, gradient = self._in_batches(inputs, one_pass)
        return logits, gradient

    def time_a_pass(self, sample: Tensor) -> float:
        """Seconds, roughly, in a half-full batch."""
        batch = sample.repeat_interleave(self.batch_size // 2 + 1, dim=0)
        start = time.monotonic()
        self.gradient(batch, lambda logits, rows: logits.sum())[1].cpu()
        return (time.monotonic() - start) / len(batch)

    def _in_batches(self, inputs: Tensor, evaluate: Callable[[Tensor, slice], tuple[Tensor, ...]]) -> list[Tensor]:
        results, start = [], 0
        while start < len(inputs):
            rows = slice(start, min(start + self.batch_size, len(inputs)))
            try:
                results.append(evaluate(inputs[rows].reshape(-1, *self.shape), rows))
                start = rows.stop
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if rows.stop - start == 1:
                    raise RunError("out of memory on a single sample; use a device with more") from error
                self.batch_size = (rows.stop - start) // 2
                log.warning("out of memory; going on with batches of %d", self.batch_size)
        return [torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*results, strict=True)]


def is_out_of_memory(error: BaseException) -> bool:
    message = str(error).lower()
    return (
        isinstance(error, torch.OutOfMemoryError | MemoryError)
        or "allocate memory" in message
        or "out of memory" in message
    )


def _activation_bytes(model: nn.Module, batch: Tensor) -> int:
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.state_dict().values() if torch.is_tensor(tensor)}
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(batch.detach().requires_grad_())
    return sum(size for pointer, size in saved.items() if pointer not in weights)
