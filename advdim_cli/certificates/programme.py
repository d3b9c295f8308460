"""A piecewise-linear network around one sample, as a mixed-integer programme (Tjeng, Xiao and Tedrake, 2019).

The variables are the subspace's coefficients, and an output and a binary for each unit that can switch. Every other
unit is linear in those, so it never appears. As everywhere in this package, a value is a change from the clean one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from torch import Tensor
from torch.func import vmap
from torch.nn.functional import pad

from advdim_cli.certificates.layers import Affine, Interval, Layer, MaxPool, Relu
from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.discrete import DiscreteThreat
from advdim_cli.geometry.vectors import TINY, mix, where

MOST_SWITCHES = 4000
_MOST_VALUES = 2**28
_WIDENING, _GAP = 1e-5, 2e-4
"""Bounds are widened by this share, against rounding. The second is the relative gap at which a distance is settled."""


class TooLargeError(Exception):
    """No solver would finish it."""


class Solution(NamedTuple):
    """No point smaller than `bound` meets the goal, and none at all if that is ∞. `point` is one that does."""

    bound: float
    point: np.ndarray | None


class Programme:
    def __init__(
        self, layers: list[Layer], clean: list[Tensor], changes: list[Interval], threat: CoordinateThreat, radius: float
    ) -> None:
        """All are of one sample, and `changes` hold within the radius."""
        self._rows: list[tuple[Any, ...]] = []
        self._p, self._radius = threat.norm.p, radius
        self._switches: list[tuple[np.ndarray, ...]] = []
        rooms = (threat.norm.furthest(room, threat.clean.new_tensor(radius))[0] for room in (-threat.down, threat.up))
        fall, rise = (each.cpu().double().numpy() for each in rooms)
        self._movable = np.flatnonzero((fall > 0) | (rise > 0))
        fall, rise = fall[self._movable], rise[self._movable]
        step = getattr(threat, "step", threat.origin())[0].cpu().double().numpy()[self._movable]
        # A variable counts steps, or else runs over about a unit, so that the solver's tolerances mean the same for
        # all.
        self._dim, self._unit = threat.dim, np.where(step > 0, step, np.maximum(fall, rise))
        self._low, self._high = (
            np.where(step > 0, np.floor(each / self._unit + 1e-4), each / self._unit) for each in (fall, rise)
        )
        self._low, self._whole = -self._low, step > 0
        if isinstance(threat, DiscreteThreat) and threat.one_hot:
            group = threat.one_hot.group[threat.order[0]].cpu().numpy()[self._movable]
            self._constrain((group == np.arange(1, threat.one_hot.count)[:, None]).astype(float), -np.inf, 1)

        points = threat.clean.new_zeros(len(self._movable), threat.dim)
        points[range(len(points)), self._movable.tolist()] = points.new_tensor(self._unit)
        moves = threat.take(threat.order.new_zeros(len(points))).perturbation(points)
        # Row 0 of a form is its constant, and the others are the coefficients of the variables so far.
        forms = {0: pad(moves, (0, 0, 1, 0)).unflatten(1, layers[0].shape)}
        last_use = {source: place for place, layer in enumerate(layers) for source in layer.sources}
        for place, layer in enumerate(layers[1:], 1):
            given, source = [self._padded(forms[each]) for each in layer.sources], layer.sources[0]
            if isinstance(layer, Affine):
                forms[place] = vmap(layer.linear)(*given)
            elif isinstance(layer, Relu):
                form = given[0].flatten(1)
                rectified = self._rectified(form, clean[source].view(-1), *(end.reshape(-1) for end in changes[source]))
                forms[place] = mix(rectified, self._padded(form), layer.leak).unflatten(1, layer.shape)
            else:
                assert isinstance(layer, MaxPool)
                forms[place] = self._pooled(layer, given[0], clean[source], changes[source])
            for each in {each for each in layer.sources if last_use[each] == place}:
                del forms[each]
        self._logits = self._padded(forms[len(layers) - 1]).flatten(1).cpu().double().numpy()
        self._add_binaries()
        self._size = self._add_size()

    @property
    def switches(self) -> int:
        return sum(len(each[0]) for each in self._switches)

    def _padded(self, form: Tensor) -> Tensor:
        if (1 + len(self._low)) * form[0].numel() > _MOST_VALUES:
            raise TooLargeError
        return pad(form, (0, 0) * (form.ndim - 1) + (0, 1 + len(self._low) - len(form)))

    def _variables(self, low: Any, high: Any, whole: bool = False) -> np.ndarray:
        """Returns their places."""
        first = len(self._low)
        self._low, self._high = np.append(self._low, low), np.append(self._high, high)
        self._whole = np.append(self._whole, np.full(len(self._low) - first, whole))
        return np.arange(first, len(self._low))

    def _constrain(self, matrix: Any, low: Any, high: Any) -> None:
        self._rows.append(
            (sparse.csr_array(matrix), *(np.broadcast_to(each, matrix.shape[:1]) for each in (low, high)))
        )

    def _picking(self, places: np.ndarray, weights: Any = 1.0) -> sparse.csr_array:
        """A row for each of these variables, that holds only its weight."""
        return sparse.csr_array(
            (np.broadcast_to(weights, places.shape), (range(len(places)), places)), (len(places), len(self._low))
        )

    def _rectified(self, form: Tensor, clean: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """The form of relu(clean + change) − relu(clean), given the change's form [V, units] and bounds."""
        ends = form.new_tensor(np.stack([self._high + self._low, self._high - self._low]) / 2)
        centre, spread = form[0] + ends[0] @ form[1:], ends[1] @ form[1:].abs()
        low, high = low.fmax(centre - spread), high.fmin(centre + spread)
        widening = _WIDENING * (high - low)
        low, high = clean + low - widening, clean + high + widening
        result, units = form * (low >= 0), where((low < 0) & (high > 0))
        result[0] += clean * (low >= 0) - clean.relu()
        if self.switches + len(units) > MOST_SWITCHES or not (high - low)[units].isfinite().all():
            raise TooLargeError
        before, (low_end, high_end) = (
            form[:, units].cpu().double().numpy().T,
            (each[units].cpu().double().numpy() for each in (low, high)),
        )
        before[:, 0] += clean[units].cpu().numpy()
        outputs = self._variables(np.zeros(len(units)), np.ones(len(units)))
        self._switches.append((outputs, before, low_end, high_end))
        result = self._padded(result)
        result[torch.from_numpy(1 + outputs), units] = high[units]
        return result

    def _pooled(self, layer: MaxPool, form: Tensor, clean: Tensor, change: Interval) -> Tensor:
        """max(a, b) is a + relu(b − a), from the clean winner on."""
        gaps, order = layer.gaps(clean)[0].sort(dim=0, descending=True, stable=True)
        low, high = (layer.gather(end, 0)[0].gather(0, order) + gaps for end in change)
        forms = layer.gather(form, 0).gather(1, order.expand(len(form), -1, -1))
        best, least, most = forms[:, 0], low[0], high[0]
        for place in range(1, len(gaps)):
            gap = gaps[place].nan_to_num(neginf=0)
            difference = (self._padded(forms[:, place]) - best) * gaps[place].isfinite()
            ends = ((end - gap).nan_to_num(0, neginf=0) for end in (low[place] - most, high[place] - least))
            gained = self._rectified(difference, gap, *ends)
            best, least, most = (
                self._padded(best) + gained,
                torch.maximum(least, low[place]),
                torch.maximum(most, high[place]),
            )
        return best.unflatten(1, layer.shape)

    def _add_binaries(self) -> None:
        """With y the output, z the input in [l, u] and a the binary: z ≤ y ≤ z − l(1 − a) and y ≤ ua."""
        for outputs, before, low, high in self._switches:
            active, width = self._variables(np.zeros(len(outputs)), np.ones(len(outputs)), whole=True), high - low
            inputs = sparse.csr_array(before[:, 1:] / width[:, None])
            inputs.resize(len(outputs), len(self._low))
            excess = self._picking(outputs, high / width) - inputs
            self._constrain(excess, before[:, 0] / width, np.inf)
            self._constrain(excess - self._picking(active, low / width), -np.inf, (before[:, 0] - low) / width)
            self._constrain(self._picking(outputs) - self._picking(active), -np.inf, 0)

    def _add_size(self) -> np.ndarray:
        """Variables whose sum is at least the point's size, as a share of the radius."""
        count, coefficients = len(self._unit), np.arange(len(self._unit))
        if self._p == 0:
            sizes = self._variables(np.zeros(count), np.ones(count), whole=True)
            self._constrain(self._picking(coefficients) - self._picking(sizes, self._high[:count]), -np.inf, 0)
            self._constrain(self._picking(coefficients) - self._picking(sizes, self._low[:count]), 0, np.inf)
        else:
            sizes = self._variables(*np.outer([0, 1], np.ones(count if self._p == 1 else 1)))
            for sign in (1, -1):
                lengths = self._picking(coefficients, sign * self._unit / self._radius)
                self._constrain(lengths - self._picking(np.resize(sizes, count)), -np.inf, 0)
        size = np.isin(range(len(self._low)), sizes) / (self._radius if self._p == 0 else 1)
        self._constrain(size[None], -np.inf, 1)
        return size

    def solve(
        self, target: int, label: int, needed: float, seconds: float, smallest: bool, below: float = math.inf
    ) -> Solution:
        """Look for a point, or the smallest, at which the target has gained `needed` on the label."""
        gain, width = self._logits[:, target] - self._logits[:, label], len(self._low)
        slopes = np.pad(gain[1:], (0, width - len(gain) + 1)) / (
            unit := max(abs(needed), np.abs(gain[1:]).max(initial=0), TINY)
        )
        blocks = [
            sparse.csr_array((each.data, each.indices, each.indptr), (each.shape[0], width))
            for each, _, _ in self._rows
        ]
        low, high = (np.concatenate([row[end] for row in self._rows]) for end in (1, 2))
        constraints = [
            LinearConstraint(sparse.vstack(blocks), low, high),
            LinearConstraint(
                np.stack([slopes, self._size]), [(needed - gain[0]) / unit, -np.inf], [np.inf, below / self._radius]
            ),
        ]
        found = milp(
            self._size if smallest else -slopes, constraints=constraints, integrality=self._whole, bounds=(self._low,
            self._high),
            options={"time_limit": max(seconds, 0.01), "mip_rel_gap": _GAP if smallest else 1e9},
        )  # fmt: skip
        if found.status == 2:
            return Solution(math.inf, None)
        least = (
            (found.get("mip_dual_bound") if self._whole.any() else found.fun if found.status == 0 else None)
            if smallest and found.status < 2
            else None
        )
        bound = max(0, (least or 0) - _WIDENING) * self._radius
        if found.x is None:
            return Solution(bound, None)
        point, values = np.zeros(self._dim, np.float32), found.x[: len(self._unit)]
        point[self._movable] = (
            np.where(self._whole[: len(values)], values.round(), values * (np.abs(values) > 1e-6)) * self._unit
        )
        return Solution(bound, point)
