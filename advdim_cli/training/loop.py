"""One network's training, an epoch at a time."""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import ReduceLROnPlateau

from advdim_cli.errors import RunError
from advdim_cli.models.devices import has_fast_bfloat16, is_out_of_memory
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.reporting import log
from advdim_cli.training.backdoor import Backdoor
from advdim_cli.training.batches import Samples, augment
from advdim_cli.training.perturbing import Adversary, Noise
from advdim_cli.training.recipes import TrainingRecipe

_CPU_VALUES_AT_ONCE, _GPU_VALUES_AT_ONCE = 2**22, 2**26
_MOST_ATTACKED = 1000


@dataclass(frozen=True)
class BatchTransforms:
    """What is done to each batch before the network learns from it."""

    adversary: Adversary | None = None
    noise: Noise | None = None
    backdoor: Backdoor | None = None


class Trainer:
    """`training` and `validation` index `samples`. This process is worker `rank` of `workers`."""

    def __init__(
        self, network: nn.Module, recipe: TrainingRecipe, samples: Samples, training: np.ndarray,
        validation: np.ndarray, transforms: BatchTransforms, seed: int, rank: int, workers: int,
        at_once: int | None = None,
    ) -> None:  # fmt: skip
        self.transforms = transforms
        self.network, self.recipe, self.samples, self.seed = network.to(samples.device), recipe, samples, seed
        self.training, self.validation, self.rank, self.workers = training, validation, rank, workers
        if len(samples.inputs.shape) == 3:
            network.to(memory_format=torch.channels_last)
        self.parallel = DistributedDataParallel(network) if workers > 1 else network
        self.steps_an_epoch = math.ceil(len(training) / recipe.batch_size)
        self.optimiser = recipe.optimiser(network)
        self.schedule = recipe.schedule(self.optimiser, self.steps_an_epoch)
        self.history: list[tuple[float, float, float, float]] = []
        """Training loss, validation accuracy, learning rate and robust accuracy (or NaN) for each epoch."""
        self.kept: dict[str, Tensor] = {}
        self.kept_epoch = 0
        values = _CPU_VALUES_AT_ONCE if samples.device.type == "cpu" else _GPU_VALUES_AT_ONCE
        self._at_once = at_once or max(16, values // math.prod(samples.inputs.shape))

    def state_dict(self) -> dict[str, Any]:
        states = {name: getattr(self, name).state_dict() for name in ("network", "optimiser", "schedule")}
        return {"states": states, "history": self.history, "kept": self.kept, "kept_epoch": self.kept_epoch}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, state in saved["states"].items():
            getattr(self, name).load_state_dict(state)
        self.history, self.kept, self.kept_epoch = saved["history"], saved["kept"], saved["kept_epoch"]

    def run_epoch(self, report: Callable[[int], None]) -> None:
        epoch = len(self.history)
        order = self.training[Stream(self.seed, Purpose.TRAINING, 1, epoch).permutation(len(self.training))]
        stream = Stream(self.seed, Purpose.TRAINING, 2, epoch, self.rank)
        total = torch.zeros((), device=self.samples.device)
        # Even batches, shared out without padding: no sample counts twice, and none is left alone with batch norm.
        for step, batch in enumerate(np.array_split(order, self.steps_an_epoch)):
            done = epoch * self.steps_an_epoch + step + 1
            total += self._step_within_memory(batch, stream, done / (self.recipe.epochs * self.steps_an_epoch))
            if not isinstance(self.schedule, ReduceLROnPlateau):
                self.schedule.step()
            report(done)
        loss, accuracy = self._sum(total) / len(order), self.accuracy(self.samples, self.validation)
        if not math.isfinite(loss):
            raise RunError(f"training diverged in epoch {epoch + 1}; try `recipe=fast`")
        self.history.append((loss, accuracy, float(self.optimiser.param_groups[0]["lr"]), self._robust_accuracy()))
        scores = [row[3 if self.transforms.adversary else 1] for row in self.history]
        if isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step(scores[-1])
        # Robust accuracy can collapse in a late epoch, so under attack every recipe keeps its best.
        if (
            not (epoch and (self.recipe.keeps_best or self.transforms.adversary))
            or scores[-1] > scores[self.kept_epoch]
        ):
            self.kept, self.kept_epoch = copy.deepcopy(self.network.state_dict()), epoch

    def _prepared(self, piece: np.ndarray, stream: Stream, progress: float) -> tuple[Tensor, Tensor]:
        (values, labels), transforms = self.samples[piece], self.transforms
        values = augment(values, stream) if self.recipe.augment else values
        if transforms.backdoor:
            values, labels = transforms.backdoor.poison(values, labels, piece)
        if transforms.noise:
            values = transforms.noise.added_to(values, piece, stream)
        if transforms.adversary:
            values = transforms.adversary.examples(self.network.eval(), values, labels, piece, stream, progress)
        self.network.train()
        return values, labels

    def _step_within_memory(self, batch: np.ndarray, stream: Stream, progress: float) -> Tensor:
        while True:
            try:
                return self._step(batch, stream, progress)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                # Another worker may already be waiting for this one's gradients.
                if self.workers > 1 or min(self._at_once, len(batch)) < 4:
                    raise RunError("out of memory; give a smaller `batch_size`, or use a device with more") from error
            self._at_once = min(self._at_once, len(batch)) // 2
            log.info("out of memory; going on with %d samples at a time", self._at_once)

    def _step(self, batch: np.ndarray, stream: Stream, progress: float) -> Tensor:
        """Gradients are accumulated over pieces that fit in memory. Returns this worker's summed loss."""
        device = self.samples.device
        mine = np.array_split(batch, self.workers)[self.rank]
        pieces = np.array_split(mine, math.ceil(len(mine) / self._at_once))
        total = torch.zeros((), device=device)
        self.optimiser.zero_grad()
        for piece in pieces:
            values, labels = self._prepared(piece, stream, progress)
            holds_back = isinstance(self.parallel, DistributedDataParallel) and piece is not pieces[-1]
            with self.parallel.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
                    logits = self.parallel(values)
                loss = nn.functional.cross_entropy(logits.float(), labels, reduction="sum")
                (loss * self.workers / len(batch)).backward()
            total += loss.detach()
        self.optimiser.step()
        return total

    def accuracy(self, samples: Samples, indices: np.ndarray) -> float:
        return self._share(
            samples, indices, lambda values, labels, _: (self.network(values).argmax(dim=1) == labels).sum()
        )

    def trigger_success(self, samples: Samples, indices: np.ndarray) -> float:
        """Over the samples that do not belong to the target class."""
        if not (backdoor := self.transforms.backdoor):
            return math.nan

        def count(values: Tensor, labels: Tensor, part: np.ndarray) -> Tensor:
            return (self.network(backdoor.triggered(values)).argmax(dim=1) == backdoor.target).sum()

        return self._share(samples, indices[samples.inputs.labels[indices] != backdoor.target], count)

    def _robust_accuracy(self) -> float:
        """Every epoch meets the same subspaces and starts, so that their scores can be compared."""
        if not (adversary := self.transforms.adversary):
            return math.nan
        stream = Stream(self.seed, Purpose.TRAINING, 4, self.rank)
        return self._share(
            self.samples,
            self.validation[:_MOST_ATTACKED],
            partial(adversary.survivors, self.network, stream=stream),
        )

    def _share(
        self, samples: Samples, indices: np.ndarray, count: Callable[[Tensor, Tensor, np.ndarray], Tensor]
    ) -> float:
        """In float32, as the saved model will run."""
        mine = np.array_split(indices, self.workers)[self.rank]
        correct = torch.zeros((), device=samples.device, dtype=torch.int64)
        self.network.eval()
        height = min(self._at_once, self.recipe.batch_size)
        with torch.no_grad():
            if self.workers > 1:  # Batch norm's statistics differ between workers, and the leader's are saved.
                for buffer in self.network.buffers():
                    dist.broadcast(buffer, src=0)
            for start in range(0, len(mine), height):
                part = mine[start : start + height]
                correct += count(*samples[part], part)
        return self._sum(correct) / len(indices) if len(indices) else math.nan

    def _sum(self, value: Tensor) -> float:
        if self.workers > 1:
            dist.all_reduce(value)
        return float(value)
