"""A model and a data set, fitted to each other."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from advdim_cli.data.catalogue import locate_folder, open_dataset
from advdim_cli.data.classes import class_indices
from advdim_cli.data.dataset import Dataset, Preprocessing
from advdim_cli.data.inputs import DataOptions, Inputs
from advdim_cli.data.layouts import Layout, accepted_layout, natural_layout
from advdim_cli.errors import InputError, describe
from advdim_cli.models.loading import LoadedModel, ModelOptions, load_model
from advdim_cli.models.wrappers import Logits, output_form, scores_of
from advdim_cli.recipes.grids import format_shape
from advdim_cli.recipes.streams import Purpose, Stream

_TRIAL_BATCH = 2
PROBE_SAMPLES = 4


@dataclass(frozen=True, kw_only=True)
class SubjectOptions(ModelOptions, DataOptions):
    split: str = "test"
    classes: str | None = None


@dataclass(frozen=True)
class Subject:
    model: Logits
    inputs: Inputs
    classes: int
    shuffled: np.ndarray
    """The whole data set in a fixed random order. Checks take their samples from its start."""
    probe: torch.Tensor
    trained_on: str
    class_names: tuple[str, ...]
    training_noise: float | None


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
    trial = _Trial(loaded)
    dataset = dataset_for(preprocessing)
    layout = accepted_layout(dataset, options.layout, trial.accepts)
    if not layout and folder:
        dataset = dataset_for(replace(preprocessing, grey=True))
        layout = accepted_layout(dataset, options.layout, trial.accepts)
    if not layout:
        raise InputError(
            f"the model does not take the {format_shape(dataset_for(preprocessing).shape)} samples of {dataset.name} "
            f"in any axis order: {trial.refusal}" + ("; --resize sets their size" if folder else "")
        )
    classes = max(2, trial.outputs[layout.shape])
    if folder:
        mapping = class_indices(dataset.class_names, folder, options.classes, loaded.class_names, classes)
        dataset = replace(dataset, labels=np.asarray(mapping)[dataset.labels])
    elif options.classes:
        raise InputError("--classes applies only to image folders")
    return _assemble(loaded, dataset, layout, classes, options.bounds)


def _assemble(loaded: LoadedModel, dataset: Dataset, layout: Layout, classes: int, bounds: str | None) -> Subject:
    if dataset.labels.max() >= classes:
        at = int(np.argmax(dataset.labels >= classes))
        raise InputError(
            f"sample {at} of {dataset.name} has the label {dataset.labels[at]}, but the model has {classes} classes, "
            "counted from 0"
        )
    inputs = Inputs.of(dataset, layout, bounds)
    shuffled = Stream(0, Purpose.PROBE).permutation(len(dataset))
    probe = torch.from_numpy(inputs.read(np.resize(shuffled, PROBE_SAMPLES)))

    def many() -> torch.Tensor:
        return torch.from_numpy(inputs.read(shuffled[:256]))

    model = Logits(loaded.network, output_form(loaded.network, probe, many))
    try:
        model(probe.clone().requires_grad_())
    except RuntimeError:  # A forward that leaves torch, for NumPy or a server, refuses an input that wants a gradient.
        model.opaque = True
    return Subject(model, inputs, classes, shuffled, probe, loaded.trained_on, loaded.class_names, loaded.noise)


class _Trial:
    """Finds out by trying which input shapes a network takes."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._network: nn.Module = loaded.network
        self._known_shape = loaded.input_shape
        self.refusal = f"it takes {format_shape(loaded.input_shape)}" if loaded.input_shape else ""
        self.outputs: dict[tuple[int, ...], int] = {}

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self._known_shape not in (None, shape):
            return False
        # Some layers read a batch that lacks an axis as one unbatched input, so the batch size must match no axis.
        size = next(size for size in range(_TRIAL_BATCH, 20) if size not in shape)
        try:
            with torch.no_grad():
                scores = scores_of(self._network(torch.zeros(size, *shape)))
            if scores.shape[:1] != (size,) or scores.numel() != size * max(scores.shape[1:], default=1):
                raise ValueError(
                    f"it gives {format_shape(scores.shape)} for a batch of {size}, not a row of scores each"
                )
        except InputError:
            raise
        except Exception as error:  # The user's forward may refuse a shape in any way.
            self.refusal = describe(error) if self._known_shape or not self.refusal else self.refusal
            return False
        self.outputs[shape] = scores.numel() // size
        return True
