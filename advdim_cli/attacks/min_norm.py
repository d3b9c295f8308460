"""Each sample's smallest adversarial distance in each nested subspace, from the largest down."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advdim_cli.attacks.climb import attempts, climb
from advdim_cli.attacks.landing import land
from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.tracks import Tracks
from advdim_cli.geometry.regions import Region
from advdim_cli.store.records import Status


@dataclass(frozen=True)
class Effort:
    """The defaults are the standard effort."""

    rivals: int = 4
    decay: float = 0.6
    rough_decay: float = 0.9
    tolerance: float = 0.01
    """A track gets no more passes once it cannot hope to beat its sample's best by this share."""
    faith: float = 0.5
    """The share of its slack that a track is credited with while another leads."""
    most_steps: int = 100
    restarts: int = 1
    always_restart: bool = False
    """Otherwise only blind samples restart: each time d has halved, and when a distance is well above its estimate."""
    box_rivals: int = 2
    box_randoms: int = 2
    box_steps: int = 12


STANDARD = Effort()
THOROUGH = Effort(
    rivals=9, decay=0.8, rough_decay=0.87, tolerance=0.002, faith=0.9, most_steps=400, restarts=3, always_restart=True,
    box_rivals=9, box_randoms=3, box_steps=50,
)  # fmt: skip
_LINEAR_RIVALS = 20
_MISLED = 1.15


def min_norm(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    samples = where(objective.open)
    outcome.status[samples] = Status.SKIPPED
    distance = outcome.tables["distance"]
    search = None
    for column in reversed(range(len(task.dims)) if len(samples) else ()):
        local = region.narrow(int(task.dims[column]))
        if search is None:
            search = _Search(objective, local, samples, THOROUGH if task.thorough else STANDARD, task.steps)
        else:
            search.enter(local)
        samples, found, point, unsettled = search.solve()
        distance[samples, column] = found
        outcome.status[samples, column] = (unsettled * int(Status.UNSETTLED)).byte()
        # A sample that survives the whole box here survives it in every subspace inside this one.
        fooled = where(found.isfinite())
        if not len(fooled):
            break
        outcome.keep(samples[fooled], (column,), local.take(samples[fooled]), point[fooled])
        search.keep_only(fooled)
    outcome.pass_upwards()


class _Search:
    """Holds the same number of consecutive tracks for each sample that is still being searched."""

    def __init__(
        self, objective: Objective, region: Region, samples: Tensor, effort: Effort, steps: int | None
    ) -> None:
        self.objective, self.region, self.effort, self.most_steps = (
            objective,
            region,
            effort,
            steps or effort.most_steps,
        )
        # With many classes, the nearest is less often among the likeliest. On a linear model each costs only one pass.
        count = max(effort.rivals, round(effort.rivals * math.log10(objective.classes) * 2 / 3))
        rival = objective.rivals(samples, _LINEAR_RIVALS if objective.linear else count)
        self.width, self.next_look = rival.shape[1], region.dim
        sample = samples.repeat_interleave(self.width)
        self.tracks = Tracks.start(objective, region.take(sample), sample, rival.reshape(-1, 1))

    def enter(self, region: Region) -> None:
        self.tracks.enter(region.take(self.tracks.sample), self.region.dim / region.dim)
        self.region = region

    def keep_only(self, places: Tensor) -> None:
        offsets = torch.arange(self.width, device=places.device)
        self.tracks = self.tracks.take((places[:, None] * self.width + offsets).reshape(-1))

    def solve(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The samples, their distances and points in the current subspace, and which of them ran out of steps."""
        tracks = self.tracks
        self.distance = torch.full_like(tracks.radius[:: self.width], torch.inf)
        self.point = torch.zeros_like(tracks.point[:: self.width])
        self.unsettled = torch.zeros_like(self.distance[:, 0], dtype=torch.bool)
        self._pursue(torch.arange(len(tracks), device=tracks.sample.device))

        lead = self._by_sample(tracks.estimate).amin(dim=1, keepdim=True)
        # The inputs that a blind sample's points rely on drop out as the subspace shrinks, so others are sought anew.
        if halved := self.region.dim <= self.next_look:
            self.next_look = self.region.dim // 2
        misled = self.distance.isfinite() & (self.distance > _MISLED * lead)
        doubtful = (
            self.objective.blind[tracks.sample[:: self.width], None] & (misled | halved) | self.effort.always_restart
        )
        if len(places := where(self.distance.isinf())):
            self._search_whole_box(places)
        if len(places := where(doubtful & self.distance.isfinite())):
            self._restart_outside(places)
        return (
            tracks.sample[:: self.width],
            self.distance[:, 0],
            self.point,
            self.unsettled & self.distance.isfinite()[:, 0],
        )

    def _by_sample(self, column: Tensor) -> Tensor:
        return column.reshape(-1, self.width)

    def _ranked(self, places: Tensor, column: Tensor) -> Tensor:
        """For some samples, their tracks [P, width] in ascending order of a column."""
        return places[:, None] * self.width + self._by_sample(column)[places].argsort(dim=1, stable=True)

    def _pursue(self, rows: Tensor) -> None:
        """Let some tracks compete for passes until none can still win, and land each sample's best."""
        tracks, effort = self.tracks, self.effort
        entered = torch.zeros_like(tracks.visited).index_fill(0, rows, True)
        for step in range(0, self.most_steps + self.objective.stride, self.objective.stride):
            estimate = self._by_sample(torch.where(entered, tracks.estimate, torch.inf))
            lead = estimate.amin(dim=1, keepdim=True)
            slack = self._by_sample(tracks.slack) * torch.where(estimate == lead, 1, effort.faith)
            hopeful = estimate / slack.exp() < lead * (1 - effort.tolerance)
            hopeful |= (estimate == lead) & self._by_sample(entered & ~tracks.visited)
            if step >= self.most_steps or not len(active := where(hopeful)):
                break
            part = tracks.take(active)
            local = self.region.take(part.sample)
            for _ in range(self.objective.stride):
                part.step(self.objective, local, effort.decay, effort.rough_decay)
            tracks.put(active, part)
        self.unsettled |= hopeful.any(dim=1)
        self._land(entered)

    def _land(self, entered: Tensor) -> None:
        tracks, gap = self.tracks, 0.75 * self.effort.tolerance

        def attempt(places: Tensor, rows: Tensor, direction: Tensor, radius: Tensor) -> None:
            start = (direction[rows], radius[rows], tracks.best_slope[rows])
            self._offer(places, *land(self.objective, self.region, tracks.sample[rows], *start, gap))

        places = where(self._by_sample(entered).any(dim=1))
        rows = self._ranked(places, torch.where(entered & tracks.visited, tracks.estimate, torch.inf))[:, 0]
        attempt(places, rows, tracks.best_direction, tracks.best_radius)
        rows = self._ranked(places, tracks.sure_radius)[:, 0]
        if len(surer := where(tracks.sure_radius[rows] * (1 + 2 * gap) < self.distance[places])):
            attempt(places[surer], rows[surer], tracks.sure_point, tracks.sure_radius)

    def _offer(self, places: Tensor, distance: Tensor, point: Tensor) -> None:
        better = where(distance < self.distance[places])
        self.distance[places[better]], self.point[places[better]] = distance[better], point[better]

    def _search_whole_box(self, places: Tensor) -> None:
        """Attack with no budget at all, and go on from each success."""
        effort, tracks = self.effort, self.tracks
        box, radius = self.region.unlimited()
        rows = self._ranked(places, tracks.estimate)[:, 0]
        climbers = attempts(self.objective, box, tracks.sample[rows], radius, effort.box_rivals, effort.box_randoms)
        each = len(climbers) // len(places)
        climbers.point[::each], climbers.rival[::each] = tracks.point[rows], tracks.rival[rows]
        winners = where(climb(self.objective, box, climbers, effort.box_steps).fooled)
        if len(winners):
            won, rows = climbers.take(winners), rows[winners // each]
            self._offer(rows // self.width, self.region.take(won.sample).distance(won.best_point), won.best_point)
            self._restart(rows, won.best_point, won.leader)

    def _restart_outside(self, places: Tensor) -> None:
        """Send the worst tracks after the best ones' classes, from random points of the whole box.

        A robust network ignores a small move of most inputs, so from the inside its gradient never points at them.
        """
        count = min(self.effort.restarts, self.width)
        ranked = self._ranked(places, self.tracks.estimate)
        rows, leaders = ranked[:, -count:].reshape(-1), ranked[:, :count].reshape(-1)
        sample, (box, radius) = self.tracks.sample[rows], self.region.unlimited()
        attempt = 100 + torch.arange(count, device=rows.device).repeat(len(places))[:, None]
        point = self.objective.random_point(box.take(sample), sample, radius[sample], attempt)
        self._restart(rows, point, self.tracks.rival[leaders])

    def _restart(self, rows: Tensor, point: Tensor, rival: Tensor) -> None:
        estimate = self._by_sample(self.tracks.estimate)
        places = rows // self.width
        # What the landing did not bear out must not outrank the restarted tracks in the next subspace.
        estimate[places] = torch.maximum(estimate[places], self.distance[places])
        part = self.tracks.take(rows)
        part.restart(self.region.take(part.sample), point, rival)
        self.tracks.put(rows, part)
        self._pursue(rows)
