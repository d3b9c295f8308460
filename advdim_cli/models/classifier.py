"""The model as attacks see it: flat inputs of any number in, logits of unit scale out."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from advdim_cli.models.compiler import StepCompiler
from advdim_cli.models.devices import DeviceBox, free_bytes, has_fast_bfloat16, is_out_of_memory
from advdim_cli.models.gradients import activation_gains, choose_gradient
from advdim_cli.models.scores import Logits, MeanLogits
from advdim_cli.models.speedups import (
    accelerate,
    channels_last,
    input_gradient,
    logits_and_gradient,
    speedups,
    unscripted,
)
from advdim_cli.models.surrogate import Smoothing
from advdim_cli.models.wrappers import InBatchesOf, filled
from advdim_cli.reporting import log

_LEAST_TOLERANCE = 2e-6
_CALLS_BEFORE_COMPILING = 4000
_CPU_BATCH_BYTES = 2**25
_PADDED_ACTIVATION_BYTES = 2**20
_BYTES_A_VALUE, _UNSEEN_BYTES_A_VALUE = 16, 128
_HEAVY_ACTIVATION_BYTES = 2**17
"""Below this much saved for the backward pass of one sample, bfloat16 gains nothing."""

Loss = Callable[[Tensor, slice], Tensor]
"""Takes some rows' logits and their place in the whole batch; returns the loss's gradient in the logits."""


@dataclass
class Classifier:
    """`plain` decides, and `fast` is the copy that steers a search.

    Logits come in units of `scale`, the typical clean lead. So do `error`, by which the fast copy's differed from the
    plain model's, and `tolerance`, the lead that an example needs so as to survive another batch size.
    """

    plain: Logits
    fast: nn.Module
    shape: tuple[int, ...]
    scale: float = 1.0
    tolerance: float = _LEAST_TOLERANCE
    batch_size: int = 256
    block: int = 1
    """The model gets whole blocks of this many rows, as matrix libraries round a ragged batch differently."""
    gains: list[Tensor] = field(default_factory=list)
    """For `Smoothing`."""
    error: float = 0.0
    sound_gradient: bool = True
    """Whether the fast copy's gradient agrees with finite differences."""
    step_compiler: StepCompiler = field(default_factory=lambda: StepCompiler(math.inf))
    passes: int = 0
    queries: int = 0

    @classmethod
    def prepare(
        cls, plain: Logits, probe: Tensor, box: DeviceBox, noise: float, batch_size: int | None, precision: str,
        compiled: bool,
    ) -> Classifier:  # fmt: skip
        """`noise` is how far the best logits of one input were seen to vary between evaluations."""
        with torch.no_grad():
            logits = plain(probe)
        best = logits.topk(2).values
        lead = float(-best.diff().mean()) or float(best.abs().max()) or 1.0
        scale = 2.0 ** round(math.log2(lead))  # Dividing by a power of two rounds nothing.
        random = isinstance(plain, MeanLogits)  # No two of its evaluations agree, so no comparison says anything.
        steering, sound = (plain, True) if random else choose_gradient(plain, probe[:2], box)
        # A forward that cuts its graph saves nothing, so its size is guessed from its input's.
        saved = _activation_bytes(steering, probe[:2]) // len(probe[:2]) or _UNSEEN_BYTES_A_VALUE * probe[0].numel()
        sample_bytes = saved + _BYTES_A_VALUE * (probe[0].numel() + logits.shape[1])
        heavy = saved >= _HEAVY_ACTIVATION_BYTES and has_fast_bfloat16(probe.device)
        bfloat16 = precision == "bfloat16" or (precision == "auto" and heavy)
        expected = logits_and_gradient(steering, probe[:2])
        wanted = speedups(probe.device, bfloat16, compiled, steering.uncut)
        fast, error = (
            (plain, 0.0) if random else accelerate(unscripted(steering, probe[:2]), probe[:2], expected, wanted)
        )
        # The deciding model changes only in how its tensors lie in memory, and the tolerance covers what that moves.
        plain, moved = (
            (plain, 0.0) if random or steering.uncut else accelerate(plain, probe[:2], expected, [channels_last])
        )
        padded = probe.device.type == "cpu" and sample_bytes < _PADDED_ACTIVATION_BYTES and not random
        block = _steady_block(plain, probe) if padded else 1
        if not batch_size:
            free = free_bytes(probe.device)
            # A CPU is fastest while a batch stays in its cache; a GPU, when it is full.
            room, most = (_CPU_BATCH_BYTES, 512) if free is None else (free // 4, 16384)
            unit = max(8, block)
            batch_size = min(most, max(unit, room // sample_bytes // unit * unit))
        # Smoothing takes one call of the network for one batch.
        if fixed := next((layer.size for layer in fast.modules() if isinstance(layer, InBatchesOf)), None):
            batch_size = block = fixed
        log.debug("batch size %d", batch_size)
        tolerance = _LEAST_TOLERANCE + 4 * max(noise, moved) / scale
        gains = activation_gains(fast, probe[:fixed], box)
        compiler = StepCompiler(0 if compiled else _CALLS_BEFORE_COMPILING if probe.is_cuda else math.inf)
        return cls(
            plain,
            fast,
            tuple(probe.shape[1:]),
            scale,
            tolerance,
            batch_size,
            block,
            gains,
            error / scale,
            sound,
            compiler,
        )

    @property
    def random(self) -> bool:
        return isinstance(self.plain, MeanLogits)

    def judge(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The deciding evaluation of [B, n]: logits [B, K], the forward's own class [B], and the lead needed [B, 1]."""

        def one_query(batch: Tensor, rows: slice) -> tuple[Tensor, Tensor, Tensor]:
            logits, classes, spacing = self.plain.judge(filled(batch, self.block))
            logits = logits[: len(batch)] / self.scale
            return logits, classes[: len(batch)], self.tolerance + spacing * logits.amax(dim=1, keepdim=True).abs()

        self.queries += len(inputs)
        with torch.no_grad():
            logits, classes, needed = self._in_batches(inputs, one_query)
        return logits, classes, needed

    def logits(self, inputs: Tensor) -> Tensor:
        """The fast copy's, [B, n] to [B, K]."""
        self.queries += len(inputs)
        with torch.no_grad():
            return self._in_batches(inputs, lambda batch, rows: (self._forward(self.fast, batch),))[0]

    def gradient(
        self, inputs: Tensor, loss: Loss, exact: bool = False, width: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits [B, K] and the loss's gradient [B, n], by the fast copy unless `exact`. `width` [B, 1] smooths it."""

        def one_pass(batch: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
            batch = batch.detach().requires_grad_()
            smoothing = nullcontext() if width is None else Smoothing(self.gains, filled(width[rows, 0], self.block))
            with torch.enable_grad(), smoothing:
                logits = self._forward(self.plain if exact else self.fast, batch)
            return logits.detach(), input_gradient(logits, loss(logits.detach(), rows), batch).flatten(1)

        self.passes += len(inputs)
        logits, gradient = self._in_batches(inputs, one_pass)
        return logits, gradient

    def _forward(self, model: nn.Module, batch: Tensor) -> Tensor:
        return model(filled(batch, self.block))[: len(batch)] / self.scale

    def time_a_pass(self, sample: Tensor) -> float:
        """Seconds, roughly, in a half-full batch."""
        batch = sample.repeat_interleave(self.batch_size // 2 + 1, dim=0)
        for part in (batch[:1], batch):  # The first call also sets the model up.
            start = time.monotonic()
            self.gradient(part, lambda logits, rows: torch.ones_like(logits))[1].cpu()
        return (time.monotonic() - start) / len(batch)

    def _in_batches(self, inputs: Tensor, evaluate: Callable[[Tensor, slice], tuple[Tensor, ...]]) -> list[Tensor]:
        results, start = [], 0
        while start < len(inputs):
            rows = slice(start, min(start + self.batch_size, len(inputs)))
            try:
                results.append(evaluate(inputs[rows].reshape(-1, *self.shape), rows))
                start = rows.stop
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or rows.stop - start == 1:
                    raise
                self.batch_size = (rows.stop - start) // 2
                log.info("out of memory; going on with batches of %d", self.batch_size)
        return [torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*results, strict=True)]


def _activation_bytes(model: nn.Module, batch: Tensor) -> int:
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.state_dict().values() if torch.is_tensor(tensor)}
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(batch.detach().requires_grad_())
    return sum(size for pointer, size in saved.items() if pointer not in weights)


@torch.no_grad()
def _steady_block(model: nn.Module, probe: Tensor) -> int:
    """On some processors, matrix libraries round 8 rows differently from any larger block."""
    batch = filled(probe[:16], 16)
    try:
        return 8 if torch.equal(model(batch[:8]), model(batch)[:8]) else 16
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return 8
