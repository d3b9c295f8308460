"""Compiling the search's own arithmetic, whose hundreds of small operations are each a launch on a GPU."""

from collections.abc import Callable
from typing import Any, cast

import torch

from advdim_cli.errors import describe
from advdim_cli.reporting import log

_MOST_VARIANTS = 32
"""Of one function. They differ in their flags, in the layout of their tensors, and in axes of length 1."""


class StepCompiler:
    """Runs functions as they are for the first `after` calls, and as one graph each from then on.

    Compiling takes as long as thousands of steps, so waiting for that many at most doubles the cost of a short run.
    """

    def __init__(self, after: float) -> None:
        self._calls_left = after
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    @property
    def active(self) -> bool:
        return self._calls_left <= 0

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        if not self.active:
            self._calls_left -= 1
            return function
        if function not in self._compiled:
            self._compiled[function] = torch.compile(function, fullgraph=True, dynamic=True)

        def call(*arguments: Any) -> Any:
            try:
                with torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS):
                    return self._compiled[function](*arguments)
            except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
                log.debug("the search's steps run uncompiled: %s", describe(error))
                self._calls_left = torch.inf
                return function(*arguments)

        return cast(F, call)
