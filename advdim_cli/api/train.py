import math
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import torch

from advdim_cli.data.catalogue import locate_folder, open_dataset
from advdim_cli.data.classes import class_indices
from advdim_cli.data.dataset import Preprocessing, Request
from advdim_cli.data.inputs import Inputs
from advdim_cli.data.layouts import natural_layout
from advdim_cli.data.options import Data, DataOptions, Labels, chosen_preprocessing, is_predicted
from advdim_cli.errors import InputError
from advdim_cli.jobs.epochs import run_epochs
from advdim_cli.jobs.job import Execution, Job, checked, directly
from advdim_cli.jobs.transforms import TransformOptions, check_transform_options, make_transforms
from advdim_cli.models.architectures import ARCHITECTURES, build
from advdim_cli.models.devices import choose_device, device_name
from advdim_cli.models.wrappers import Normalised
from advdim_cli.numerics.grids import whole
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.registry import one_of
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.records import Model
from advdim_cli.subspaces.recipe import MAX_SEED
from advdim_cli.training.batches import Samples
from advdim_cli.training.loop import Trainer
from advdim_cli.training.recipes import choose_recipe

_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 5000
_IMAGENET = Preprocessing(256, (224, 224))


class TrainOptions(DataOptions, TransformOptions, total=False):
    batch_size: int
    device: Any
    quiet: bool


def train_job(
    data: Data, labels: Labels = None, *, arch: str, recipe: str = "fast", epochs: int | None = None,
    augment: bool | None = None, seed: int = 0, **options: Unpack[TrainOptions],
) -> Job[Model]:  # fmt: skip
    """Train one of the built-in networks. The result can be saved, or given to `attack` as its model."""
    options, seed = checked(options, TrainOptions), whole(seed, "seed", 0, MAX_SEED)
    check_transform_options(options)
    if is_predicted(labels):
        raise InputError("training needs real labels")
    device, folder = choose_device(options.get("device", "auto")), locate_folder(data, options)
    pictures = ARCHITECTURES[one_of(arch, ARCHITECTURES, "arch")].smallest_side > 0
    preprocessing = chosen_preprocessing(options, _IMAGENET if folder and arch == "resnet50" else Preprocessing())
    inputs, test = _splits(data, labels, options, preprocessing, pictures)
    held_out = np.clip(round(_VALIDATION_SHARE * len(inputs)), 1, _MOST_VALIDATION)
    validation, training = np.split(Stream(seed, Purpose.TRAINING, 0).permutation(len(inputs)), [held_out])
    if len(training) < 2:
        raise InputError(f"{inputs.dataset.name} has only {len(inputs)} samples, too few to train and validate")
    if augment and len(inputs.shape) != 3:
        raise InputError("`augment` shifts and mirrors pictures, and these samples are not pictures")
    hardened = bool(options.get("adversarial") or options.get("noise"))
    schedule = choose_recipe(
        one_of(recipe, ("fast", "paper"), "recipe"), arch, len(training), epochs and whole(epochs, "epochs"), hardened
    )
    # Mirroring would turn one digit or letter into another, so grey pictures are left alone by default.
    schedule = replace(schedule, augment=schedule.augment and inputs.shape[0] == 3 if augment is None else augment)
    names = inputs.dataset.class_names or tuple(map(str, range(max(2, inputs.labels.max() + 1))))
    transforms, facts = make_transforms(options, inputs, names, training, device, seed)
    torch.manual_seed(seed)
    network = build(arch, inputs.shape, len(names))

    def stamp() -> Stamp:
        deciding = {"arch": arch, "seed": seed, "bounds": digest(inputs.box.arrays()), **facts, **vars(schedule)}
        splits = {"train": inputs, "test": test}
        hashes = {name: digest(names, each.content(np.arange(len(each)))) for name, each in splits.items() if each}
        hashes["columns"] = digest(inputs.feature_names, inputs.dataset.label_column)
        deciding |= {"resize": preprocessing.resize, "crop": preprocessing.crop}
        return Stamp("train", deciding, hashes, device=device_name(device))

    def work(execution: Execution) -> Model | None:
        workers, samples = execution.workers, Samples(inputs, device)
        if len(training) < 2 * workers.count:
            raise InputError(f"{inputs.dataset.name} has too few samples for {workers.count} workers")
        mean, std = samples.statistics(training)
        model = Normalised(network, mean.tolist(), std.tolist())
        trainer = Trainer(
            model, schedule, samples, training, validation, transforms, seed, workers.rank, workers.count,
            options.get("batch_size"),
        )  # fmt: skip
        run_epochs(trainer, execution)
        model.load_state_dict(trainer.kept)
        unseen = (Samples(test, device), np.arange(len(test))) if test else (samples, validation)
        test_accuracy, trigger_success = (
            trainer.accuracy(*unseen) if test else math.nan,
            trainer.trigger_success(*unseen),
        )
        if not workers.leads:
            return None
        loss, accuracy, rate, robust = np.array(trainer.history).T
        return Model(
            architecture=arch, input_shape=inputs.shape, resize=preprocessing.resize or 0,
            crop=preprocessing.crop[0] if preprocessing.crop else 0, trained_on=inputs.dataset.identity,
            validation_accuracy=accuracy[trainer.kept_epoch], test_accuracy=test_accuracy, class_name=np.array(names),
            feature_name=np.array(inputs.feature_names) if inputs.feature_names else None,
            label_column=inputs.dataset.label_column,
            regimen=facts, robust_accuracy=robust[trainer.kept_epoch], trigger_success=trigger_success,
            robust_history=robust if transforms.adversary else None,
            trigger=transforms.backdoor.trigger.flatten().cpu().numpy() if transforms.backdoor else None,
            mean=mean, std=std, epoch=np.arange(1, len(loss) + 1), training_loss=loss, validation_history=accuracy,
            learning_rate=rate, weights={key: value.cpu().numpy() for key, value in network.state_dict().items()},
        )  # fmt: skip

    return Job(stamp, work)


def _splits(
    data: Data, labels: Labels, options: DataOptions, preprocessing: Preprocessing, pictures: bool
) -> tuple[Inputs, Inputs | None]:
    """The training split, and the test split if there is one."""
    training = open_dataset(data, labels, options, Request("train", preprocessing))
    layout = natural_layout(training, options.get("layout"), pictures)
    inputs = Inputs.of(training, layout, options)
    if "test" not in training.splits:
        return inputs, None
    test = open_dataset(data, labels, options, Request("test", preprocessing))
    if test.shape != training.shape:
        raise InputError(f"the test samples of {test.name} do not have the shape of its training samples")
    if (folder := locate_folder(data, options)) or test.named_labels:
        indices = class_indices(test.class_names, folder, None, training.class_names, len(training.class_names))
        test = replace(test, labels=np.asarray(indices)[test.labels])
    return inputs, Inputs.of(test, layout, options)


train = directly(train_job)
