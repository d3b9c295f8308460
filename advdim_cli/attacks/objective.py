"""What an attack maximises: the margin by which a sample is misclassified, or is in its target class."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import total
from advdim_cli.models.classifier import Classifier, Loss
from advdim_cli.numerics.streams import Purpose, Stream

AUDITED_ONE_IN = 32
LONGEST_DRAW = 1536
"""`noise` gives this many values, or four for each coordinate and three more."""
_LEAST_GAP = 1e-3
_SOFTNESS = 0.1
"""The temperature of the soft maximum over wrong classes. Both are in units of the typical clean lead."""
_NOISE_OFFSETS = 65521
_NOISE_STRIDE = 7919
"""Both are prime, so a sample's attempts come back to one offset only after all others."""


class Objective:
    """Margins for one batch of samples, each scaled so that the clean input has −1 and the boundary 0.

    `rows` picks samples of the batch and may repeat them. Margins are [R, 1].
    """

    def __init__(
        self, classifier: Classifier, clean: Tensor, label: Tensor, samples: Sequence[int], seed: int,
        target: Tensor | None = None, reject: int | None = None,
    ) -> None:  # fmt: skip
        """`reject` is an output that is no win for the attacker."""
        self.reject = reject
        self.target = None if target is None else target[:, None]
        self.classifier, self.label, self._samples, self._seed = classifier, label[:, None], samples, seed
        self.prediction, self._clean_logits = classifier.judge(clean)[1], classifier.logits(clean)
        self.open = ~self.wins(self.prediction[:, None])[:, 0]
        """The samples that are not fooled yet, and so need a search."""
        self._ambient_dim = clean.shape[1]
        self._dead_at_origin = clean.new_zeros(len(clean))
        self._seen = clean.new_zeros(len(clean), 2)
        """Summed over passes: whether there was a gradient within the subspace, and whether the margin had moved."""
        everyone = torch.arange(len(clean), device=clean.device)
        self._clean_lead = self._leads(self._clean_logits, everyone).amax(dim=1, keepdim=True)
        self.clean_gap = (-self._clean_lead).clamp_min(max(_LEAST_GAP, 3 * classifier.error))
        """The unit of margins. It has a floor, as in units of rounding noise a search would never settle."""
        self.temperature = _SOFTNESS

    def with_cross_entropy(self) -> Objective:
        """The same, with a soft maximum whose gradient is parallel to that of cross-entropy but never vanishes."""
        twin = copy.copy(self)
        twin.temperature = 1 / self.classifier.scale
        return twin

    @property
    def stride(self) -> int:
        """Steps between looks at which rows are finished. On an accelerator each look stalls the queue of kernels."""
        return 1 if self.label.device.type == "cpu" else 4

    @property
    def dead(self) -> Tensor:
        """The samples whose gradient is zero or NaN, unless the model just ignores their subspace."""
        return (self._dead_at_origin > 0) | (self._seen[:, 0] == 0) & (self._seen[:, 1] > 0)

    def wins(self, classes: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Which of each row's classes [R, C] count as success."""
        if self.target is not None:
            return classes == self.target[rows]
        return (classes != self.label[rows]) & (classes != (-1 if self.reject is None else self.reject))

    def _leads(self, logits: Tensor, rows: Tensor) -> Tensor:
        """How far each class is ahead of the true one, which itself gets −∞. A target must be ahead of all others."""
        if self.target is not None:
            target = self.target[rows]
            lead = logits.gather(1, target) - logits.scatter(1, target, -torch.inf).amax(dim=1, keepdim=True)
            return torch.full_like(logits, -torch.inf).scatter(1, target, lead)
        leads = (logits - logits.gather(1, self._class_to_beat(logits, rows))).scatter_(1, self.label[rows], -torch.inf)
        if self.reject is not None:
            leads[:, self.reject] = -torch.inf
        return leads

    def _class_to_beat(self, logits: Tensor, rows: Tensor) -> Tensor:
        """The class [R, 1] that a wrong one has to beat: the true one, or rejection where that is higher."""
        label = self.label[rows]
        if self.reject is None:
            return label
        return label.masked_fill(logits[:, self.reject, None] > logits.gather(1, label), self.reject)

    def targets(self, rows: Tensor, count: int) -> Tensor:
        """Up to `count` classes that would count as success for each row, the likeliest first."""
        if self.target is not None:
            return self.target[rows]
        leads = self._leads(self._clean_logits[rows], rows)
        return leads.topk(min(count, leads.shape[1] - 1 - (self.reject is not None)), dim=1).indices

    def clean_margin(self, rows: Tensor, target: Tensor) -> Tensor:
        return self._scaled(self._leads(self._clean_logits[rows], rows).gather(1, target), rows)

    def _scaled(self, lead: Tensor, rows: Tensor) -> Tensor:
        return (lead / self.clean_gap[rows]).nan_to_num(-1e6, 1e6, -1e6)

    def evaluate(
        self, threat: ThreatModel, rows: Tensor, point: Tensor, target: Tensor | None, width: Tensor | None = None,
        at_origin: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
        """One pass. Returns the margin, the class that has it, and a gradient with respect to the point.

        The gradient is that of `target`'s lead or, without one, of a soft maximum over all wrong classes.
        `width` [R, 1] smooths it.
        """
        logits, gradient = self.gradient(threat.inputs(point), rows, self.loss(rows, target), at_origin, width=width)
        return self.margins(threat, rows, point, logits, gradient)

    def loss(self, rows: Tensor, target: Tensor | None) -> Loss:
        def loss(logits: Tensor, part: slice) -> Tensor:
            if self.target is not None:
                own = self.target[rows[part]]
                return -(logits.scatter(1, own, -torch.inf) / self.temperature).softmax(dim=1).scatter_(1, own, -1)
            if target is None:
                weights = (self._leads(logits, rows[part]) / self.temperature).softmax(dim=1)
            else:
                weights = torch.zeros_like(logits).scatter_(1, target[part], 1)
            return weights.scatter_(1, self._class_to_beat(logits, rows[part]), -1)

        return loss

    def margins(
        self, threat: ThreatModel, rows: Tensor, point: Tensor, logits: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What `evaluate` makes of a pass."""
        lead, leader = self._leads(logits, rows).max(dim=1, keepdim=True)
        gradient = threat.pull(gradient, point).nan_to_num_(0, 0, 0).div_(self.clean_gap[rows])
        moved = self._scaled(lead - self._clean_lead[rows], rows).abs() > 1e-3
        self._seen.index_add_(0, rows, torch.cat([total(gradient.abs()) > 0, moved], dim=1).float())
        return self._scaled(lead, rows), leader, gradient

    def gradient(
        self, inputs: Tensor, rows: Tensor, loss: Loss, at_origin: bool, exact: bool = False,
        width: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Logits and a gradient, which may hold NaN. At the clean input, it also tells which samples are dead."""
        logits, gradient = self.classifier.gradient(inputs, loss, exact, width)
        if at_origin:
            dead = ~(total(gradient.abs())[:, 0] > 0)
            self._dead_at_origin.scatter_reduce_(0, rows, dead.float(), "amin", include_self=False)
        return logits, gradient

    def decide(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The plain model's margin. It is above 0 only if the forward's own output gives a class that counts."""
        logits, classes, needed = self.classifier.judge(inputs)
        margin = self._scaled(self._leads(logits, rows).amax(dim=1, keepdim=True) - needed, rows)
        return torch.where(self.wins(classes[:, None], rows), margin, margin.clamp(max=-_LEAST_GAP))

    def score(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The fast copy's margin, without a gradient."""
        return self._scaled(self._leads(self.classifier.logits(inputs), rows).amax(dim=1, keepdim=True), rows)

    def leader(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The class [R, 1] that has the fast copy's margin."""
        return self._leads(self.classifier.logits(inputs), rows).argmax(dim=1, keepdim=True)

    def stream(self, purpose: Purpose, row: int, *key: int) -> Stream:
        return Stream(self._seed, purpose, self._samples[row], *key)

    @property
    def audited(self) -> Tensor:
        """A mask of a few of the batch's samples, by the seed and their index alone."""
        return self._draws[:, 1] % AUDITED_ONE_IN == 0

    def noise(self, rows: Tensor, attempt: Tensor, length: int) -> Tensor:
        """Standard normal values [R, length] that depend only on the seed, the sample, `attempt` [R] and the length.

        They are windows of one long draw, so that none has to be made on the host during a search.
        """
        offset = (self._draws[rows, 0] + (attempt + 1009 * length) * _NOISE_STRIDE) % _NOISE_OFFSETS
        return self._noise.unfold(0, length, 1).index_select(0, offset)

    def uniform(self, rows: Tensor, key: int, length: int) -> Tensor:
        """As `noise`, but between 0 and 1."""
        return torch.special.ndtr(self.noise(rows, torch.full_like(rows, key), length)).clamp(max=1 - 1e-7)

    @cached_property
    def _draws(self) -> Tensor:
        draws = [self.stream(Purpose.START, row).integers(2**30, 2) for row in range(len(self.label))]
        return torch.from_numpy(np.stack(draws)).to(self.label.device)

    @cached_property
    def _noise(self) -> Tensor:
        values = Stream(self._seed, Purpose.START).normal(_NOISE_OFFSETS + max(4 * self._ambient_dim + 3, LONGEST_DRAW))
        return torch.from_numpy(values).float().to(self.label.device)
