"""The processes of a torchrun launch, or the single one of a plain run."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from advdim_cli.reporting import log


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1
    messages: Any = None
    """A gloo group for Python objects, which have no business on a GPU."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader[T](self, value: T) -> T:
        box = [value]
        if self.count > 1:
            import torch.distributed as dist

            dist.broadcast_object_list(box, src=0, group=self.messages)
        return box[0]

    def to_leader[T](self, value: T) -> list[T]:
        """Every worker's value on the leader, and nothing on the others."""
        values = [value] * self.count
        if self.count > 1:
            import torch.distributed as dist

            dist.gather_object(value, values if self.leads else None, dst=0, group=self.messages)
        return values if self.leads else []


@contextmanager
def join_workers() -> Iterator[Workers]:
    import torch
    import torch.distributed as dist

    # A job script may export WORLD_SIZE for its own ends; only torchrun's launch is taken as one of ours.
    if not dist.is_available() or not dist.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        yield Workers()
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    try:
        if dist.get_rank():
            log.setLevel(logging.ERROR)
        yield Workers(
            dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=timedelta(hours=12))
        )
    finally:
        dist.destroy_process_group()
