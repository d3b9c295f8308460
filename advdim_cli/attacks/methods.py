"""What --method can name."""

from collections.abc import Callable

from advdim_cli.attacks.min_norm import min_norm
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.paper_pgd import paper_pgd, paper_pgd_argmax
from advdim_cli.attacks.pgd import pgd
from advdim_cli.geometry.regions import Region

METHODS: dict[str, Callable[[Objective, Region, Task, Outcome], None]] = {
    "min-norm": min_norm,
    "pgd": pgd,
    "paper-pgd": paper_pgd,
    "paper-pgd-argmax": paper_pgd_argmax,
}
