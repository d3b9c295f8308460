"""An attack over a data set: check the model, go through the samples, save progress, write one file."""

import math
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from advdim_cli.analysis.findings import all_findings, count_dead
from advdim_cli.errors import InputError, RunError
from advdim_cli.geometry.norms import make_norm
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import choose_device, device_name, release_free_memory, use_true_float32
from advdim_cli.reporting import log, progress
from advdim_cli.runs import checks
from advdim_cli.runs.attack_batches import Attacker, Pacer
from advdim_cli.runs.attack_plan import AttackOptions, Plan
from advdim_cli.runs.subject import Subject, load_subject
from advdim_cli.runs.workers import Workers, join_workers
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.output import Output
from advdim_cli.store.parts import Parts
from advdim_cli.store.progress import progress_folder
from advdim_cli.store.records import Attack, Status

_FEWEST_TO_STOP_EARLY = 32


def run_attack(options: AttackOptions, output: Output) -> Attack | None:
    """Returns the record that was written, or None if it was cached or another worker wrote it."""
    device = choose_device(options.device)
    with join_workers(device) as workers, ExitStack() as cleanup:
        if workers.count > 1 and "-" in (options.model, options.data, options.subspaces, options.stepsizes):
            raise InputError("workers cannot share standard input; under torchrun, give each input as a file")
        plan, subject = Plan(options), load_subject(options)
        inputs = subject.inputs
        recipe = plan.recipe(inputs.shape, len(inputs), inputs.box.scale)
        tasks, selection = list(plan.tasks(recipe)), plan.selection(len(inputs))
        samples = np.array_split(selection, plan.shard[1])[plan.shard[0]]
        experiment = Stamp(
            "attack",
            plan.deciding_options(),
            _input_hashes(subject) | {"subspaces": digest(recipe.fields()), "grid": digest(*map(vars, tasks))},
            checks.signature(subject),
            device_name(device),
        )
        stamp = replace(
            experiment,
            options=experiment.options | {"shard": plan.shard, "save_examples": options.save_examples},
            inputs=experiment.inputs | {"samples": digest(selection, workers.leads and inputs.content(samples))},
        )
        if workers.from_leader(workers.leads and output.holds(stamp)):
            return None

        box = [torch.from_numpy(each).to(device) for each in (inputs.box.low, inputs.box.high, inputs.box.scale)]
        classifier, findings = _check_model(subject, options, box)
        attacker = Attacker(
            classifier,
            inputs,
            box,
            recipe,
            make_norm(plan.norm),
            plan.method,
            tasks,
            options.seed,
            options.save_examples,
        )
        parts = Parts(cleanup.enter_context(progress_folder(output, stamp))) if workers.leads else None
        _attack_all(attacker, samples, parts, workers)
        if parts is None:
            return None

        slots = Attack.slots()
        tables: dict[str, Any] = {
            name: parts.rows(name) if slots[name].place == "rows" else parts.whole(name) for name in parts.names()
        }
        tables |= {name: int(tables[name].sum()) for name in ("passes", "queries")}
        record = Attack(
            norm=plan.norm, method=plan.method, bounds=inputs.box.envelope, box_width=inputs.box.width,
            clean_error=float(np.mean(tables["status"][:, 0] == Status.CLEAN_ERROR)), findings=findings,
            experiment=experiment.fingerprint, selection=digest(selection), shard=plan.shard, sample=samples,
            label=inputs.labels[samples], eps=plan.budgets, **recipe.fields(), **tables,
        )  # fmt: skip
        record = replace(record, findings=all_findings(record))
        output.save(record, stamp, scratch=parts.folder)
        return record


def _input_hashes(subject: Subject) -> dict[str, str]:
    inputs = subject.inputs
    tensors = {key: value for key, value in subject.model.state_dict().items() if torch.is_tensor(value)}
    return {
        "model": digest(
            {key: value.contiguous().reshape(-1).view(torch.uint8).numpy() for key, value in tensors.items()}
        ),
        "data": digest(inputs.dataset.identity, inputs.labels, vars(inputs.layout), inputs.bytes_are_pixels),
        "bounds": digest(vars(inputs.box)),
    }


def _check_model(
    subject: Subject, options: AttackOptions, box: list[torch.Tensor]
) -> tuple[Classifier, dict[str, str]]:
    """The classifier on its device, and what there is to doubt about it."""
    device = box[0].device
    use_true_float32(subject.model)
    model, probe = subject.model.to(device), subject.probe.to(device)
    noise, findings = checks.measure_noise(model, probe)
    precision = "float32" if (options.precision, options.effort) == ("auto", "thorough") else options.precision
    classifier = Classifier.prepare(model, probe, noise, options.batch_size, precision, options.compile)
    findings |= checks.check_accuracy(subject, classifier, device, options.ignore_accuracy)
    findings |= checks.check_unlimited_budget(subject, classifier, box)
    if subject.trained_on == subject.inputs.dataset.identity:
        findings["training-data"] = "the model was trained on this data, so it looks more accurate and more robust here"
    return classifier, findings


def _attack_all(attacker: Attacker, samples: np.ndarray, parts: Parts | None, workers: Workers) -> None:
    """Go through the samples in rounds. Only the leader has `parts`, so workers need no shared disk."""
    done = workers.from_leader(parts.done if parts else 0)
    if done:
        log.info("resuming after %d of %d samples", done, len(samples))
    if parts:
        _require_disk(parts, 4 * attacker.example_values * (2 * len(samples) - done))
    tally = np.array(count_dead(parts.whole("status")) if parts and done else (0, 0))

    def attack_round(batch: np.ndarray) -> None:
        mine = np.array_split(batch, workers.count)[workers.rank]
        for part in filter(None, workers.to_leader(attacker.attack(mine) if len(mine) else None)):
            assert parts
            tally[:] += count_dead(part["status"])
            if tally[1] >= _FEWEST_TO_STOP_EARLY or parts.done + len(part["status"]) == len(samples):
                checks.refuse_dead_gradients(*tally)
            parts.add(part)

    pacer = Pacer(attacker.guess_seconds(), attacker.largest_batch())
    with progress("attacking", len(samples), done) as report:
        while done < len(samples):
            size = workers.from_leader(pacer.next_size(math.ceil((len(samples) - done) / workers.count)))
            start, searched, batch = time.monotonic(), tally[1], samples[done : done + size * workers.count]
            attack_round(batch)
            release_free_memory()
            done += len(batch)
            pacer.record((tally[1] - searched) / workers.count, time.monotonic() - start)
            report(done)


def _require_disk(parts: Parts, needed: int) -> None:
    if needed > (free := shutil.disk_usage(parts.folder).free):
        raise RunError(
            f"--save-examples needs {needed / 1e9:.2f} GB of disk while it runs, and {free / 1e9:.2f} GB is free"
        )
