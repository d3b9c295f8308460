"""A model and a data set, fitted to each other."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import torch

from advdim_cli.data.catalogue import locate_folder, open_dataset
from advdim_cli.data.classes import ClassList, class_indices, class_list
from advdim_cli.data.dataset import Dataset, Preprocessing, Request
from advdim_cli.data.inputs import Inputs
from advdim_cli.data.options import Data, DataOptions, Labels, chosen_preprocessing
from advdim_cli.errors import InputError, blame
from advdim_cli.models.calling import Fit, MisfitError, fit_network
from advdim_cli.models.devices import CPU, choose_device
from advdim_cli.models.isolation import use_true_float32
from advdim_cli.models.loaded import LoadedModel
from advdim_cli.models.loading import load_model
from advdim_cli.models.options import ModelSource, PairingOptions
from advdim_cli.models.scores import Logits, MeanLogits, output_form
from advdim_cli.models.speedups import logits_and_gradient
from advdim_cli.models.wrappers import Normalised
from advdim_cli.numerics.grids import format_shape
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.reporting import log
from advdim_cli.store.records import Model

PROBE_SAMPLES = 4
_SAMPLES_TO_CHOOSE_BY = 64


@dataclass(frozen=True)
class ModelWithData:
    """`model` and `probe` are on the device that the work is done on."""

    model: Logits
    inputs: Inputs
    classes: int
    shuffled: np.ndarray
    """The whole data set in a fixed random order. Checks take their samples from its start."""
    probe: torch.Tensor
    loaded: LoadedModel
    fit: Fit

    @property
    def device(self) -> torch.device:
        return self.probe.device

    def read(self, samples: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.inputs.read(samples)).to(self.device)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.loaded.class_names or self.inputs.dataset.class_names

    def labelled(self, samples: np.ndarray) -> ModelWithData:
        """Data without labels gets the model's decisions as those of these samples."""
        if (dataset := self.inputs.dataset).labelled:
            return self
        labels, height = dataset.labels.copy(), max(8, min(4096, 2**20 // self.probe[0].numel()))
        with torch.no_grad():
            for part in np.array_split(samples, math.ceil(len(samples) / height)):
                labels[part] = self.model.judge(self.read(part))[1].cpu().numpy()
        return replace(self, inputs=replace(self.inputs, dataset=replace(dataset, labels=labels)))


def pair(model: ModelSource, data: Data, labels: Labels, options: PairingOptions) -> ModelWithData:
    @cache
    def opened(request: Request) -> Dataset:
        return open_dataset(data, labels, options, request)

    def dataset_for(preprocessing: Preprocessing) -> Dataset:
        return opened(
            replace(
                request,
                preprocessing=preprocessing,
                columns=loaded.feature_names,
                usual_label_column=loaded.label_column,
            )
        )

    request = Request(options.get("split", "test"), chosen_preprocessing(options, Preprocessing()))
    held = [*(model.parameters() if isinstance(model, torch.nn.Module) else ()), data]
    wanted = options.get("device", "auto")
    device = choose_device(wanted, next((each.device for each in held if isinstance(each, torch.Tensor)), CPU))
    loaded, folder = load_model(model, options, lambda: opened(request)), locate_folder(data, options)
    loaded = replace(loaded, name=_name(model, options))
    use_true_float32()  # The model's own code may have changed the switches.
    if wanted == "auto" and device != CPU:
        try:
            return _pair_on(device, loaded, dataset_for, folder, options)
        except InputError as error:  # A closure's weights cannot be moved, and NumPy takes no other device.
            paired = _pair_on(CPU, loaded, dataset_for, folder, options)
            log.info("the model runs on the CPU, since it fails on %s: %s", device, error)
            return paired
    return _pair_on(device, loaded, dataset_for, folder, options)


def _pair_on(
    device: torch.device, loaded: LoadedModel, dataset_for: Callable[[Preprocessing], Dataset], folder: Path | None,
    options: PairingOptions,
) -> ModelWithData:  # fmt: skip
    with blame(f"the model cannot be moved to {device}"):
        loaded.network.to(device)
    preprocessing = chosen_preprocessing(options, (folder and loaded.preprocessing) or Preprocessing())
    refusals = []
    for dataset in map(dataset_for, [preprocessing, *[replace(preprocessing, grey=True)] * bool(folder)]):
        try:
            fit = fit_network(loaded, dataset, options.get("layout"), options.get("batch_size"), device)
            break
        except MisfitError as reason:
            refusals.append(f"the {format_shape(dataset.shape)} samples of {dataset.name} in any axis order: {reason}")
    else:
        raise InputError(f"the model does not take {refusals[0]}" + ("; `resize` sets their size" if folder else ""))

    def with_output(name: str) -> ModelWithData:
        classes = max(2, fit.widths[name])
        named = _with_model_classes(dataset, loaded, classes, folder, options.get("classes"))
        return _assemble(loaded, fit, name, named, classes, options, device)

    names = list(fit.widths)
    if "scores" in options:
        name = names[-1] if str(options["scores"]) == "-1" else str(options["scores"])
        if name not in names:
            raise InputError(f"`scores={name}`: the model's outputs with a row for each sample are {_listed(fit)}")
        return with_output(name)
    if len(names) == 1 or "logits" in names:
        return with_output(names[0] if len(names) == 1 else "logits")
    # Of several outputs, the one that classifies the data is the only sensible choice.
    sensible: list[ModelWithData] = []
    for name in names if dataset.labelled else ():
        try:
            sensible += filter(_classifies, [with_output(name)])
        except InputError:
            continue
    if len(sensible) != 1:
        raise InputError(f"the model has several outputs that could decide: {_listed(fit)}; choose one with `scores`")
    return sensible[0]


def _name(model: ModelSource, options: PairingOptions) -> str:
    if "weights" in options:
        return Path(options["weights"]).stem
    if isinstance(model, str | PathLike):
        return Path(model).stem if os.path.isfile(model) else re.split(r"[/\\]", fspath(model).rstrip("/\\"))[-1]  # noqa: PTH113
    return model.architecture if isinstance(model, Model) else getattr(model, "__name__", type(model).__name__)


def _with_model_classes(
    dataset: Dataset, loaded: LoadedModel, classes: int, folder: Path | None, listed: ClassList | None
) -> Dataset:
    """With labels that index the model's outputs, and a name for each output if any are known."""
    known = class_list(listed) if listed else loaded.class_names
    if dataset.labelled and loaded.numbered_classes and not dataset.named_labels and all(map(str.isdecimal, known)):
        present, labels = np.unique(dataset.labels, return_inverse=True)
        dataset = replace(dataset, labels=labels, class_names=tuple(map(str, present)), named_labels=True)
    if dataset.labelled and (folder or dataset.named_labels):
        mapping = class_indices(dataset.class_names, folder, listed, loaded.class_names, classes)
        names = dict(zip(mapping, dataset.class_names, strict=True)) | dict(
            enumerate(known if len(known) == classes else ())
        )
        known = tuple(names.get(index, str(index)) for index in range(classes))
        dataset = replace(dataset, labels=np.asarray(mapping)[dataset.labels])
    elif listed and len(known) != classes:
        raise InputError(f"`classes` has {len(known)} names for the model's {classes} outputs")
    known = known or dataset.class_names * dataset.labelled
    return replace(dataset, class_names=tuple(known) if len(known) == classes else ())


def _listed(fit: Fit) -> str:
    return ", ".join(f"{name or 'one tensor'} ({width} wide)" for name, width in fit.widths.items())


def _classifies(paired: ModelWithData) -> bool:
    """Whether it beats always giving the commonest label, by a third of the way to being always right."""
    chosen = paired.shuffled[:_SAMPLES_TO_CHOOSE_BY]
    with torch.no_grad():
        given = [paired.model.judge(part)[1] for part in paired.read(chosen).split(8)]
    labels = paired.inputs.labels[chosen]
    baseline = np.bincount(labels).max() / len(labels)
    return bool(np.mean(torch.cat(given).cpu().numpy() == labels) >= baseline + (1 - baseline) / 3)


def _in_the_datas_units(fit: Fit, loaded: LoadedModel, inputs: Inputs) -> Fit:
    """A model's own mean shows whether it takes pixels up to 1 or up to 255, whichever of the two the bounds say."""
    if not (loaded.mean and loaded.std and inputs.box.envelope in ((0, 1), (0, 255))):
        return fit
    # Bytes that stay small may be counts, not pixels.
    first = inputs.dataset.fetch(np.arange(min(len(inputs), PROBE_SAMPLES)))
    pixels = inputs.dataset.pictures or (first.dtype == np.uint8 and first.max() > 31)
    ratio = inputs.box.envelope[1] / (255 if max(*loaded.mean, *loaded.std) > 1 else 1)
    return replace(fit, network=Normalised(fit.network, [0], [ratio])) if pixels and ratio != 1 else fit


def _assemble(
    loaded: LoadedModel, fit: Fit, name: str, dataset: Dataset, classes: int, options: DataOptions, device: torch.device
) -> ModelWithData:
    if dataset.labels.max() >= classes:
        at = int(np.argmax(dataset.labels >= classes))
        raise InputError(
            f"sample {at} of {dataset.name} has the label {dataset.labels[at]}, but the model has {classes} classes, "
            "counted from 0"
        )
    inputs = Inputs.of(dataset, fit.layout, options)
    shuffled = Stream(0, Purpose.PROBE).permutation(len(dataset))
    probe = torch.from_numpy(inputs.read(np.resize(shuffled, PROBE_SAMPLES))).to(device)
    fit = _in_the_datas_units(fit, loaded, inputs)
    fit = replace(fit, network=fit.network.to(device)).observed(name, probe)
    form = output_form(fit.network, name, probe, lambda: torch.from_numpy(inputs.read(shuffled[:256])).to(device))
    model = _differentiable((MeanLogits if fit.random else Logits)(fit.network, name, *form), probe[:2])
    return ModelWithData(model, inputs, classes, shuffled, probe, loaded, fit)


def _differentiable(model: Logits, probe: torch.Tensor) -> Logits:
    """The first variant whose backward pass runs. A forward that leaves torch has none."""
    for variant in (model, model.variant(overwrites=True)):
        try:
            logits_and_gradient(variant, probe)
            return variant
        except RuntimeError as error:
            # cuDNN refuses the backward pass of a recurrent layer in eval mode; torch's own kernels do not.
            if "cudnn" in str(error).lower() and torch.backends.cudnn.enabled:
                torch.backends.cudnn.enabled = False
                return _differentiable(model, probe)
    return model.variant(opaque=True)
