"""A job over a data set and its subspaces: check the model, go through the samples, save progress, write one file."""

import math
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from advdim_cli.analysis.findings import count_dead
from advdim_cli.errors import RunError
from advdim_cli.geometry.norms import make_norm
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import box_on, choose_device, device_name, release_free_memory, use_true_float32
from advdim_cli.reporting import log, progress
from advdim_cli.runs import checks
from advdim_cli.runs.batches import Batcher, Pacer, Setting
from advdim_cli.runs.plan import Plan, SweepOptions
from advdim_cli.runs.subject import Subject, load_subject
from advdim_cli.runs.workers import Workers, join_workers
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.output import Output
from advdim_cli.store.parts import Parts
from advdim_cli.store.progress import progress_folder
from advdim_cli.store.records import Sweep

_FEWEST_TO_STOP_EARLY = 32

Options = TypeVar("Options", bound=SweepOptions)


def run_sweep(plan_type: Callable[[Options], Plan], options: Options, output: Output) -> Sweep | None:
    """Returns the record that was written, or None if it was cached or another worker wrote it."""
    device = choose_device(options.device)
    with join_workers(device) as workers, ExitStack() as cleanup:
        workers.refuse_standard_input(options)
        plan, subject = plan_type(options), load_subject(options)
        inputs, recipe = subject.inputs, plan.recipe(subject)
        selection = plan.selection(len(inputs))
        samples = np.array_split(selection, plan.shard[1])[plan.shard[0]]
        deciding, hashes = plan.settle(subject, recipe)
        experiment = Stamp(
            plan.command,
            {"method": plan.method, "norm": plan.norm, "effort": options.effort, "seed": options.seed} | deciding,
            _input_hashes(subject) | {"subspaces": digest(recipe.fields())} | hashes,
            checks.signature(subject),
            device_name(device),
        )
        stamp = replace(
            experiment,
            options=experiment.options | {"shard": plan.shard} | plan.stored,
            inputs=experiment.inputs
            | {
                "samples": digest(selection, workers.leads and inputs.content(samples)),
                "files": workers.leads and plan.shard[1] > 1 and inputs.dataset.file_hash(selection),
            },
        )
        if workers.from_leader(workers.leads and output.holds(stamp)):
            return None

        box = box_on(device, inputs.box)
        classifier, findings = _check_model(subject, plan, box)
        batcher, more = plan.prepare(Setting(subject, classifier, box, recipe, make_norm(plan.norm), options.seed))
        parts = Parts(cleanup.enter_context(progress_folder(output, stamp))) if workers.leads else None
        _work_through(batcher, samples, parts, workers, plan.stops_on_dead_gradients)
        if parts is None:
            return None

        slots = plan.record_type.slots()
        tables: dict[str, Any] = {
            name: parts.rows(name) if slots[name].place == "rows" else parts.whole(name) for name in parts.names()
        }
        record = plan.record(dict(
            norm=plan.norm, method=plan.method, bounds=inputs.box.envelope, box_width=inputs.box.width,
            clean_error=float(np.mean(tables["prediction"] != inputs.labels[samples])), findings=findings | more,
            experiment=experiment.fingerprint, selection=digest(selection), shard=plan.shard, sample=samples,
            label=inputs.labels[samples], eps=plan.budgets, **recipe.fields(), **tables,
        ))  # fmt: skip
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
        "code": digest(subject.loaded.source, subject.model.name),
    }


def _check_model(subject: Subject, plan: Plan, box: list[torch.Tensor]) -> tuple[Classifier, dict[str, str]]:
    """The classifier on its device, and what there is to doubt about it."""
    options, device = plan.options, box[0].device
    use_true_float32(subject.model)
    model, probe = subject.model.to(device), subject.probe.to(device)
    noise, findings = checks.measure_noise(subject, probe)
    findings |= checks.check_input_scale(subject, device)
    classifier = Classifier.prepare(model, probe, box, noise, options.batch_size, plan.precision, plan.compiled)
    findings |= checks.check_accuracy(subject, classifier, device, options.ignore_accuracy)
    if subject.loaded.trained_on == subject.inputs.dataset.identity:
        findings["training-data"] = "the model was trained on this data, so it looks more accurate and more robust here"
    return classifier, findings


def _work_through(
    batcher: Batcher, samples: np.ndarray, parts: Parts | None, workers: Workers, stop_if_dead: bool
) -> None:
    """Go through the samples in rounds. Only the leader has `parts`, so workers need no shared disk."""
    done = workers.from_leader(parts.done if parts else 0)
    if done:
        log.info("resuming after %d of %d samples", done, len(samples))
    if parts:
        _require_disk(parts, 4 * batcher.example_values * (2 * len(samples) - done))
    tally = np.array(count_dead(parts.whole("status")) if parts and done else (0, 0))

    def one_round(batch: np.ndarray) -> None:
        mine = np.array_split(batch, workers.count)[workers.rank]
        for part in filter(None, workers.to_leader(batcher.work(mine) if len(mine) else None)):
            assert parts
            tally[:] += count_dead(part["status"])
            if stop_if_dead and (tally[1] >= _FEWEST_TO_STOP_EARLY or parts.done + len(part["status"]) == len(samples)):
                checks.refuse_dead_gradients(*tally)
            parts.add(part)

    pacer = Pacer(batcher.guess_seconds(), batcher.largest_batch())
    with progress(batcher.title, len(samples), done) as report:
        while done < len(samples):
            size = workers.from_leader(pacer.next_size(math.ceil((len(samples) - done) / workers.count)))
            start, searched, batch = time.monotonic(), tally[1], samples[done : done + size * workers.count]
            one_round(batch)
            release_free_memory()
            done += len(batch)
            pacer.record((tally[1] - searched) / workers.count, time.monotonic() - start)
            report(done)


def _require_disk(parts: Parts, needed: int) -> None:
    if needed > (free := shutil.disk_usage(parts.folder).free):
        raise RunError(
            f"--save-examples needs {needed / 1e9:.2f} GB of disk while it runs, and {free / 1e9:.2f} GB is free"
        )
