"""scikit-learn classifiers and pipelines."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advdim_cli.errors import InputError, blame, require_extra
from advdim_cli.models.checkpoints import require_trust
from advdim_cli.models.loaded import LoadedModel

_LEAST_PROBABILITY = 1e-30
_LEAD = 2e-3
"""What the class that `predict` gives is made to lead by, where the scores tie or say otherwise."""
_STEP = 1e-6
_MOST_DIFFERENCED = 1024
_PIECEWISE_CONSTANT = ("sklearn.tree", "sklearn.ensemble._forest", "sklearn.ensemble._gb", "sklearn.ensemble._hist")


def is_estimator(model: Any) -> bool:
    return not isinstance(model, nn.Module | type) and hasattr(model, "fit") and hasattr(model, "predict")


def is_pickled_estimator(path: str) -> bool:
    with Path(path).open("rb") as file:
        head = file.read(512)
    return Path(path).suffix.lower() == ".joblib" or (head[:1] == b"\x80" and b"sklearn" in head)


def read_estimator(path: str, trust_pickle: bool) -> Any:
    require_trust(trust_pickle, f"{path} is a pickled estimator")
    require_extra("sklearn", "sklearn")
    import joblib

    with blame(f"cannot load {path}"):
        return joblib.load(path)


def from_estimator(estimator: Any) -> LoadedModel:
    if not hasattr(estimator, "classes_") or not any(
        hasattr(estimator, name) for name in ("predict_proba", "decision_function")
    ):
        raise InputError(
            f"the {type(estimator).__name__} is no fitted classifier with predict_proba or decision_function"
        )
    import joblib

    columns = tuple(map(str, getattr(estimator, "feature_names_in_", ())))
    if columns:
        require_extra("sklearn", "pandas")
    width = getattr(estimator, "n_features_in_", None)
    names = tuple(f"{each:g}" if isinstance(each, float) else str(each) for each in estimator.classes_.tolist())
    return LoadedModel(
        _Estimator(estimator, columns), input_shape=width and (width,), class_names=names,
        source=str(joblib.hash(estimator)),
        feature_names=columns, numbered_classes=True,
    )  # fmt: skip


class _Estimator(nn.Module):
    """Its gradient is a finite difference, which is cheap for a few features and precise in float64."""

    def __init__(self, estimator: Any, columns: tuple[str, ...]) -> None:
        super().__init__()
        self.estimator, self.columns = estimator, columns
        last = estimator[-1] if hasattr(estimator, "steps") else estimator
        self.constant = type(last).__module__.startswith(_PIECEWISE_CONSTANT)

    def __deepcopy__(self, memo: Any) -> _Estimator:
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.constant and inputs.shape[1] <= _MOST_DIFFERENCED:
            return _Differenced.apply(inputs, self)
        return self.decided(inputs.numpy())

    def scores(self, rows: np.ndarray) -> np.ndarray:
        if hasattr(self.estimator, "decision_function"):
            scores = self.estimator.decision_function(self._framed(rows))
            if scores.ndim == 1 or scores.shape[1] == len(self.estimator.classes_):
                return scores if scores.ndim == 2 else np.stack([np.zeros_like(scores), scores], axis=1)
        return np.log(self.estimator.predict_proba(self._framed(rows)) + _LEAST_PROBABILITY)

    def decided(self, rows: np.ndarray) -> Tensor:
        """Scores whose highest is the class that `predict` gives."""
        scores, every = self.scores(rows), np.arange(len(rows))
        chosen = scores.argmax(axis=1)
        if not self.constant:  # Trees decide by their highest score, and are too slow to ask twice.
            chosen = (self.estimator.predict(self._framed(rows))[:, None] == self.estimator.classes_).argmax(axis=1)
        own = scores[every, chosen]
        scores[every, chosen] = -np.inf
        scores[every, chosen] = np.where(own > (other := scores.max(axis=1)), own, other + _LEAD)
        return torch.from_numpy(scores).float()

    def _framed(self, rows: np.ndarray) -> Any:
        if not self.columns:
            return rows.astype(float)
        import pandas

        return pandas.DataFrame(rows.astype(float), columns=self.columns)


class _Differenced(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, model: _Estimator) -> Tensor:
        ctx.rows, ctx.model = inputs.detach().numpy().astype(float), model
        return model.decided(ctx.rows)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        count, width = ctx.rows.shape
        gradient, height = np.zeros((count, width)), max(1, 2**22 // width**2)
        for start in range(0, count, height):
            rows = ctx.rows[start : start + height, None]
            steps = _STEP * (np.abs(rows) + 0.1)
            scores = ctx.model.scores((rows + steps * np.eye(width + 1, width)).reshape(-1, width)).reshape(
                len(rows), width + 1, -1
            )
            changes = (scores[:, :-1] - scores[:, -1:]) @ weights[start : start + height, :, None].numpy()
            gradient[start : start + height] = changes[..., 0] / steps[:, 0]
        return torch.from_numpy(gradient).float(), None
