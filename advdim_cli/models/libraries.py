"""Networks from torchvision and timm, built and fed as those libraries do it."""

import importlib.util
from contextlib import ExitStack
from unittest.mock import patch

from torch import nn

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.errors import InputError, blame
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
    mean, std = tuple(config["mean"]), tuple(config["std"])
    return LoadedModel(network, mean, std, None, tuple(names), preprocessing, head_classes=network.num_classes)


LIBRARIES = {"torchvision": from_torchvision, "timm": from_timm}
"""Each takes a name, and whether to load the published weights."""
