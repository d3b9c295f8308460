"""A model and a data set, fitted to each other."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch

from advdim_cli.data.catalogue import locate_folder, open_dataset
from advdim_cli.data.classes import class_indices
from advdim_cli.data.dataset import Dataset, Preprocessing
from advdim_cli.data.inputs import DataOptions, Inputs
from advdim_cli.data.layouts import natural_layout
from advdim_cli.errors import InputError
from advdim_cli.models.calling import Fit, Trial
from advdim_cli.models.loading import LoadedModel, ModelOptions, load_model
from advdim_cli.models.scores import Logits, MeanLogits, output_form
from advdim_cli.models.speedups import logits_and_gradient
from advdim_cli.models.wrappers import Normalised
from advdim_cli.recipes.grids import format_shape
from advdim_cli.recipes.streams import Purpose, Stream

PROBE_SAMPLES = 4
_SAMPLES_TO_CHOOSE_BY = 64


@dataclass(frozen=True, kw_only=True)
class SubjectOptions(ModelOptions, DataOptions):
    split: str = "test"
    classes: str | None = None
    scores: str | None = None
    batch_size: int | None = None


@dataclass(frozen=True)
class Subject:
    model: Logits
    inputs: Inputs
    classes: int
    shuffled: np.ndarray
    """The whole data set in a fixed random order. Checks take their samples from its start."""
    probe: torch.Tensor
    loaded: LoadedModel
    fit: Fit


def load_subject(options: SubjectOptions) -> Subject:
    """The model stays on the CPU."""
    opened: dict[Preprocessing, Dataset] = {}

    def dataset_for(preprocessing: Preprocessing) -> Dataset:
        if preprocessing not in opened:
            opened[preprocessing] = open_dataset(options.data, options.data_root, options.split, preprocessing)
        return opened[preprocessing]

    def data_shape(needs_planes: bool) -> tuple[int, ...]:
        return natural_layout(dataset_for(options.preprocessing(Preprocessing())), options.layout, needs_planes).shape

    torch.manual_seed(0)  # Any weight that the user's code leaves random is at least the same in every run.
    loaded = load_model(options, data_shape)
    folder = locate_folder(options.data, options.data_root)
    preprocessing = options.preprocessing((folder and loaded.preprocessing) or Preprocessing())
    trial, dataset = Trial(loaded, options.batch_size), dataset_for(preprocessing)
    fit = trial.fit(dataset, options.layout)
    if not fit and folder:
        dataset = dataset_for(replace(preprocessing, grey=True))
        fit = trial.fit(dataset, options.layout)
    if not fit:
        raise InputError(
            f"the model does not take the {format_shape(dataset_for(preprocessing).shape)} samples of {dataset.name} "
            f"in any axis order: {trial.refusal}" + ("; --resize sets their size" if folder else "")
        )

    def with_output(name: str) -> Subject:
        classes, named = max(2, fit.widths[name]), dataset
        if folder or dataset.named_labels:
            mapping = class_indices(dataset.class_names, folder, options.classes, loaded.class_names, classes)
            named = replace(dataset, labels=np.asarray(mapping)[dataset.labels])
        elif options.classes:
            raise InputError("--classes applies only to image folders and to labels that are text")
        return _assemble(loaded, fit, name, named, classes, options.bounds)

    names = list(fit.widths)
    if options.scores is not None:
        name = names[-1] if options.scores == "-1" else options.scores
        if name not in names:
            raise InputError(f"--scores {name}: the model's outputs with a row for each sample are {_listed(fit)}")
        return with_output(name)
    if len(names) == 1 or "logits" in names:
        return with_output(names[0] if len(names) == 1 else "logits")
    # Of several outputs, the one that classifies the data is the only sensible choice.
    sensible: list[Subject] = []
    for name in names:
        try:
            sensible += filter(_classifies, [with_output(name)])
        except InputError:
            continue
    if len(sensible) != 1:
        raise InputError(f"the model has several outputs that could decide: {_listed(fit)}; choose one with --scores")
    return sensible[0]


def _listed(fit: Fit) -> str:
    return ", ".join(f"{name or 'one tensor'} ({width} wide)" for name, width in fit.widths.items())


def _classifies(subject: Subject) -> bool:
    """Whether it beats always giving the commonest label, by a third of the way to being always right."""
    chosen = subject.shuffled[:_SAMPLES_TO_CHOOSE_BY]
    with torch.no_grad():
        given = [subject.model.judge(part)[1] for part in torch.from_numpy(subject.inputs.read(chosen)).split(8)]
    labels = subject.inputs.labels[chosen]
    baseline = np.bincount(labels).max() / len(labels)
    return bool(np.mean(torch.cat(given).numpy() == labels) >= baseline + (1 - baseline) / 3)


def _in_the_datas_units(fit: Fit, loaded: LoadedModel, inputs: Inputs) -> Fit:
    """A model's own mean shows whether it takes pixels up to 1 or up to 255, whichever of the two the bounds say."""
    if not (loaded.mean and loaded.std and inputs.box.envelope in ((0, 1), (0, 255))):
        return fit
    # Bytes that stay small may be counts, not pixels.
    first = inputs.dataset.fetch(np.arange(min(len(inputs), PROBE_SAMPLES)))
    pixels = inputs.dataset.pictures or (first.dtype == np.uint8 and first.max() > 31)
    ratio = inputs.box.envelope[1] / (255 if max(*loaded.mean, *loaded.std) > 1 else 1)
    return replace(fit, network=Normalised(fit.network, [0], [ratio])) if pixels and ratio != 1 else fit


def _assemble(loaded: LoadedModel, fit: Fit, name: str, dataset: Dataset, classes: int, bounds: str | None) -> Subject:
    if dataset.labels.max() >= classes:
        at = int(np.argmax(dataset.labels >= classes))
        raise InputError(
            f"sample {at} of {dataset.name} has the label {dataset.labels[at]}, but the model has {classes} classes, "
            "counted from 0"
        )
    inputs = Inputs.of(dataset, fit.layout, bounds)
    shuffled = Stream(0, Purpose.PROBE).permutation(len(dataset))
    probe = torch.from_numpy(inputs.read(np.resize(shuffled, PROBE_SAMPLES)))
    fit = _in_the_datas_units(fit, loaded, inputs).observed(name, probe)
    form = output_form(fit.network, name, probe, lambda: torch.from_numpy(inputs.read(shuffled[:256])))
    model = (MeanLogits if fit.random else Logits)(fit.network, name, *form)
    # A forward that leaves torch, for NumPy or a server, refuses an input that wants a gradient.
    for overwrites, opaque in ((False, False), (True, False), (False, True)):
        model.overwrites, model.opaque = overwrites, opaque
        with suppress(RuntimeError):
            logits_and_gradient(model, probe[:2])
            break
    return Subject(model, inputs, classes, shuffled, probe, loaded, fit)
