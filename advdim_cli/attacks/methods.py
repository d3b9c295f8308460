"""What --method can name."""

from collections.abc import Callable
from dataclasses import dataclass

from advdim_cli.attacks.expected_error import expected_error
from advdim_cli.attacks.fgsm import fgsm
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.paper_pgd import paper_pgd, paper_pgd_argmax
from advdim_cli.attacks.pgd import fixed_steps
from advdim_cli.attacks.search import search
from advdim_cli.attacks.square import second_opinion, square
from advdim_cli.geometry.regions import Region

Search = Callable[[Objective, Region, Task, Outcome], None]


@dataclass(frozen=True)
class Method:
    searches: tuple[Search, ...]
    """Run in turn on one outcome."""
    takes: tuple[str, ...] = ()
    """Which of --effort, --steps, --stepsizes and --queries it has a use for."""
    at_budgets: bool = True
    finds_distances: bool = False

    @property
    def black_box(self) -> bool:
        return square in self.searches

    @property
    def falls_back(self) -> bool:
        return second_opinion in self.searches


METHODS = {
    "min-norm": Method(
        (search, second_opinion), ("effort", "steps", "queries"), at_budgets=False, finds_distances=True
    ),
    "pgd": Method((search, fixed_steps, second_opinion, expected_error), ("effort", "steps", "stepsizes", "queries")),
    "paper-pgd": Method((paper_pgd,), ("steps", "stepsizes")),
    "paper-pgd-argmax": Method((paper_pgd_argmax,), ("steps", "stepsizes")),
    "fgsm": Method((fgsm,)),
    "square": Method((square,), ("queries",), finds_distances=True),
}
