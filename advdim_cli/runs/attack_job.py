"""The job of `advdim attack`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from advdim_cli.analysis.findings import UNSOUND_GRADIENT, with_doubts
from advdim_cli.attacks.methods import METHODS
from advdim_cli.attacks.outcome import Task
from advdim_cli.attacks.sensitivity import rungs
from advdim_cli.errors import InputError
from advdim_cli.recipes import stepsizes
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.runs import checks
from advdim_cli.runs.attacker import Attacker
from advdim_cli.runs.batches import Batcher, Setting
from advdim_cli.runs.plan import Plan, SweepOptions
from advdim_cli.runs.subject import Subject
from advdim_cli.runs.targets import parse_class, read_targets
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.reading import read
from advdim_cli.store.records import Attack, Stepsizes

_QUERIES = 5000


@dataclass(frozen=True, kw_only=True)
class AttackOptions(SweepOptions):
    steps: int | None = None
    stepsizes: str | None = None
    queries: int | None = None
    target: str | None = None
    reject: str | None = None
    save_examples: bool = False
    precision: str = "auto"
    compile: bool = False


class AttackPlan(Plan):
    command, record_type = "attack", Attack
    options: AttackOptions

    def __init__(self, options: AttackOptions) -> None:
        super().__init__(options)
        self.method = options.method or ("min-norm" if self.budgets is None else "pgd")
        self._method, self._thorough = METHODS[self.method], options.effort == "thorough"
        self._follows_paper = self.method.startswith("paper-")
        if self.budgets is None and not self._method.finds_distances:
            raise InputError(f"--method {self.method} needs --eps")
        if self.budgets is not None and not self._method.at_budgets:
            raise InputError("min-norm finds every budget at once; drop --eps here and give it to 'advdim aggregate'")
        if options.stepsizes and self.budgets is None:
            raise InputError("--stepsizes is for fixed budgets; give --eps")
        if self.method == "paper-pgd-argmax" and self.norm != 1:
            raise InputError("paper-pgd-argmax is Eq. B.16, which is for --norm 1")
        given = {name: bool(getattr(options, name)) for name in ("steps", "stepsizes", "queries")}
        self.refuse_unused(given | {"effort": self._thorough}, self._method.takes)
        self._table = read(options.stepsizes, Stepsizes) if options.stepsizes else None
        self._steps = options.steps or (self._table and self._table.steps) or None
        if self._follows_paper:
            self._steps = self._steps or stepsizes.PAPER_STEPS
        self.precision = "float32" if options.precision == "auto" and self._thorough else options.precision
        self.compiled, self.stored = options.compile, {"save_examples": options.save_examples}
        self.stops_on_dead_gradients = not (self._method.black_box or self._method.falls_back)

    def settle(self, subject: Subject, recipe: Recipe) -> tuple[dict[str, Any], dict[str, str]]:
        options, table, budgets = self.options, self._table, self.budgets
        if recipe.family.dense and self.norm != 2 and (self._follows_paper or table):
            raise InputError("the paper's steps work in a dense subspace only at --norm 2; use min-norm or plain pgd")
        if budgets is not None and self._follows_paper and not table:
            table = stepsizes.paper_stepsizes(self.norm, recipe.dims, budgets, self._steps or 0)
        usable = np.floor(budgets) if budgets is not None and self.norm == 0 else budgets
        self._tasks = [
            Task(
                dims, usable, self._steps,
                stepsizes.look_up(table, self.norm, dims, budgets) if table and budgets is not None else None,
                self._thorough, options.queries or _QUERIES,
            )
            for dims in recipe.chains()
        ]  # fmt: skip
        self._targets = read_targets(options.target, subject, options.seed) if options.target else None
        self._reject = _rejection(options.reject, subject, self._targets) if options.reject else None
        deciding = {
            "steps": self._steps,
            "queries": options.queries,
            "precision": options.precision,
            "reject": self._reject,
        }
        return deciding, {"grid": digest(budgets, *map(vars, self._tasks)), "target": digest(self._targets)}

    def prepare(self, setting: Setting) -> tuple[Batcher, dict[str, str]]:
        attacker = Attacker(setting, self._method, self._tasks, self._targets, self._reject, self.options.save_examples)
        findings = checks.check_unlabelled_output(setting.subject) if self._reject is None else {}
        if self._method.black_box:
            return attacker, findings
        if not setting.classifier.sound_gradient:
            return attacker, findings | {"masked-gradients": UNSOUND_GRADIENT}
        return attacker, findings | checks.check_unlimited_budget(setting.subject, setting.classifier, setting.box)

    def record(self, fields: dict[str, Any]) -> Attack:
        fields |= {name: int(fields[name].sum()) for name in ("passes", "queries")}
        fields["rung"] = rungs(int(fields["dim"][-1])) if "elasticity" in fields else None
        fields["reject"] = -1 if self._reject is None else self._reject
        return with_doubts(Attack(**fields, target=None if self._targets is None else self._targets[fields["sample"]]))


def _rejection(text: str, subject: Subject, targets: np.ndarray | None) -> int:
    reject = parse_class(text, subject.loaded.class_names, subject.classes, "--reject")
    if subject.classes < 3 or reject in subject.inputs.labels or (targets is not None and reject in targets):
        raise InputError(f"--reject {text} must be an output beside two or more classes, and no label or target")
    return reject
