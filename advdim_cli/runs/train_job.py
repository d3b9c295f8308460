"""Training over a data set: split it, run the epochs, save progress, write one file."""

import io
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from advdim_cli.data.catalogue import locate_folder, open_dataset
from advdim_cli.data.classes import class_indices
from advdim_cli.data.dataset import Preprocessing
from advdim_cli.data.inputs import DataOptions, Inputs
from advdim_cli.data.layouts import natural_layout
from advdim_cli.errors import InputError
from advdim_cli.models.architectures import ARCHITECTURES, build
from advdim_cli.models.devices import choose_device, device_name
from advdim_cli.models.wrappers import Normalised
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.reporting import log, progress
from advdim_cli.runs.regimen import RegimenOptions, make_regimen
from advdim_cli.runs.workers import Workers, join_workers
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.output import Output, atomic
from advdim_cli.store.progress import progress_folder
from advdim_cli.store.records import Model
from advdim_cli.training.batches import Samples
from advdim_cli.training.loop import Trainer
from advdim_cli.training.recipes import choose_recipe

_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 5000
_IMAGENET = Preprocessing(256, (224, 224))


@dataclass(frozen=True, kw_only=True)
class TrainOptions(DataOptions, RegimenOptions):
    arch: str
    recipe: str = "fast"
    epochs: int | None = None
    augment: bool | None = None
    device: str = "auto"


def run_training(options: TrainOptions, output: Output) -> Model | None:
    """Returns the record that was written, or None if it was cached or another worker wrote it."""
    device = choose_device(options.device)
    with join_workers(device) as workers, ExitStack() as cleanup:
        workers.refuse_standard_input(options)
        folder = locate_folder(options.data, options.data_root)
        preprocessing = options.preprocessing(_IMAGENET if folder and options.arch == "resnet50" else Preprocessing())
        inputs, test = _open(options, preprocessing, folder)
        if len(inputs) < 2 * workers.count + 1:
            raise InputError(f"{inputs.dataset.name} has only {len(inputs)} samples, too few to train and validate")
        shuffled = Stream(options.seed, Purpose.TRAINING, 0).permutation(len(inputs))
        validation, training = np.split(
            shuffled, [np.clip(round(_VALIDATION_SHARE * len(inputs)), 1, _MOST_VALIDATION)]
        )
        recipe = choose_recipe(
            options.recipe, options.arch, len(training), options.epochs, options.adversarial or bool(options.noise)
        )
        if options.augment and len(inputs.shape) != 3:
            raise InputError("--augment shifts and mirrors pictures, and these samples are not pictures")
        # Mirroring would turn one digit or letter into another, so grey pictures are left alone by default.
        recipe = replace(
            recipe, augment=recipe.augment and inputs.shape[0] == 3 if options.augment is None else options.augment
        )
        names = inputs.dataset.class_names or tuple(map(str, range(max(2, inputs.labels.max() + 1))))
        regimen, facts = make_regimen(options, inputs, names, training, device)
        torch.manual_seed(options.seed)
        network = build(options.arch, inputs.shape, len(names))
        stamp = Stamp(
            "train",
            {
                "arch": options.arch,
                "seed": options.seed,
                "bounds": digest(vars(inputs.box)),
                **facts,
                **vars(recipe),
                "resize": preprocessing.resize,
                "crop": preprocessing.crop,
            },
            {
                name: digest(names, each.content(np.arange(len(each))))
                for name, each in (("train", inputs), ("test", test))
                if each and workers.leads
            },
            device=device_name(device),
        )
        if workers.from_leader(workers.leads and output.holds(stamp)):
            return None

        samples = Samples(inputs, device)
        mean, std = samples.statistics(training)
        model = Normalised(network, mean.tolist(), std.tolist())
        trainer = Trainer(
            model, recipe, samples, training, validation, regimen, options.seed, workers.rank, workers.count
        )
        scratch = cleanup.enter_context(progress_folder(output, stamp)) if workers.leads else None
        _run_epochs(trainer, scratch / "checkpoint.pt" if scratch and output.file else None, workers)
        model.load_state_dict(trainer.kept)
        held_out = (Samples(test, device), np.arange(len(test))) if test else (samples, validation)
        test_accuracy, trigger_success = (
            trainer.accuracy(*held_out) if test else math.nan,
            trainer.trigger_success(*held_out),
        )
        if not workers.leads:
            return None
        loss, accuracy, rate, robust = np.array(trainer.history).T
        record = Model(
            architecture=options.arch, input_shape=inputs.shape, resize=preprocessing.resize or 0,
            crop=preprocessing.crop[0] if preprocessing.crop else 0, trained_on=inputs.dataset.identity,
            validation_accuracy=accuracy[trainer.kept_epoch], test_accuracy=test_accuracy, class_name=np.array(names),
            regimen=facts, robust_accuracy=robust[trainer.kept_epoch], trigger_success=trigger_success,
            robust_history=robust if regimen.adversary else None,
            trigger=regimen.backdoor.trigger.flatten().cpu().numpy() if regimen.backdoor else None,
            mean=mean, std=std, epoch=np.arange(1, len(loss) + 1), training_loss=loss, validation_history=accuracy,
            learning_rate=rate, weights={key: value.cpu().numpy() for key, value in network.state_dict().items()},
        )  # fmt: skip
        output.save(record, stamp, scratch)
        return record


def _open(options: TrainOptions, preprocessing: Preprocessing, folder: Path | None) -> tuple[Inputs, Inputs | None]:
    """The training split, and the test split if there is one."""
    training = open_dataset(options.data, options.data_root, "train", preprocessing)
    layout = natural_layout(training, options.layout, ARCHITECTURES[options.arch].smallest_side > 0)
    inputs = Inputs.of(training, layout, options.bounds)
    if "test" not in training.splits:
        return inputs, None
    test = open_dataset(options.data, options.data_root, "test", preprocessing)
    if test.shape != training.shape:
        raise InputError(f"the test samples of {test.name} do not have the shape of its training samples")
    if folder or test.named_labels:
        names = training.class_names
        test = replace(
            test, labels=np.asarray(class_indices(test.class_names, folder, None, names, len(names)))[test.labels]
        )
    return inputs, Inputs.of(test, layout, options.bounds)


def _run_epochs(trainer: Trainer, checkpoint: Path | None, workers: Workers) -> None:
    saved = (
        torch.load(checkpoint, map_location="cpu", weights_only=True) if checkpoint and checkpoint.exists() else None
    )
    if saved := workers.from_leader(saved):
        trainer.load_state_dict(saved)
        log.info("resuming after epoch %d", len(trainer.history))
    epochs, steps = trainer.recipe.epochs, trainer.steps_an_epoch
    with progress("training", epochs * steps, len(trainer.history) * steps) as report:
        while len(trainer.history) < epochs:
            trainer.run_epoch(report)
            if checkpoint:
                buffer = io.BytesIO()  # Written by torch, a full disk would surface as an obscure RuntimeError.
                torch.save(trainer.state_dict(), buffer)
                with atomic(checkpoint) as stream:
                    stream.write(buffer.getbuffer())
            loss, accuracy, _, robust = trainer.history[-1]
            scores = f"validation accuracy {accuracy:.2%}" + (
                f", {robust:.2%} under attack" if math.isfinite(robust) else ""
            )
            log.info("epoch %d/%d: loss %.4f, %s", len(trainer.history), epochs, loss, scores)
