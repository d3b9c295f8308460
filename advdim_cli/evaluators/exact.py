"""Exact answers: the attack and the bounds settle what they can, and a mixed-integer solver the rest."""

import copy
import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from advdim_cli.analysis.findings import open_findings
from advdim_cli.attacks.min_norm import MinNorm
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import DistanceOutcome
from advdim_cli.attacks.search import search
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.attacks.square import QUERIES
from advdim_cli.certificates.layers import Curved, Layer, activations
from advdim_cli.certificates.programme import Programme, TooLargeError
from advdim_cli.certificates.propagation import Bounds, Effort, dual_spreads
from advdim_cli.certificates.radii import PAST_BUDGET, certified_radii, clean_margins
from advdim_cli.certificates.splitting import MOST_SPLIT_DIMS, split
from advdim_cli.certificates.tracing import trace
from advdim_cli.errors import InputError, RunError
from advdim_cli.evaluators.attacker import Attacker
from advdim_cli.evaluators.bounds import IBP, OPTIMISING_STEPS, Bounder
from advdim_cli.evaluators.evaluator import Evaluator, Experiment, joined
from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.numerics.grids import WITHIN_ROUNDING, positive
from advdim_cli.numerics.measures import measure
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Certificate, Status
from advdim_cli.subspaces.recipe import SubspaceRecipe

_SLACK = 5e-5
"""A proof must hold by this much beyond rounding, in units of the typical clean lead, for the solver's tolerances."""
_SETTLED = 2e-3
"""A distance is exact once its two bounds are this near."""
_WORK = 2**36


@dataclass(frozen=True, kw_only=True)
class Exact(IBP):
    time_limit: float = 60.0
    """Seconds of the solver for each sample and dimension."""

    def fitted_to(self, paired: ModelWithData, norm: float, recipe: SubspaceRecipe) -> Self:
        positive(self.time_limit, "time_limit")
        if norm not in (math.inf, 1, 0) or recipe.family.dense:
            raise InputError("exact takes coordinate subspaces at `norm` inf, 1 or 0; `method=crown` takes the others")
        return super().fitted_to(paired, norm, recipe)

    def evaluator(self, experiment: Experiment) -> Solver:  # type: ignore[override]
        layers = trace(experiment.paired.model, experiment.paired.probe, experiment.box)
        if any(isinstance(layer, Curved) for layer in layers):
            raise InputError(
                "exact needs a piecewise-linear network, and this one has a curved activation; use `method=crown`"
            )
        return Solver(experiment, layers, self)


@dataclass
class _Cell:
    """One sample in one subspace, with what is known of it. The threat models have that one row."""

    row: int
    threat: CoordinateThreat
    relaxed: ThreatModel
    radius: float
    distance: float
    example: Tensor | None = None


@dataclass(frozen=True)
class Solver(Evaluator):
    title, record_type = "solving", Certificate

    experiment: Experiment
    layers: list[Layer]
    method: Exact
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Only the solver runs in parallel."""

    @property
    def example_values(self) -> int:
        return len(self.experiment.recipe.dims) * self.experiment.recipe.family.ambient_dim

    def state_bytes(self) -> int:
        return (
            Attacker(self.experiment, MinNorm()).state_bytes()
            + Bounder(self.experiment, self.layers, self.method).state_bytes()
        )

    def guess_seconds(self) -> float:
        return len(self.experiment.recipe.dims) * min(1, self.method.time_limit)

    def record(self, fields: dict[str, Any]) -> Certificate:
        findings = fields["findings"] | open_findings(fields["status"])
        return Certificate(**dict(fields, findings=findings), eps=self.method.eps)

    def _work(self, samples: np.ndarray) -> Part:
        experiment = self.experiment
        clean, label = experiment.read(samples)
        objective = Objective(experiment.classifier, clean, label, samples.tolist(), experiment.seed)
        threats = zip(experiment.threats(samples, clean), experiment.threats(samples, clean, relaxed=True), strict=True)
        part = joined(
            [self._chain(objective, threat, relaxed, dims) for (threat, dims), (relaxed, _) in threats], axis=1
        )
        shaped = {"examples": part["examples"].reshape(*part["radius"].shape, *experiment.classifier.shape)}
        return (
            part
            | shaped
            | {
                "prediction": objective.prediction.cpu().numpy(),
                "clean": clean.view(-1, *experiment.classifier.shape).cpu().numpy(),
            }
        )

    def _chain(self, objective: Objective, threat: ThreatModel, relaxed: ThreatModel, dims: np.ndarray) -> Part:
        budgets = None if self.method.eps is None else measure(threat.norm.p).usable(self.method.eps)
        radius, label = np.zeros((len(threat.clean), len(dims))), objective.label[:, 0]
        if budgets is not None:
            radius = (
                certified_radii(self.layers, relaxed, label, dims, budgets, _WORK, self._slack).cpu().double().numpy()
            )
        outcome = DistanceOutcome(objective, threat, dims, ("examples",))
        # A sample that is proved safe at every budget needs no attack. The search stops at budgets, if there are any.
        unproved = copy.copy(objective)
        unproved.open = objective.open & torch.from_numpy(
            radius[:, -1] < (np.inf if budgets is None else budgets[-1])
        ).to(label.device)
        search(unproved, threat, outcome, None if budgets is None else budgets * WITHIN_ROUNDING, STANDARD, QUERIES)

        correct = objective.open.cpu().numpy()
        for column in reversed(range(len(dims))):
            radius[:, column] = radius[:, column:].max(axis=1)
            distance, local, wider = (
                outcome.distance[:, column].cpu().double().numpy(),
                threat.narrow(int(dims[column])),
                relaxed.narrow(int(dims[column])),
            )
            cells = [
                _Cell(
                    row,
                    cast(CoordinateThreat, local.take(rows := label.new_tensor([row]))),
                    wider.take(rows),
                    radius[row, column],
                    distance[row],
                )
                for row in np.flatnonzero(correct & self._is_open(radius[:, column], distance, budgets)).tolist()
            ]
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                try:
                    list(pool.map(partial(self._settle, objective, budgets), cells))
                finally:
                    pool.shutdown(cancel_futures=True)
            for cell in cells:
                radius[cell.row, column] = cell.radius
                if cell.example is not None:
                    outcome.distance[cell.row, column], outcome.vectors["examples"][cell.row, column] = (
                        cell.distance,
                        cell.example.cpu(),
                    )
        outcome.pass_upwards()
        distance = outcome.distance.cpu().numpy()
        if (distance < radius * (1 - 1e-5)).any():
            raise RunError(
                "an example lies inside a proved radius, so the bounds do not describe this model and nothing was "
                "written"
            )
        status = np.where(
            correct[:, None], self._is_open(radius, distance, budgets) * Status.UNSETTLED, Status.CLEAN_ERROR
        )
        if budgets is not None:  # A count below the next whole number is proved with that number's floor.
            proved = (radius[..., None] >= budgets) & correct[:, None, None]
            radius = np.maximum(radius, (proved * cast(np.ndarray, self.method.eps)).max(axis=2))
        return {
            "radius": radius,
            "distance": distance,
            "status": status.astype(np.uint8),
            "examples": outcome.vectors["examples"].numpy(),
        }

    @property
    def _slack(self) -> float:
        return (self.experiment.classifier.tolerance + _SLACK) * self.experiment.classifier.scale

    def _is_open(self, radius: Any, distance: Any, budgets: np.ndarray | None) -> Any:
        if budgets is not None:
            return ((radius[..., None] < budgets) & (distance[..., None] > budgets * WITHIN_ROUNDING)).any(axis=-1)
        return distance > (radius + 1 if measure(self.experiment.norm).counts else radius * (1 + _SETTLED))

    def _settle(self, objective: Objective, budgets: np.ndarray | None, cell: _Cell) -> None:
        deadline, counts = time.monotonic() + self.method.time_limit, measure(self.experiment.norm).counts
        for budget in () if budgets is None else budgets.tolist():
            if cell.radius < budget and cell.distance > budget * WITHIN_ROUNDING:
                reach = budget if counts else budget * PAST_BUDGET
                if self._solve(objective, cell, reach, deadline, smallest=False) == math.inf:
                    cell.radius = reach
        if budgets is None:
            whole = float(cell.threat.diameter())
            reach = min(cell.distance - counts, whole)
            bound = min(self._solve(objective, cell, reach, deadline, smallest=True), cell.distance)
            if bound > reach and not (reach == whole and cell.threat.bounded):
                bound = min(bound, reach + counts)
            cell.radius = max(cell.radius, np.ceil(bound) - 1 if counts else bound * (1 - 1e-5))
            if self._is_open(cell.radius, cell.distance, None):
                with self.lock:
                    dims, label = np.array([cell.relaxed.dim]), objective.label[cell.row]
                    proved = certified_radii(self.layers, cell.relaxed, label, dims, None, _WORK, self._slack)
                cell.radius = max(cell.radius, float(measure(self.experiment.norm).usable(proved.cpu().numpy()).item()))

    def _solve(self, objective: Objective, cell: _Cell, reach: float, deadline: float, smallest: bool) -> float:
        """A size below which no point within `reach` is an example; ∞ if none is. Any example goes into the cell."""
        if not reach > 0:
            return math.inf
        proved = self._split(objective, cell, reach, deadline, smallest)
        if proved >= min(reach, cell.distance / (1 + _SETTLED)) * (1 if smallest else math.inf) or (
            not smallest and cell.distance <= reach
        ):
            return proved
        return max(proved, self._programme(objective, cell, min(reach, cell.distance), deadline, smallest))

    def _split(self, objective: Objective, cell: _Cell, reach: float, deadline: float, smallest: bool) -> float:
        """In few dimensions this is far quicker than the solver. It may take half of the time."""
        threat = cell.threat
        if threat.relaxed or int((threat.up > threat.down).sum()) > MOST_SPLIT_DIMS:
            return 0

        def attack(low: Tensor, high: Tensor) -> tuple[float, Tensor]:
            rows = threat.order.new_full((len(low),), cell.row)
            local, centre = threat.take(rows * 0), (low + high) / 2
            gradient = objective.evaluate(local, rows, centre, None)[2]
            for point in (centre, torch.where(gradient > 0, high, low)):
                inputs = local.inputs(point * (1 - 3e-6))
                size, best = (
                    local.distance(point * (1 - 3e-6)).where(objective.decide(inputs, rows) > 0, torch.inf).min(dim=0)
                )
                if size < cell.distance:
                    cell.distance, cell.example = float(size), inputs[int(best)]
            return cell.distance, gradient

        with self.lock:
            halfway = time.monotonic() + self.method.time_limit / 2
            return split(
                self.layers,
                threat,
                objective.label[cell.row],
                self._slack,
                reach,
                smallest,
                attack,
                min(halfway, deadline),
            )

    def _programme(self, objective: Objective, cell: _Cell, reach: float, deadline: float, smallest: bool) -> float:
        label, device = objective.label[cell.row], cell.threat.clean.device
        with self.lock, torch.no_grad():
            clean = activations(self.layers, cell.relaxed.clean)
            margins, radius = (
                clean_margins(clean[-1].flatten(1), label, self._slack),
                torch.full((1, 1), reach, device=device),
            )
            bounds = Bounds(
                self.layers,
                clean,
                dual_spreads(self.layers, cell.relaxed),
                cell.relaxed,
                radius,
                Effort(_WORK, steps=OPTIMISING_STEPS),
            )
            classes = (int(label) + np.arange(1, margins.shape[1])) % margins.shape[1]
            shares = bounds.margin_shares(label[:, None], margins)[0].cpu().numpy()
            shares[margins[0].cpu().numpy()[classes] <= 0] = np.inf
            if not len(targets := classes[np.argsort(-shares)][: np.count_nonzero(~(shares < 1))].tolist()):
                return math.inf
            try:
                programme = Programme(self.layers, clean, bounds.changes, cell.threat, reach)
            except TooLargeError:
                return 0
        lowest = math.inf
        for target in targets:
            needed = float(margins[0, target])
            solve = partial(
                programme.solve, target, int(label), smallest=smallest, below=cell.distance if smallest else math.inf
            )
            bound, point = (
                solve(needed, seconds=deadline - time.monotonic()) if time.monotonic() < deadline else (0, None)
            )
            lowest = min(lowest, bound)
            # The solver's point may only have come within the slack, which is no example yet.
            if point is not None and not self._confirm(objective, cell, point, reach):
                further = solve(needed + 2 * self._slack, seconds=deadline - time.monotonic()).point
                if further is not None:
                    self._confirm(objective, cell, further, reach)
            if not smallest and cell.distance <= reach:
                break
        return lowest

    def _confirm(self, objective: Objective, cell: _Cell, point: np.ndarray, reach: float) -> bool:
        """Whether the plain model is fooled at the point, or a hair beyond it, within the reach."""
        threat = cell.threat
        with self.lock:
            found = threat.clean.new_tensor(point)[None]
            for stretch in (1 - 3e-6, 1 + 3e-4, 1 + 1e-3):
                tried = threat.towards_box(found if threat.discrete else found * stretch)
                size = float(threat.distance(tried))
                if size <= reach and objective.decide(threat.inputs(tried), threat.order.new_tensor([cell.row])) > 0:
                    if size < cell.distance:
                        cell.distance, cell.example = size, threat.inputs(tried)[0]
                    return True
        return False
