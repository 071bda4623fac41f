"""Reads what DeepSpeed keeps of a parameter. Nothing here gathers or releases one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from shardsim.link import Link


def is_sharded(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "ds_status")


def is_gathered(parameter: Any) -> bool:
    return not is_sharded(parameter) or parameter.ds_status.name == "AVAILABLE"


def shape_of(parameter: Any) -> list[int]:
    return list(parameter.ds_shape if is_sharded(parameter) else parameter.shape)


def is_hollow(parameter: Any) -> bool:
    """Whether it poses as a tensor of shape [0], as it does until its gather has ended."""
    return is_sharded(parameter) and list(parameter.shape) != shape_of(parameter)


def differs_from_shard(parameter: Any, link: Link) -> bool:
    """Whether a gathered one has been written to, in this rank's part."""
    shard = parameter.ds_tensor
    if is_hollow(parameter) or shard.dtype != parameter.dtype:
        return False
    if torch.distributed.get_world_size(parameter.ds_process_group) != link.ranks:
        return False
    own = parameter.detach().flatten()[link.rank * len(shard) :][: len(shard)]
    return not torch.allclose(own, shard[: len(own)], rtol=0, atol=0, equal_nan=True)


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Not through the module, from which DeepSpeed would learn who uses them."""
    return [each for each in module._parameters.values() if each is not None]


@dataclass
class Shard:
    """A rank's part of a parameter, without padding."""

    name: str
    parameter: Any
    offset: int
    updates: int
    parts: dict[str, Tensor]  # The weight, which is the master if there is one, and any moments.


def shards_of(link: Link, parameters: dict[str, Any], engine: Any) -> Iterator[Shard]:
    states = dict(_optimizer_states(engine)) if engine is not None else {}
    for name, parameter in parameters.items():
        numel = torch.Size(shape_of(parameter)).numel()
        shard_numel = -(-numel // link.ranks)
        offset = min(link.rank * shard_numel, numel)
        own = (
            parameter.ds_tensor if is_sharded(parameter) else parameter.detach().flatten()[offset:]
        )
        updates, state = states.get(id(parameter), (0, {}))
        real = min(shard_numel, numel - offset)
        parts = {key: part[:real] for key, part in ({"weight": own} | state).items()}
        yield Shard(name, parameter, offset, updates, parts)


def _optimizer_states(engine: Any) -> Iterator[tuple[int, tuple[int, dict[str, Tensor]]]]:
    """For each parameter, its count of updates and its runs of the flat tensors."""
    zero = engine.optimizer
    for group, masters in zip(zero.fp16_groups, zero.fp32_partitioned_groups_flat, strict=True):
        state = zero.optimizer.state.get(masters, {})
        flat = {
            "weight": masters.detach(),
            "first_moment": state.get("exp_avg", state.get("momentum_buffer")),
            "second_moment": state.get("exp_avg_sq"),
        }
        # SGD keeps no count.
        is_sgd = isinstance(zero.optimizer, torch.optim.SGD)
        updates = (
            engine.global_steps - engine.skipped_steps if is_sgd else int(state.get("step", 0))
        )
        offset = 0
        for parameter in group:
            runs = {key: value[offset:] for key, value in flat.items() if value is not None}
            yield id(parameter), (updates, runs)
            offset += parameter.ds_tensor.numel()
