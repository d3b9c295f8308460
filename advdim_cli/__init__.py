"""How vulnerable is a classifier when an attacker can touch only d of its n input dimensions?

Each command of advdim is a function here. Its module is imported on first use, so importing this one costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from advdim_cli.api.aggregate import aggregate
    from advdim_cli.api.attack import attack
    from advdim_cli.api.certify import certify
    from advdim_cli.api.compare import compare
    from advdim_cli.api.export import export
    from advdim_cli.api.find_subspaces import find_subspaces
    from advdim_cli.api.inspect import inspect
    from advdim_cli.api.load import load
    from advdim_cli.api.plot import plot
    from advdim_cli.api.predict import predict
    from advdim_cli.api.report import report
    from advdim_cli.api.sample_subspaces import sample_subspaces
    from advdim_cli.api.stepsize import stepsize
    from advdim_cli.api.train import train
    from advdim_cli.api.verify import verify

from advdim_cli.errors import AdvdimError, InputError, RunError

__version__ = "0.7.0"
__all__ = [
    "AdvdimError", "InputError", "RunError", "aggregate", "attack", "certify", "compare", "export",
    "find_subspaces", "inspect", "load", "plot", "predict", "report",
    "sample_subspaces", "stepsize", "train", "verify",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"advdim_cli.api.{name}"), name)


def __dir__() -> list[str]:
    return __all__
