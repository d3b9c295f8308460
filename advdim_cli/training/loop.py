"""One network's training, an epoch at a time."""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import ReduceLROnPlateau

from advdim_cli.errors import RunError
from advdim_cli.models.devices import has_fast_bfloat16
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.training.batches import Samples, augment
from advdim_cli.training.recipes import Recipe

_CPU_VALUES_AT_ONCE, _GPU_VALUES_AT_ONCE = 2**22, 2**26


class Trainer:
    """`training` and `validation` index `samples`. This process is worker `rank` of `workers`."""

    def __init__(
        self, network: nn.Module, recipe: Recipe, samples: Samples, training: np.ndarray, validation: np.ndarray,
        seed: int, rank: int, workers: int,
    ) -> None:  # fmt: skip
        self.network, self.recipe, self.samples, self.seed = network.to(samples.device), recipe, samples, seed
        self.training, self.validation, self.rank, self.workers = training, validation, rank, workers
        if len(samples.inputs.shape) == 3:
            network.to(memory_format=torch.channels_last)
        self.parallel = DistributedDataParallel(network) if workers > 1 else network
        self.steps_an_epoch = math.ceil(len(training) / recipe.batch_size)
        self.optimiser = recipe.optimiser(network)
        self.schedule = recipe.schedule(self.optimiser, self.steps_an_epoch)
        self.history: list[tuple[float, float, float]] = []
        """Training loss, validation accuracy and learning rate for each epoch."""
        self.kept: dict[str, Tensor] = {}
        self.kept_accuracy = -1.0
        at_once = _CPU_VALUES_AT_ONCE if samples.device.type == "cpu" else _GPU_VALUES_AT_ONCE
        self._at_once = max(16, at_once // math.prod(samples.inputs.shape))

    def state_dict(self) -> dict[str, Any]:
        states = {name: getattr(self, name).state_dict() for name in ("network", "optimiser", "schedule")}
        return {"states": states, "history": self.history, "kept": self.kept, "kept_accuracy": self.kept_accuracy}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, state in saved["states"].items():
            getattr(self, name).load_state_dict(state)
        self.history, self.kept, self.kept_accuracy = saved["history"], saved["kept"], saved["kept_accuracy"]

    def run_epoch(self, report: Callable[[int], None]) -> None:
        epoch = len(self.history)
        order = self.training[Stream(self.seed, Purpose.TRAINING, 1, epoch).permutation(len(self.training))]
        stream = Stream(self.seed, Purpose.TRAINING, 2, epoch, self.rank)
        total = torch.zeros((), device=self.samples.device)
        self.network.train()
        # Even batches, shared out without padding: no sample counts twice, and none is left alone with batch norm.
        for step, batch in enumerate(np.array_split(order, self.steps_an_epoch)):
            total += self._step(batch, stream)
            if not isinstance(self.schedule, ReduceLROnPlateau):
                self.schedule.step()
            report(epoch * self.steps_an_epoch + step + 1)
        loss, accuracy = self._sum(total) / len(order), self.accuracy(self.samples, self.validation)
        if not math.isfinite(loss):
            raise RunError(f"training diverged in epoch {epoch + 1}; try --recipe fast")
        self.history.append((loss, accuracy, float(self.optimiser.param_groups[0]["lr"])))
        if isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step(accuracy)
        if accuracy > self.kept_accuracy or not self.recipe.keeps_best:
            self.kept, self.kept_accuracy = copy.deepcopy(self.network.state_dict()), accuracy

    def _step(self, batch: np.ndarray, stream: Stream) -> Tensor:
        """Gradients are accumulated over pieces that fit in memory. Returns this worker's summed loss."""
        device = self.samples.device
        mine = np.array_split(batch, self.workers)[self.rank]
        pieces = np.array_split(mine, math.ceil(len(mine) / self._at_once))
        total = torch.zeros((), device=device)
        self.optimiser.zero_grad()
        for piece in pieces:
            values, labels = self.samples[piece]
            values = augment(values, stream) if self.recipe.augment else values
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
                values, labels = samples[mine[start : start + height]]
                correct += (self.network(values).argmax(dim=1) == labels).sum()
        return self._sum(correct) / len(indices)

    def _sum(self, value: Tensor) -> float:
        if self.workers > 1:
            dist.all_reduce(value)
        return float(value)
