"""Certifying one batch of samples."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import AUDITED_ONE_IN, Objective, where
from advdim_cli.attacks.search import Search
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.certificates.layers import Layer
from advdim_cli.certificates.radii import certified_radii
from advdim_cli.certificates.smoothing import Smoothing
from advdim_cli.errors import RunError
from advdim_cli.geometry.build import draw_region
from advdim_cli.geometry.regions import Region
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.runs.batches import Batcher, Setting, joined
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Status

_COPIES_OF_ACTIVATIONS = 6
_FEWEST_ATTACKED, _ROUNDING = 4, 1 - 1e-4
_PROBES_A_RADIUS = 6
_PRODUCTS_A_SECOND = 2e10


@dataclass
class _Certifier(Batcher):
    setting: Setting
    title = "certifying"

    @abstractmethod
    def _chain(self, region: Region, dims: np.ndarray, samples: np.ndarray, label: Tensor) -> Part: ...

    def _work(self, samples: np.ndarray) -> Part:
        setting = self.setting
        clean, label = setting.read(samples)
        prediction = setting.classifier.judge(clean)[1]
        regions = (
            (draw_region(setting.norm, setting.recipe, samples, int(dims[-1]), clean, setting.box), dims)
            for dims in setting.recipe.chains()
        )
        part = joined([self._chain(region, dims, samples, label) for region, dims in regions], axis=1)
        wrong = (prediction != label).cpu().numpy()[:, None]
        part["status"] = np.where(wrong, Status.CLEAN_ERROR, np.zeros(part["radius"].shape)).astype(np.uint8)
        return part | {"prediction": prediction.cpu().numpy()}


@dataclass
class Bounder(_Certifier):
    layers: list[Layer]
    budgets: np.ndarray | None
    allowed_work: int
    attacked: int = 0
    """How many samples' radii have been put to an attack."""

    def state_bytes(self) -> int:
        return 4 * _COPIES_OF_ACTIVATIONS * sum(math.prod(layer.shape) for layer in self.layers)

    def guess_seconds(self) -> float:
        probe = 8 * self.setting.time_a_pass() + 2 * self.allowed_work / _PRODUCTS_A_SECOND
        return _PROBES_A_RADIUS * len(self.setting.recipe.dims) * probe

    def _chain(self, region: Region, dims: np.ndarray, samples: np.ndarray, label: Tensor) -> Part:
        slack = self.setting.classifier.tolerance * self.setting.classifier.scale
        radius = certified_radii(self.layers, region, label, dims, self.budgets, self.allowed_work, slack)
        whole_numbers = self.setting.norm.p == 0 and self.budgets is None
        radius = radius.floor() if whole_numbers else radius
        self._attack(region, dims, samples, label, radius)
        return {"radius": radius.double().cpu().numpy()}

    def _attack(self, region: Region, dims: np.ndarray, samples: np.ndarray, label: Tensor, radius: Tensor) -> None:
        """The first few radii and some later ones must stand up to the search, which shares nothing with the bounds."""
        proved = where(radius.amax(dim=1) > 0)
        if not len(rows := proved[: max(_FEWEST_ATTACKED - self.attacked, len(proved) // AUDITED_ONE_IN)]):
            return
        self.attacked += len(rows)
        setting, region, chosen = self.setting, region.take(rows), samples[rows.cpu().numpy()]
        objective = Objective(setting.classifier, region.clean, label[rows], chosen.tolist(), setting.seed)
        state = Search(
            objective, region, torch.arange(len(rows), device=rows.device), None, replace(STANDARD, most_rounds=1)
        )
        for column in sorted({len(dims) - 1, len(dims) // 2, 0}, reverse=True):
            distance = state.solve(region.narrow(int(dims[column]))).distance[:, 0]
            if len(fallen := where(distance < radius[rows, column] * _ROUNDING).tolist()):
                raise RunError(
                    f"sample {chosen[fallen[0]]} at d = {dims[column]} has an example inside the radius that was "
                    "derived for it, so the bounds do not describe this model and nothing was written; --method "
                    "smoothing takes any model"
                )


@dataclass
class Smoother(_Certifier):
    smoothing: Smoothing

    def state_bytes(self) -> int:
        return 64 * self.setting.recipe.site.ambient_dim

    def guess_seconds(self) -> float:
        return self.smoothing.draws * len(self.setting.recipe.dims) * self.setting.time_a_pass()

    def _chain(self, region: Region, dims: np.ndarray, samples: np.ndarray, label: Tensor) -> Part:
        results = [
            self.smoothing.certify(
                self.setting.classifier, region.take(label.new_tensor([row])), dims,
                Stream(self.setting.seed, Purpose.SMOOTHING, sample, region.dim),
            )
            for row, sample in enumerate(samples)
        ]  # fmt: skip
        classes, radius = (np.stack(each) for each in zip(*results, strict=True))
        return {"smoothed_prediction": classes, "radius": radius * (classes == label.cpu().numpy()[:, None])}
