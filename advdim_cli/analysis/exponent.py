"""The fitted exponent: minus the slope of log(quantile of distance) against log d."""

import math
from collections.abc import Callable

import numpy as np

from advdim_cli.numerics.streams import Purpose, Stream

LEVELS = np.array([0.1, 0.25, 0.5, 0.75])
_RESAMPLES = 500
_BLOCK_VALUES = 2**22

Quantiles = Callable[[np.ndarray], np.ndarray]
"""Takes how often each sample counts, [R, N]; returns quantiles of distance at LEVELS, [R, D, L]."""


def exact_quantiles(distance: np.ndarray) -> Quantiles:
    """From distances [N, D], in which infinite ones keep their rank.

    A resample's quantile lies within a few √N ranks of the sample's, so only that window is summed in order. All
    that lies below it is counted by one matrix product.
    """
    count, dims = distance.shape
    order = distance.T.argsort(axis=1)
    ranked = np.take_along_axis(distance.T, order, axis=1)
    width = min(count, 2 * math.ceil(3 * math.sqrt(count)))
    starts = ((LEVELS * count).astype(int) - width // 2).clip(0, count - width)
    windows = order[:, starts[:, None] + np.arange(width)]
    below = (order.argsort(axis=1)[:, None] < starts[:, None]).reshape(-1, count).astype(np.float32)

    def quantiles(weights: np.ndarray) -> np.ndarray:
        lacking = (LEVELS * count - (weights @ below.T).reshape(len(weights), dims, -1)).astype(np.float32)
        offsets = np.stack(
            [
                (row[windows].cumsum(axis=2) < need[..., None]).sum(axis=2)
                for row, need in zip(weights, lacking, strict=True)
            ]
        )
        return ranked[np.arange(dims)[:, None], starts + offsets.clip(max=width - 1)].astype(float)

    return quantiles


def interpolated_quantiles(fooled: np.ndarray, budgets: np.ndarray) -> Quantiles:
    """From results at fixed budgets [N, D, E]: where success first crosses each level. NaN if off the grid."""
    fooled, logs = fooled[..., budgets > 0], np.log(budgets[budgets > 0])
    table = fooled.reshape(len(fooled), -1).astype(np.float32)

    def quantiles(weights: np.ndarray) -> np.ndarray:
        if len(logs) < 2:
            return np.full((len(weights), fooled.shape[1], len(LEVELS)), np.nan)
        success = (weights @ table).reshape(len(weights), *fooled.shape[1:]) / len(fooled)
        after = (success[:, :, None] >= LEVELS[:, None]).argmax(axis=3)
        before = (after - 1).clip(0)
        low, high = (np.take_along_axis(success, index, axis=2) for index in (before, after))
        share = (LEVELS - low) / np.where(after > 0, high - low, np.nan)
        return np.exp(logs[before] + share * (logs[after] - logs[before]))

    return quantiles


def fit_exponent(
    quantiles: Quantiles, count: int, dims: np.ndarray, saturation: np.ndarray, ever_fooled: np.ndarray
) -> tuple[float, float, float]:
    """The exponent and its 95% interval, from resampling whole samples, since nested dimensions share them.

    A quantile is used if it lies below `saturation` [D], and its level is at most 0.8 of the share `ever_fooled` [D].
    """
    central = quantiles(np.ones((1, count), np.float32))
    usable = (central[0] < saturation[:, None]) & (0.8 * ever_fooled[:, None] >= LEVELS)
    exponent = float(_minus_slope(central, usable, dims)[0])
    if math.isnan(exponent) or count < 2:
        return exponent, math.nan, math.nan
    stream = Stream(0, Purpose.BOOTSTRAP)
    fits: list[float] = []
    while len(fits) < _RESAMPLES:
        height = min(_RESAMPLES - len(fits), max(1, _BLOCK_VALUES // count))
        weights = np.array(
            [np.bincount(stream.integers(count, count), minlength=count) for _ in range(height)], np.float32
        )
        fits += list(_minus_slope(quantiles(weights), usable, dims))
    low, high = np.nanquantile(fits, [0.025, 0.975])
    return exponent, float(low), float(high)


def _minus_slope(quantiles: np.ndarray, usable: np.ndarray, dims: np.ndarray) -> np.ndarray:
    """Least squares with one slope for all levels and an intercept for each."""
    usable = usable & np.isfinite(quantiles) & (quantiles > 0)
    log_dims = np.log(dims)[:, None] * usable
    centred = (log_dims - log_dims.sum(axis=1, keepdims=True) / usable.sum(axis=1, keepdims=True).clip(1)) * usable
    variance = (centred**2).sum(axis=(1, 2))
    covariance = (centred * np.log(np.where(usable, quantiles, 1))).sum(axis=(1, 2))
    return -covariance / np.where(variance > 0, variance, np.nan)
