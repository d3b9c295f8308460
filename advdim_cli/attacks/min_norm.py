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
    rivals: int
    decay: float
    rough_decay: float
    tolerance: float
    """A track gets no more passes once it cannot hope to beat its sample's best by this share."""
    most_steps: int
    restarts: int
    box_rivals: int
    box_randoms: int
    box_steps: int


_LINEAR_RIVALS = 20
STANDARD = Effort(4, 0.62, 0.9, 0.01, most_steps=100, restarts=0, box_rivals=2, box_randoms=2, box_steps=12)
THOROUGH = Effort(9, 0.88, 0.93, 0.001, most_steps=400, restarts=1, box_rivals=9, box_randoms=3, box_steps=50)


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
        if outcome.vectors:
            local = local.take(samples[fooled])
            outcome.keep(samples[fooled], (column,), local, point[fooled], local.inputs(point[fooled]))
        search.keep_only(fooled)
    for column in range(1, len(task.dims)):
        outcome.inherit(where(distance[:, column - 1] < distance[:, column]), (column,), (column - 1,))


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
        rival = objective.rivals(samples, _LINEAR_RIVALS if objective.classifier.linear else count)
        self.width = rival.shape[1]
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
        samples = self.tracks.sample[:: self.width]
        everyone = torch.ones_like(samples, dtype=torch.bool)
        self.distance = torch.full_like(self.tracks.radius[:: self.width], torch.inf)
        self.point = torch.zeros_like(self.tracks.point[:: self.width])
        unsettled = self._settle(everyone)
        for restart in range(self.effort.restarts):
            self._kick(restart)
            unsettled = self._settle(everyone)
        self._land(everyone)
        if len(failed := where(self.distance.isinf())):
            rescued = self._search_whole_box(failed)
            unsettled = unsettled & self.distance.isfinite()[:, 0] & ~rescued
            if rescued.any():
                unsettled |= self._settle(rescued)
                self._land(rescued)
        return samples, self.distance[:, 0], self.point, unsettled

    def _by_sample(self, column: Tensor) -> Tensor:
        return column.reshape(-1, self.width)

    def _rows_of(self, places: Tensor, column: Tensor) -> Tensor:
        """For some samples, the track with the least value in a column."""
        return places * self.width + self._by_sample(column)[places].argmin(dim=1)

    def _settle(self, wanted: Tensor) -> Tensor:
        """Give passes to the tracks that could still win. Returns which samples had some left at the limit."""
        tracks, effort = self.tracks, self.effort
        for step in range(0, self.most_steps + self.objective.stride, self.objective.stride):
            estimate, slack, visited = map(self._by_sample, (tracks.estimate, tracks.slack, tracks.visited))
            lead = estimate.amin(dim=1, keepdim=True)
            hopeful = (estimate / slack.exp() < lead * (1 - effort.tolerance)) | (estimate == lead) & ~visited
            hopeful &= wanted[:, None]
            if step >= self.most_steps or not len(active := where(hopeful)):
                break
            part = tracks.take(active)
            local = self.region.take(part.sample)
            for _ in range(self.objective.stride):
                part.step(self.objective, local, effort.decay, effort.rough_decay)
            tracks.put(active, part)
        return hopeful.any(dim=1)

    def _kick(self, restart: int) -> None:
        """Send each sample's leading track a random way off, from where it may settle somewhere better."""
        rows = self._rows_of(torch.arange(len(self.distance), device=self.distance.device), self.tracks.estimate)
        part = self.tracks.take(rows)
        local = self.region.take(part.sample)
        noise = self.objective.random_point(local, part.sample, part.radius, torch.full_like(part.rival, 100 + restart))
        part.restart(local, local.fit(part.point + noise, part.radius))
        self.tracks.put(rows, part)

    def _land(self, wanted: Tensor) -> None:
        tracks, gap = self.tracks, self.effort.tolerance * 0.75

        def attempt(places: Tensor, rows: Tensor, direction: Tensor, radius: Tensor) -> None:
            start = (direction[rows], radius[rows], tracks.best_slope[rows])
            self._offer(places, *land(self.objective, self.region, tracks.sample[rows], *start, gap))

        places = where(wanted)
        rows = self._rows_of(places, torch.where(tracks.visited, tracks.estimate, torch.inf))
        attempt(places, rows, tracks.best_direction, tracks.best_radius)
        rows = self._rows_of(places, tracks.sure_radius)
        if len(misled := where(tracks.sure_radius[rows] * (1 + 3 * gap) < self.distance[places])):
            attempt(places[misled], rows[misled], tracks.sure_point, tracks.sure_radius)

    def _offer(self, places: Tensor, distance: Tensor, point: Tensor) -> None:
        better = where(distance < self.distance[places])
        self.distance[places[better]], self.point[places[better]] = distance[better], point[better]

    def _search_whole_box(self, places: Tensor) -> Tensor:
        """Attack with no budget at all, and restart a track from each success. Returns which samples had one."""
        effort, tracks = self.effort, self.tracks
        box, radius = self.region.unlimited()
        rows = self._rows_of(places, tracks.estimate)
        climbers = attempts(self.objective, box, tracks.sample[rows], radius, effort.box_rivals, effort.box_randoms)
        each = len(climbers) // len(places)
        climbers.point[::each], climbers.rival[::each] = tracks.point[rows], tracks.rival[rows]
        winners = where(climb(self.objective, box, climbers, effort.box_steps).fooled)
        places, rows, won = places[winners // each], rows[winners // each], climbers.take(winners)
        if len(won):
            local, part = self.region.take(won.sample), tracks.take(rows)
            self._offer(places, local.distance(won.best_point), won.best_point)
            part.restart(local, won.best_point)
            part.rival, part.visited = won.leader, torch.zeros_like(part.visited)
            # The estimates that led here were false, so they must not outrank a real example.
            self._by_sample(tracks.estimate)[places] = part.radius * 2
            part.estimate = part.radius.clone()
            tracks.put(rows, part)
        return torch.zeros_like(self.distance[:, 0], dtype=torch.bool).index_fill(0, places, True)
