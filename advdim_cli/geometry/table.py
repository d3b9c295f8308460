"""Search state as a dataclass of tensors that share their first axis."""

from typing import Self

from torch import Tensor


class Table:
    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Tensor) -> Self:
        return type(self)(**{name: column.index_select(0, rows) for name, column in vars(self).items()})

    def put(self, rows: Tensor, part: Self) -> None:
        for name, column in vars(self).items():
            column.index_copy_(0, rows, getattr(part, name))
