"""What the checks are told of a followed model, besides its shards."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from shardsim import update
from shardsim.adapter import Followed, Member, Shard
from shardsim.differences import Difference
from shardsim.memory import WIRE_NAMES
from shardsim.protocol import Message
from shardsim.sharded import shape_of, sharding_of

if TYPE_CHECKING:
    from shardsim.observer import Observer


def declaration_of(observer: "Observer", shard: Shard) -> Message:
    return {
        "name": shard.name,
        "shape": shape_of(shard.parameter),
        "dtype": WIRE_NAMES[observer.owners[shard.name].dtype_of(shard.parameter)],
        "trainable": shard.parameter.requires_grad,
    }


def describe(model: Followed, members: dict[int, Member]) -> tuple[Message, dict[str, Member]]:
    """Its next step and all models' parameters. With those whose update has to be replayed."""
    observer = model.observer
    described, replayed = [], {}
    for shard in observer.shards():
        name, parameter, owner = shard.name, shard.parameter, observer.owners[shard.name]
        entry = owner.describe_parameter(parameter) | declaration_of(observer, shard)
        if member := members.get(id(parameter)):
            entry["optimizer"] = update.describe(member, shard)
            # A framework may leave one without elements out of its optimizer.
            if "is_replayed" in entry["optimizer"] and 0 not in entry["shape"]:
                replayed[name] = member
        elif members and owner is model and parameter.requires_grad:
            # A script that steps by itself may have other optimizers, or none on purpose.
            place = observer.mistakes.added_at(parameter)
            if place or not model.is_stepped_by_script:
                entry["left_out_at"] = place
        described.append(entry)
    return model.describe_step() | {"parameters": described}, replayed


def changed_at_takeover(model: Followed, before: dict[str, Tensor]) -> list[Difference]:
    """`before` has the parameters and buffers that rank 0 gave to the framework."""
    observer = model.observer
    held = [it for it in before if model.prefix + it in observer.parameters]
    masters = observer.whole_weights([model.prefix + it for it in held])
    now = dict(model.module.named_buffers()) | {it: masters[model.prefix + it] for it in held}
    differences = []
    for key in (it for it in before if it in now):
        name, found = model.prefix + key, now[key]
        dtype = observer.parameters[name].dtype if key in held else found.dtype
        what = "the framework changed rank 0's model when it took it over"
        due = before[key].to(dtype) if before[key].is_floating_point() else before[key]
        slack = model.initial_step * (key in held) * (1 + due.double().abs().reshape(-1))
        if Difference.between(found, before[key].to(found.dtype), what):
            due = due.to(found.dtype)
            differences.append(Difference.between(found, due, what, slack, parameter=name))
    return [it for it in differences if it]


def stale_masters(model: Followed) -> Iterator[str]:
    """The parameters whose shard on this rank is not its master's, in its own type."""
    for shard in model.shards():
        if sharding := sharding_of(shard.parameter):
            own = sharding.local()[: len(shard.weight)]
        elif model.has_master(shard.parameter):
            own = shard.parameter.detach().reshape(-1)[shard.offset :][: len(shard.weight)]
        else:
            continue
        if not torch.allclose(own, shard.weight.to(own), rtol=0, atol=0, equal_nan=True):
            yield shard.name
