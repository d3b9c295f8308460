"""Running a training to its end, with a checkpoint after each epoch."""

import io
import logging
import math

import torch

from advdim_cli.jobs.job import Execution
from advdim_cli.reporting import log, progress
from advdim_cli.store.output import atomic
from advdim_cli.training.loop import Trainer

_MOST_LINES = 20


def run_epochs(trainer: Trainer, execution: Execution) -> None:
    checkpoint, workers = execution.folder and execution.folder / "checkpoint.pt", execution.workers
    saved = (
        torch.load(checkpoint, map_location="cpu", weights_only=True) if checkpoint and checkpoint.exists() else None
    )
    if saved := workers.from_leader(saved):
        trainer.load_state_dict(saved)
        log.info("resuming after epoch %d", len(trainer.history))
    epochs, steps = trainer.recipe.epochs, trainer.steps_an_epoch
    with progress("training", epochs * steps, len(trainer.history) * steps) as report:
        while len(trainer.history) < epochs:
            trainer.run_epoch(report)
            if checkpoint:
                buffer = io.BytesIO()  # Written by torch, a full disk would surface as an obscure RuntimeError.
                torch.save(trainer.state_dict(), buffer)
                with atomic(checkpoint) as stream:
                    stream.write(buffer.getbuffer())
            loss, accuracy, _, robust = trainer.history[-1]
            scores = f"validation accuracy {accuracy:.2%}" + (
                f", {robust:.2%} under attack" if math.isfinite(robust) else ""
            )
            level = logging.DEBUG if len(trainer.history) % math.ceil(epochs / _MOST_LINES) else logging.INFO
            log.log(level, "epoch %d/%d: loss %.4f, %s", len(trainer.history), epochs, loss, scores)
