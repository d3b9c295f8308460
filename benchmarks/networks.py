"""The networks that are measured, as options of `advdim attack`."""

import os
from functools import cache

import torch

import own_networks
from advdim_cli.commands import parsing
from advdim_cli.models.pairing import pair
from measure import scratch

DATA, MODELS = os.environ.get("ADVDIM_DATA"), os.environ.get("ADVDIM_MODELS")


def _mnist(network, weights):
    return {"model": f"{MODELS}/nets.py:{network}", "weights": f"{MODELS}/{weights}", "data": "mnist"}


def _cifar(network, weights, std="0.2023,0.1994,0.2010"):
    return _mnist(network, weights) | {"data": f"{DATA}/cifar10-test.npz", "mean": "0.4914,0.4822,0.4465", "std": std}


def _imagenet(name, **options):
    return {"model": f"timm:{name}", "data": f"{DATA}/imagenet-sample", **options}


def _own(name):
    weights = own_networks.FOLDER / f"{name}.safetensors"
    return {"model": f"{own_networks.__file__}:{name}", "weights": str(weights), "data": scratch(f"{name}.npz")}


_OPTIONS = {
    "madry": _mnist("madry_cnn", "madry-mnist.safetensors"),
    "wong": _mnist("strided_cnn", "wong-mnist.pth"),
    "trades": _mnist("trades_cnn", "trades-mnist.pt"),
    "wk17a": _mnist("strided_cnn", "wk17a-mnist.pth"),
    "lpd-mlp-0.1": _mnist("mlp", "lpd-mlp-0.1-mnist.pth"),
    "lpd-mlp-0.3": _mnist("mlp", "lpd-mlp-0.3-mnist.pth"),
    "plain-mlp": _mnist("mlp", "plain-mlp-mnist.pth"),
    "small-adv": _mnist("small_cnn", "small-adv-mnist.pt"),
    "resnet9": _cifar("resnet9", "resnet9-cifar10.safetensors", std="0.247,0.243,0.261"),
    "sigmoid": _cifar("sigmoid_cnn", "sigmoid-cifar10.pth"),
    "robust-resnet": _cifar("small_resnet", "robust-resnet-cifar10.pth"),
    "resnet50": _imagenet("resnet50.tv_in1k"),
    "resnet18": _imagenet("resnet18.a1_in1k"),
    "resnet18-112": _imagenet("resnet18.a1_in1k", resize=128, crop=112),
    "resnet50-112": _imagenet("resnet50.tv_in1k", resize=128, crop=112),
    "vit-tiny": _imagenet("vit_tiny_patch16_224.augreg_in21k_ft_in1k"),
    "tabular": _own("tabular"),
    "signal": _own("signal"),
}


@cache
def options(name):
    if name in own_networks.NETWORKS:
        own_networks.write_test_data(name, _OPTIONS[name]["data"])
    return _OPTIONS[name]


def flags(name):
    return [f"--{key}={value}" for key, value in options(name).items()]


def keywords(name):
    """For the Python interface."""
    return {
        key: parsing.number_list(value, key) if key in ("mean", "std") else value
        for key, value in options(name).items()
    }


@cache
def subject(name):
    given = keywords(name)
    return pair(given.pop("model"), given.pop("data"), None, given | {"device": "cpu"})


def for_peers(name, device="cpu"):
    """The same weights in the fastest form that leaves their float32 results unchanged."""
    return subject(name).model.network.to(device, memory_format=torch.channels_last)
