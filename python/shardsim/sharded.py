"""Reads a parameter, whichever framework shards it. Nothing here gathers or releases one."""

from typing import Any

from torch import nn

from shardsim.adapter import Sharding
from shardsim.adapters import ADAPTERS


def sharding_of(value: object) -> Sharding | None:
    for adapter in ADAPTERS:
        if sharding := adapter.sharding_of(value):
            return sharding
    return None


def shape_of(parameter: Any) -> list[int]:
    sharding = sharding_of(parameter)
    return sharding.shape if sharding else list(parameter.shape)


def is_hollow(parameter: Any) -> bool:
    """Whether it poses as a tensor of shape [0], as it does until its gather has ended."""
    sharding = sharding_of(parameter)
    return sharding is not None and list(parameter.shape) != sharding.shape


def is_whole(parameter: Any) -> bool:
    """Whether all its elements can be read on this rank."""
    if is_hollow(parameter) or hasattr(parameter, "_local_tensor"):
        return False
    return bool(parameter.numel() == 0 or parameter.untyped_storage().nbytes() > 0)


def is_wrapper(module: nn.Module) -> bool:
    return any(adapter.is_wrapper(module) for adapter in ADAPTERS)


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Not through the module, from which DeepSpeed would learn who uses them."""
    return [each for each in module._parameters.values() if each is not None]
