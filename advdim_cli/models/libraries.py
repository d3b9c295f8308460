"""Networks from torchvision, timm and transformers, built and fed as those libraries do it."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image
from torch import nn

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.errors import InputError, blame, require_extra
from advdim_cli.models.loaded import LoadedModel


def from_torchvision(name: str, pretrained: bool) -> LoadedModel:
    """NAME or NAME.WEIGHTS, such as resnet50.IMAGENET1K_V1."""
    from torchvision import models

    architecture, _, tag = name.partition(".")
    with blame(f"cannot load torchvision:{name}"), ExitStack() as patches:
        published = models.get_model_weights(architecture)[tag or "DEFAULT"]
        if not pretrained:
            # A builder sets options such as transform_input only when it is given weights, so it gets empty ones.
            patches.enter_context(patch.object(type(published), "get_state_dict", lambda *_, **__: {}))
            patches.enter_context(patch.object(nn.Module, "load_state_dict", lambda *_, **__: None))
        network = models.get_model(architecture, weights=published)
        transform, names = published.transforms(), tuple(published.meta["categories"])
    side = transform.crop_size[0]
    preprocessing = Preprocessing(
        transform.resize_size[0], (side, side), transform.interpolation.value, keeps_crops=True
    )
    return LoadedModel(
        network, tuple(transform.mean), tuple(transform.std), None, names, preprocessing, head_classes=len(names)
    )


def from_timm(name: str, pretrained: bool) -> LoadedModel:
    require_extra("timm", "timm")
    import timm

    with blame(f"cannot load timm:{name}"):
        network = timm.create_model(name, pretrained=pretrained)
        config = timm.data.resolve_model_data_config(network)
        transform = timm.data.create_transform(**config)
        del transform.transforms[-2:]  # The conversion to a tensor, and the normalisation.
        names = network.pretrained_cfg.get("label_names") or ()
        if not names and network.num_classes == 1000:
            names = [text.split(",")[0] for text in timm.data.ImageNetInfo().label_descriptions()]
    crop = tuple(config["input_size"][1:])
    preprocessing = Preprocessing(None, crop, config["interpolation"], transform=transform, keeps_crops=True)
    mean, std = tuple(config["mean"]), tuple(config["std"])
    return LoadedModel(network, mean, std, None, tuple(names), preprocessing, head_classes=network.num_classes)


def from_transformers(name: str, pretrained: bool) -> LoadedModel:
    """A name on the Hugging Face hub, or a folder. Code that a repository brings along is never run."""
    require_extra("hf", "transformers")
    import transformers

    transformers.utils.logging.disable_progress_bar()
    with blame(f"cannot load hf:{name} as an image classifier"):
        network, loading = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, dtype="float32", output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        resizing = _Resizing(processor.to_json_string(), processor)
        crop = resizing(Image.new("RGB", (400, 300))).size[::-1]
        # Whatever the processor does after resizing is affine in each channel, so black and white show it.
        black, white = (
            np.asarray(processor(Image.new("RGB", (400, 300), colour))["pixel_values"][0], float).mean(axis=(1, 2))
            for colour in ("black", "white")
        )
    if pretrained and (missing := sorted(loading["missing_keys"])):
        raise InputError(f"hf:{name} has no weights for {missing[0]}, so it is no trained classifier")
    std, names = 1 / (white - black), tuple(label for _, label in sorted(network.config.id2label.items()))
    preprocessing = Preprocessing(None, crop, transform=resizing, keeps_crops=True)
    return LoadedModel(network, tuple(-black * std), tuple(std), None, names, preprocessing, head_classes=len(names))


@dataclass(frozen=True)
class _Resizing:
    settings: str
    processor: Any = field(repr=False, compare=False)

    def __call__(self, image: Image.Image) -> Image.Image:
        pixels = self.processor(image.convert("RGB"), do_rescale=False, do_normalize=False)["pixel_values"][0]
        return Image.fromarray(np.asarray(pixels).round().astype(np.uint8).transpose(1, 2, 0))


LIBRARIES = {"torchvision": from_torchvision, "timm": from_timm, "hf": from_transformers}
"""Each takes a name, and whether to load the published weights."""
