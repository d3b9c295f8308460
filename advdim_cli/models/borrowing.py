"""Using a model that the caller holds, perhaps in the middle of training, without changing it."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel

from advdim_cli.errors import describe
from advdim_cli.models.wrappers import Function
from advdim_cli.reporting import log


def private_copy(network: nn.Module) -> nn.Module:
    """Without the wrappers of torch.compile and of parallel training, and without gradients."""
    while isinstance(network, nn.DataParallel | DistributedDataParallel) or "_orig_mod" in network._modules:
        network = network._modules.get("_orig_mod") or network.get_submodule("module")
    # deepcopy refuses a tensor that autograd has computed, as weight_norm and cached activations leave behind.
    held = (value for layer in network.modules() for value in (*vars(layer).values(), *layer.buffers(False)))
    known = {id(each): each.detach().clone() for each in held if isinstance(each, Tensor) and not each.is_leaf}
    try:
        copied = copy.deepcopy(network, known)
    except Exception as error:  # A module may hold a lock, a connection or an open file.
        log.debug("the model cannot be copied, so it is used where it is: %s", describe(error))
        return Borrowed(network)
    copied.zero_grad()
    return copied


class Borrowed(Function):
    """A function of a batch. Any module that it calls is in eval mode for the length of that call."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        nn.Module.__init__(self)
        # As a child, a module would be frozen and moved with this one.
        vars(self)["function"] = function

    def forward(self, inputs: Tensor) -> Any:
        modes: dict[nn.Module, bool] = {}

        def evaluate(module: nn.Module, arguments: Any = None) -> None:
            if module not in modes:
                modes.update({layer: layer.training for layer in module.modules() if layer not in modes})
                if any(layer.training for layer in module.modules()):
                    module.eval()

        try:
            if isinstance(owner := getattr(self.function, "__self__", None), nn.Module):
                evaluate(owner)
            with register_module_forward_pre_hook(evaluate):
                return self.function(inputs)
        finally:
            for layer, training in modes.items():
                layer.training = training
