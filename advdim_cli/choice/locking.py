"""The order in which to lock units, against an attacker who then takes the worst of the rest."""

from functools import cache

import torch
from torch import Tensor

from advdim_cli.choice.units import UnitSearch

_LOOKAHEAD, _BRANCHES = 3, 4


def locking_order(search: UnitSearch, count: int, allowed: Tensor, steps: int) -> tuple[list[int], list[Tensor]]:
    """The units to lock, and the worst set [k] before the first and after each. It ends once no sample is fooled.

    Locking helps only if it hits the worst set. Where features are redundant, no one lock may help much, so the first
    few are chosen together.
    """

    @cache
    def searched(locked: frozenset[int]) -> None:
        free = allowed.index_fill(0, torch.tensor(sorted(locked), dtype=torch.long, device=allowed.device), False)
        starts = search.grown(torch.zeros(1, 0, dtype=torch.long, device=free.device), count, free)
        search.merits(starts[:, None])
        search.merits(search.improved(starts.new_tensor([sorted(strongest(locked))]), free)[:, None])

    def strongest(locked: frozenset[int]) -> frozenset[int]:
        """Of all the sets that any search has met."""
        return max(
            (each for each in search.known if len(each) == count and not each & locked), key=search.known.__getitem__
        )

    def left(locked: frozenset[int]) -> float:
        searched(locked)
        return search.known[strongest(locked)]

    def best_locks(locked: frozenset[int], depth: int) -> frozenset[int]:
        if not depth:
            return locked
        searched(locked)
        ranked = sorted(strongest(locked), key=lambda unit: -importance[unit])[:_BRANCHES]
        return min((best_locks(locked | {unit}, depth - 1) for unit in ranked), key=left)

    importance, steps = search.importance()[0].tolist(), min(steps, int(allowed.sum()) - count)
    order: list[int] = []
    while len(order) < steps and left(frozenset(order)) > 0.5:
        block = set(best_locks(frozenset(order), 1 if order else min(_LOOKAHEAD, steps)) - set(order))
        while block:
            order.append(min(sorted(block), key=lambda unit: left(frozenset([*order, unit]))))
            block.remove(order[-1])
    searched(frozenset(order))
    return order, [
        torch.tensor(sorted(strongest(frozenset(order[:step]))), device=allowed.device)
        for step in range(len(order) + 1)
    ]
