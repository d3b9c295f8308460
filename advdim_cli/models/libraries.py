"""Networks from torchvision and timm, built and fed as those libraries do it."""

import importlib.util
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

from torch import nn

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.errors import InputError, blame


@dataclass(frozen=True)
class Published:
    network: nn.Module
    mean: tuple[float, ...]
    std: tuple[float, ...]
    classes: int
    class_names: tuple[str, ...]
    preprocessing: Preprocessing


def from_torchvision(name: str, pretrained: bool) -> Published:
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
    return Published(network, tuple(transform.mean), tuple(transform.std), len(names), names, preprocessing)


def from_timm(name: str, pretrained: bool) -> Published:
    if not importlib.util.find_spec("timm"):
        raise InputError("timm models need the timm package; run 'pip install timm'")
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
    return Published(
        network, tuple(config["mean"]), tuple(config["std"]), network.num_classes, tuple(names), preprocessing
    )
