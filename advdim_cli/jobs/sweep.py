"""The job of `attack` and `certify`: check the model, then go through the samples in batches."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advdim_cli.evaluators import checks
from advdim_cli.evaluators.evaluator import Evaluator, Experiment
from advdim_cli.jobs.job import Execution, Job
from advdim_cli.jobs.pacing import Pacer
from advdim_cli.jobs.selection import SelectionOptions, SweepOptions, checked_shard, seed_of, selected_samples
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import DeviceBox, box_on, device_name
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.reporting import log, progress
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.parts import Parts, SavedParts
from advdim_cli.store.records import Sweep, needed_search
from advdim_cli.subspaces.recipe import SubspaceRecipe


def sweep_job(
    paired: ModelWithData, recipe: SubspaceRecipe, options: SweepOptions, method: Stamp,
    make_evaluator: Callable[[Experiment], Evaluator], stored: Mapping[str, Any] | None = None,
    precision: str = "float32", compiled: bool = False,
) -> Job[Any]:  # fmt: skip
    """`method` holds what decides a sample's result beside the model, the data and the subspaces.

    `stored` are the options that change only what the file holds.
    """
    inputs, seed, norm = paired.inputs, seed_of(options), method.options["norm"]
    selection = selected_samples(options, len(inputs))
    shard = checked_shard(options, len(selection))
    samples = np.array_split(selection, shard[1])[shard[0]]
    common = model_stamp(paired, method, {"seed": seed}, {"subspaces": digest(recipe.fields())})

    def stamp() -> Stamp:
        hashes = {
            "samples": digest(selection, inputs.content(samples)),
            "names": digest(inputs.feature_names, inputs.dataset.class_names, recipe.chosen_on),
            "files": shard[1] > 1 and inputs.dataset.file_hash(selection),
        }
        return replace(
            common, options={**common.options, "shard": shard, **(stored or {})}, inputs=common.inputs | hashes
        )

    def work(execution: Execution) -> Sweep | None:
        classifier, box, findings = checked_classifier(paired, options, precision, compiled)
        evaluator = make_evaluator(Experiment(paired, classifier, box, recipe, norm, seed))
        findings |= evaluator.findings()
        if (
            recipe.chosen_on
            and recipe.chosen_on[0] == inputs.dataset.identity
            and (shared := np.isin(selection, recipe.chosen_on[1]).sum())
        ):
            findings["chosen-on"] = (
                f"{shared} of these {len(selection)} samples chose the subspaces, so success may be higher than on "
                "others; /chosen_on in the subspaces file lists them"
            )
        parts = work_through(evaluator, samples, execution)
        if not execution.workers.leads:
            return None
        rows = {name for name, slot in evaluator.record_type.slots().items() if slot.place == "rows"}
        tables: dict[str, Any] = {
            name: parts.rows(name) if name in rows else parts.whole(name) for name in parts.names()
        }
        return evaluator.record(dict(
            norm=norm, method=method.options["method"], bounds=inputs.box.envelope, box_width=inputs.box.width,
            clean_error=float(np.mean(tables["prediction"] != inputs.labels[samples])), findings=findings,
            experiment=common.fingerprint, selection=digest(selection), shard=shard, sample=samples,
            label=inputs.labels[samples], **recipe.fields(), **tables,
            **_descriptions(paired, samples, options.get("levels"), framed="examples" in tables),
        ))  # fmt: skip

    return Job(stamp, work)


def _descriptions(paired: ModelWithData, samples: np.ndarray, levels: int | None, framed: bool) -> dict[str, Any]:
    """The fields that say in words what a sweep was about."""
    dataset = paired.inputs.dataset
    names = {
        "feature_name": dataset.feature_names, "class_name": dataset.class_names,
        "file_name": dataset.sample_names and [dataset.sample_names[each] for each in samples],
    }  # fmt: skip
    return {key: np.array(each) for key, each in names.items() if each} | {
        "model_name": paired.loaded.name, "data_name": Path(dataset.name).stem, "label_column": dataset.label_column,
        "predicted_labels": int(not dataset.labelled), "limits": paired.inputs.box.limits(levels),
        "frame": {"shape": dataset.shape, "file": dataset.frame()} if framed and dataset.pictures else {},
    }  # fmt: skip


def model_stamp(paired: ModelWithData, method: Stamp, options: dict[str, Any], hashes: dict[str, Any]) -> Stamp:
    """With the model and the whole data set."""
    inputs = paired.inputs
    tensors = {key: value.cpu() for key, value in paired.model.state_dict().items() if torch.is_tensor(value)}
    weights = {key: value.contiguous().reshape(-1).view(torch.uint8).numpy() for key, value in tensors.items()}
    sources = {
        "model": digest(weights),
        "data": digest(
            inputs.dataset.identity,
            inputs.labels if inputs.dataset.labelled else "predicted",
            vars(inputs.layout),
            inputs.bytes_are_pixels,
        ),
        "dataset": inputs.dataset.identity,
        "bounds": digest(inputs.box.arrays()),
        "code": digest(paired.loaded.source, paired.model.name),
    }
    signature, device = checks.signature(paired), device_name(paired.device)
    return Stamp(method.command, method.options | options, sources | hashes | method.inputs, signature, device)


def checked_classifier(
    paired: ModelWithData, options: SelectionOptions, precision: str, compiled: bool
) -> tuple[Classifier, DeviceBox, dict[str, str]]:
    """Also returns what there is to doubt about the model."""
    box = box_on(paired.device, paired.inputs.box)
    noise, findings = checks.measure_noise(paired)
    findings |= checks.check_input_scale(paired)
    classifier = Classifier.prepare(
        paired.model, paired.probe, box, noise, options.get("batch_size"), precision, compiled
    )
    if paired.inputs.dataset.labelled:
        findings |= checks.check_accuracy(paired, classifier, options.get("ignore_accuracy", False))
    if paired.loaded.trained_on == paired.inputs.dataset.identity:
        findings["training-data"] = "the model was trained on this data, so it looks more accurate and more robust here"
    return classifier, box, findings


def work_through(evaluator: Evaluator, samples: np.ndarray, execution: Execution) -> Parts:
    """Only the leader gathers the results, so workers need no shared disk."""
    workers = execution.workers
    parts = SavedParts(execution.folder) if execution.folder else Parts()
    if done := workers.from_leader(parts.done):
        log.info("resuming after %d of %d samples", done, len(samples))
    if workers.leads:
        parts.require_room(4 * evaluator.example_values * (2 * len(samples) - done))
    status = [parts.whole("status")] if parts.done else []

    def one_round(batch: np.ndarray) -> int:
        """Returns how many samples needed a search."""
        mine, searched = np.array_split(batch, workers.count)[workers.rank], 0
        for part in filter(None, workers.to_leader(evaluator.work(mine) if len(mine) else None)):
            status.append(part["status"])
            evaluator.review(np.concatenate(status), finished=parts.done + len(part["status"]) == len(samples))
            parts.add(part)
            searched += int(needed_search(part["status"]).sum())
        return searched

    pacer = Pacer(evaluator.guess_seconds(), evaluator.largest_batch())
    with progress(evaluator.title, len(samples), done) as report:
        while done < len(samples):
            size = workers.from_leader(pacer.next_size(math.ceil((len(samples) - done) / workers.count)))
            start, batch = time.monotonic(), samples[done : done + size * workers.count]
            searched = one_round(batch)
            execution.after_batch()
            done += len(batch)
            pacer.record(searched / workers.count, time.monotonic() - start)
            report(done)
    return parts
