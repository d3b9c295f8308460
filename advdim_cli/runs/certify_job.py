"""The job of `advdim certify`."""

import math
from dataclasses import dataclass
from typing import Any

from advdim_cli.certificates.smoothing import Smoothing
from advdim_cli.certificates.tracing import trace
from advdim_cli.errors import InputError
from advdim_cli.models.scores import MeanLogits
from advdim_cli.recipes.grids import parse_positive
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.runs.batches import Batcher, Setting
from advdim_cli.runs.certifiers import Bounder, Smoother
from advdim_cli.runs.plan import Plan, SweepOptions
from advdim_cli.runs.subject import Subject
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.records import Certificate

METHODS = {"ibp": ("eps",), "crown": ("eps", "effort"), "smoothing": ("sigma", "draws", "alpha")}
"""With the options that each has a use for."""
_WORK = {"standard": 2**33, "thorough": 2**39}
_DRAWS, _ALPHA = 1000, 0.001


@dataclass(frozen=True, kw_only=True)
class CertifyOptions(SweepOptions):
    sigma: str | None = None
    draws: int | None = None
    alpha: str | None = None


class CertifyPlan(Plan):
    command, record_type = "certify", Certificate
    options: CertifyOptions

    def __init__(self, options: CertifyOptions) -> None:
        super().__init__(options)
        self.method = options.method or "crown"
        self._smoothing: Smoothing | None = None
        given = {name: getattr(options, name) is not None for name in ("eps", "sigma", "draws", "alpha")}
        self.refuse_unused(given | {"effort": options.effort != "standard"}, METHODS[self.method])
        if self.method == "smoothing":
            if self.norm != 2:
                raise InputError("smoothing certifies an ℓ2 radius; give --norm 2")
            self._sigma = None if options.sigma is None else parse_positive(options.sigma, "--sigma")
            self._alpha = _ALPHA if options.alpha is None else parse_positive(options.alpha, "--alpha", most=0.5)

    def settle(self, subject: Subject, recipe: Recipe) -> tuple[dict[str, Any], dict[str, str]]:
        if self.norm == 0 and not all(map(math.isfinite, subject.inputs.box.envelope)):
            raise InputError("without finite --bounds one coordinate can move any distance, so --norm 0 proves nothing")
        if self.method != "smoothing":
            return {}, {"grid": digest(self.budgets)}
        if not (sigma := self._sigma or subject.loaded.noise):
            raise InputError("smoothing needs --sigma, or a model file from 'advdim train --noise'")
        if isinstance(subject.model, MeanLogits):
            subject.model.draws = 1  # A random model's own noise is smoothed over like the added one.
        self._smoothing = Smoothing(sigma, self.options.draws or _DRAWS, self._alpha)
        return vars(self._smoothing), {}

    def prepare(self, setting: Setting) -> tuple[Batcher, dict[str, str]]:
        if self._smoothing:
            return Smoother(setting, self._smoothing), {}
        if setting.subject.fit.random:
            raise InputError("the model is random even in eval mode, so no bound holds; --method smoothing takes it")
        layers = trace(setting.subject.model, setting.subject.probe.to(setting.device), setting.box)
        return Bounder(setting, layers, self.budgets, _WORK[self.options.effort] * (self.method == "crown")), {}

    def record(self, fields: dict[str, Any]) -> Certificate:
        if self._smoothing:
            fields |= {"smoothed": 1, "sigma": self._smoothing.sigma, "alpha": self._smoothing.alpha}
        return Certificate(**fields)
