"""What an attack maximises: the margin by which a sample is misclassified, or is in its target class."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advdim_cli.geometry.norms import EUCLIDEAN, TINY, total
from advdim_cli.geometry.regions import Region
from advdim_cli.models.classifier import Classifier, Loss
from advdim_cli.recipes.streams import Purpose, Stream

_BLIND = 0.03
"""Relative to the root mean square. The median is 0.1 to 0.5 on ordinary networks, and below 0.01 on robust ones."""
_LEAST_DEFICIT = 1e-3
_SOFTNESS = 0.1
"""The temperature of the soft maximum over rival classes, as a share of the clean logits' spread."""


class Objective:
    """Margins for one batch of samples, each scaled so that the clean input has −1 and the boundary 0.

    `rows` picks samples of the batch and may repeat them. Margins are [R, 1].
    """

    def __init__(
        self, classifier: Classifier, clean: Tensor, label: Tensor, samples: Sequence[int], seed: int,
        target: Tensor | None = None,
    ) -> None:  # fmt: skip
        self.target = None if target is None else target[:, None]
        self.classifier, self.label, self._samples, self._seed = classifier, label[:, None], samples, seed
        self.prediction = classifier.logits(clean).argmax(dim=1)
        self._clean_logits = classifier.logits(clean, exact=False)
        self.open = self.prediction == label if target is None else self.prediction != target
        """The samples that are not fooled yet, and so need a search."""
        self.classes = self._clean_logits.shape[1]
        self.linear = classifier.linear and (target is None or self.classes == 2)
        """Whether each rival's margin is linear. A target's is the least of several leads."""
        self._dead_at_origin = torch.zeros_like(self.open)
        self.blind = torch.zeros_like(self.open)
        """The samples whose clean gradient all but ignores most inputs, as a robust network's does."""
        self._seen = clean.new_zeros(len(clean), 2)
        """Summed over passes: whether there was a gradient within the subspace, and whether the margin had moved."""
        everyone = torch.arange(len(clean), device=clean.device)
        self._clean_lead = self._leads(self._clean_logits, everyone).amax(dim=1, keepdim=True)
        spread = self._clean_logits.amax(dim=1, keepdim=True) - self._clean_logits.mean(dim=1, keepdim=True)
        # In units of a clean margin that is itself rounding noise, a search would never settle.
        self.deficit = torch.maximum(-self._clean_lead, _LEAST_DEFICIT * spread).clamp_min(
            max(TINY, 3 * classifier.error)
        )
        self._temperature = (_SOFTNESS * spread).clamp_min(TINY)

    def follow_cross_entropy(self) -> None:
        """Make the soft maximum's gradient parallel to that of cross-entropy. Unlike that, it never vanishes."""
        self._temperature = torch.full_like(self._temperature, 1 / self.classifier.scale)

    @property
    def stride(self) -> int:
        """Steps between looks at which rows are finished. On a GPU each look stalls the queue of kernels."""
        return 1 if self.label.device.type == "cpu" else 4

    @property
    def flat(self) -> Tensor:
        """The samples for which no pass has found a gradient within the subspace."""
        return self._seen[:, 0] == 0

    @property
    def dead(self) -> Tensor:
        """The samples whose gradient cannot be trusted. A flat one may just be ignored, unless its margin moved."""
        return self._dead_at_origin | self.flat & (self._seen[:, 1] > 0)

    def _leads(self, logits: Tensor, rows: Tensor) -> Tensor:
        """How far each class is ahead of the true one, which itself gets −∞. A target must be ahead of all others."""
        if self.target is not None:
            target = self.target[rows]
            lead = logits.gather(1, target) - logits.scatter(1, target, -torch.inf).amax(dim=1, keepdim=True)
            return torch.full_like(logits, -torch.inf).scatter(1, target, lead)
        label = self.label[rows]
        return (logits - logits.gather(1, label)).scatter(1, label, -torch.inf)

    def rivals(self, rows: Tensor, count: int) -> Tensor:
        """Up to `count` wrong classes for each row, the likeliest first."""
        if self.target is not None:
            return self.target[rows]
        leads = self._leads(self._clean_logits[rows], rows)
        return leads.topk(min(count, leads.shape[1] - 1), dim=1).indices

    def clean_margin(self, rows: Tensor, rival: Tensor) -> Tensor:
        return self._scaled(self._leads(self._clean_logits[rows], rows).gather(1, rival), rows)

    def _scaled(self, lead: Tensor, rows: Tensor) -> Tensor:
        return (lead / self.deficit[rows]).nan_to_num(-1e6, 1e6, -1e6)

    def evaluate(
        self, region: Region, rows: Tensor, point: Tensor, rival: Tensor, blend: Tensor, at_origin: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One pass. Returns the margin, the class that has it, and a gradient with respect to the point.

        The gradient is that of `rival`'s lead, with the share `blend` given to a soft maximum over all rivals.
        """

        def loss(logits: Tensor, part: slice) -> Tensor:
            if self.target is not None:
                target = self.target[rows[part]]
                soft = (logits.detach().scatter(1, target, -torch.inf) / self._temperature[rows[part]]).softmax(dim=1)
                return -(soft.scatter(1, target, -1) * logits).sum()
            label, share = self.label[rows[part]], blend[part]
            soft = (self._leads(logits.detach(), rows[part]) / self._temperature[rows[part]]).softmax(dim=1)
            weights = (share * soft).scatter_add(1, rival[part], 1 - share).scatter(1, label, -1)
            return (weights * logits).sum()

        logits, gradient = self.gradient(region.inputs(point), rows, loss, at_origin)
        leads = self._leads(logits, rows)
        lead, leader = leads.max(dim=1, keepdim=True)
        gradient = region.pull(gradient, point) / self.deficit[rows]
        moved = self._scaled(lead - self._clean_lead[rows], rows).abs() > 1e-3
        self._seen.index_add_(0, rows, torch.cat([total(gradient.abs()) > 0, moved], dim=1).float())
        if self.linear:  # Each class has an exact linear model, which another's lead would spoil.
            lead = torch.where(blend > 0, lead, leads.gather(1, rival))
        return self._scaled(lead, rows), leader, gradient

    def gradient(
        self, inputs: Tensor, rows: Tensor, loss: Loss, at_origin: bool, exact: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Logits and a finite gradient. At the clean input, it also tells which samples are dead or blind."""
        logits, gradient = self.classifier.gradient(inputs, loss, exact)
        if at_origin:
            relative = EUCLIDEAN.unit(gradient).abs() * gradient.shape[1] ** 0.5
            blind = total(relative < _BLIND) > gradient.shape[1] / 2
            self.blind = _for_all(self.blind, rows, blind & (not self.classifier.linear))
            self._dead_at_origin = _for_all(self._dead_at_origin, rows, ~(total(relative) > 0))
        return logits, gradient.nan_to_num_(0, 0, 0)

    def decide(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The plain model's margin. An example counts only if this is above 0."""
        leads = self._leads(self.classifier.logits(inputs), rows)
        return self._scaled(leads.amax(dim=1, keepdim=True) - self.classifier.tolerance, rows)

    def score(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The stand-in's margin, without a gradient."""
        return self._scaled(
            self._leads(self.classifier.logits(inputs, exact=False), rows).amax(dim=1, keepdim=True), rows
        )

    def leader(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The rival [R, 1] that has the stand-in's margin."""
        return self._leads(self.classifier.logits(inputs, exact=False), rows).argmax(dim=1, keepdim=True)

    def stream(self, purpose: Purpose, row: int, *key: int) -> Stream:
        return Stream(self._seed, purpose, self._samples[row], *key)

    def random_point(self, region: Region, rows: Tensor, radius: Tensor, attempt: Tensor) -> Tensor:
        """A point within the radius that depends only on the seed, the sample, the dimension and `attempt` [R, 1]."""
        keys = zip(rows.tolist(), attempt[:, 0].tolist(), strict=True)
        streams = (self.stream(Purpose.START, row, region.dim, salt) for row, salt in keys)
        noise = np.stack([2 * stream.uniform(region.dim) - 1 for stream in streams])
        return region.fit(torch.tensor(noise, dtype=torch.float32, device=radius.device), radius)


def _for_all(flags: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Set the flag of each sample in `rows` to whether all its rows' values are true."""
    return flags.float().scatter_reduce(0, rows, values[:, 0].float(), "amin", include_self=False) > 0


def where(mask: Tensor) -> Tensor:
    """The indices at which a mask [R] or [R, 1] is true. On a GPU this waits for the device."""
    return mask.reshape(-1).nonzero()[:, 0]
