"""The settings of an optimizer that the reference has, and a replay of any other's step."""

import collections
import copy
import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from shardsim.adapter import MOMENTS, Member, Shard
from shardsim.differences import NUDGES, Difference, narrowest, nudged, unit_of
from shardsim.memory import tensor_of
from shardsim.protocol import Message
from shardsim.sharded import shape_of
from shardsim.twin import replaying

if TYPE_CHECKING:
    from shardsim.observer import Observer

# By name, and then "weight" or a key of the optimizer's state.
States = dict[str, dict[str, Any]]


def describe(member: Member, shard: Shard) -> Message:
    settings = {key: float(member.group.get(key) or 0) for key in ("lr", "weight_decay")}
    if member.due_rate is not None:
        settings["due_rate"] = member.due_rate
    is_fp32 = all(it.dtype is torch.float32 for it in shard.parts().values())
    is_fp32 &= getattr(member.optimizer, "fp32_optimizer_states", True)
    return settings | ((is_fp32 and _known(member)) or {"is_replayed": True})


def _known(member: Member) -> Message | None:
    """None unless it behaves as PyTorch's AdamW, Adam or SGD does by default."""
    kind, group = type(member.optimizer), member.group
    if group.get("amsgrad") or group.get("maximize") or not group.get("bias_correction", True):
        return None
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    if name == "torch.SGD":
        return {key: group[key] for key in ("momentum", "dampening", "nesterov")}
    if name in ("torch.Adam", "torch.AdamW"):
        decouples = group.get("decoupled_weight_decay", name == "torch.AdamW")
    elif name in ("deepspeed.FusedAdam", "deepspeed.DeepSpeedCPUAdam"):
        decouples = member.optimizer.adam_w_mode
    else:
        return None
    betas = [float(each) for each in group["betas"]]
    return {"decouples": bool(decouples), "betas": betas, "eps": group["eps"]}


class WholeOptimizer:
    """The optimizer's own class, for whole parameters. Create it just before the live step."""

    def __init__(self, observer: "Observer", members: dict[str, Member]) -> None:
        self.observer = observer
        optimizer = next(iter(members.values())).optimizer
        self.kind, self.fields = type(optimizer), dict(vars(optimizer))
        self.name = self.kind.__name__
        self.flat = {name for name, member in members.items() if member.is_flat}
        self.groups: dict[int, tuple[dict[str, Any], list[str]]] = {}
        for name, member in members.items():
            settings: Message = copy.deepcopy(member.group | {"params": []})
            self.groups.setdefault(id(member.group), (settings, []))[1].append(name)

    def shape_of(self, name: str) -> list[int]:
        shape = shape_of(self.observer.parameters[name])
        return [math.prod(shape)] if name in self.flat else shape

    def step(self, old: States, gradients: States, draw: int | None = None) -> States:
        optimizer = _without_parameters(self.kind, self.fields)
        parameters = {}
        for settings, names in self.groups.values():
            for name in names:
                state = copy.deepcopy(old[name])
                parameter = parameters[name] = torch.nn.Parameter(state.pop("weight"))
                if (gradient := gradients[name].get("gradient")) is not None:
                    is_exact = draw is None
                    parameter.grad = (
                        gradient.clone()
                        if is_exact
                        else nudged(gradient, gradient.dtype, draw or 0)
                    )
                optimizer.state[parameter] = state
            held = [parameters[name] for name in names]
            optimizer.param_groups.append(copy.deepcopy(settings) | {"params": held})
        with replaying(self.observer):
            optimizer.step()
        return {
            name: {"weight": it.detach()} | optimizer.state[it] for name, it in parameters.items()
        }


class Replay:
    """Holds the live step to a WholeOptimizer's, and is created when that is."""

    def __init__(self, observer: "Observer", members: dict[str, Member]) -> None:
        self.observer = observer
        self.optimizer = WholeOptimizer(observer, members)
        self.before = {
            it.name: (_kinds(it), it.copy_of_other_state())
            for it in observer.shards()
            if it.name in members
        }

    def compare(self) -> None:
        observer = self.observer
        after = {it.name: _kinds(it) for it in observer.shards() if it.name in self.before}
        old = {name: self._whole(name, kinds) | rest for name, (kinds, rest) in self.before.items()}
        new = {name: self._whole(name, kinds, is_new=True) for name, kinds in after.items()}
        gradients = {name: self._whole(name, {"gradient": after[name]["weight"]}) for name in old}
        try:
            differences = self._differences(old, gradients, new)
        except Exception as error:
            reason = f"{self.optimizer.name} cannot be replayed: {error!r}"
            observer.tell("unchecked", name="update", reason=reason)
        else:
            observer.compared("update", len(new), differences)

    def _differences(self, old: States, gradients: States, new: States) -> list[Difference]:
        expected = self.optimizer.step(old, gradients)
        what = f"is not what {self.optimizer.name} gives on the whole parameter"
        found: list[tuple[str, Difference]] = []
        for name, key, value in ((n, *item) for n, state in new.items() for item in state.items()):
            due = expected[name].get(key)
            if due is None:  # State that a flat tensor has, and this parameter has not.
                continue
            size = due.double().abs().reshape(-1)
            difference = Difference.between(
                value, due, f"the new {key} {what}", 2 * unit_of(due.dtype) * size, parameter=name
            )
            if difference is not None and difference.numel > 0:
                # The bound is a share of the change, which may be far smaller than the value.
                difference.expected = float((due.double() - old[name].get(key, 0)).norm())
                difference.kind, difference.dtype = "operation", narrowest([due.dtype])
            found += [(key, difference)] if difference else []
        for draw in range(NUDGES if any(it.needs_noise() for _, it in found) else 0):
            other = self.optimizer.step(old, gradients, draw)
            for key, it in found:
                it.add_noise(expected[it.parameter][key], other[it.parameter][key])
        return [difference for _, difference in found]

    def _whole(
        self, name: str, kinds: dict[str, Tensor], *, is_new: bool = False
    ) -> dict[str, Tensor]:
        shape = self.optimizer.shape_of(name)
        whole = {}
        for key, kind in kinds.items():
            request = {"do": "state", "name": name, "part": MOMENTS.get(key, key), "is_new": is_new}
            values = tensor_of(self.observer.link.ask(request)[1], torch.float)
            if len(values) > 0 or 0 in shape:
                whole[key] = values.view(shape).to(kind)
        return whole


def _without_parameters(kind: type, fields: Message) -> Any:
    """An optimizer with these fields, and with no hooks or state. So is any that it holds."""
    # Its end must not release what it shares with the live one.
    optimizer: Any = object.__new__(type("Replayed", (kind,), {"__del__": lambda _: None}))
    for key, value in fields.items():
        if key.endswith("_hooks"):
            value = collections.OrderedDict()
        elif isinstance(value, torch.optim.Optimizer):
            value = _without_parameters(type(value), vars(value))
        if key != "step":
            vars(optimizer)[key] = value
    vars(optimizer).update(param_groups=[], state=collections.defaultdict(dict))
    return optimizer


def _kinds(shard: Shard) -> dict[str, Tensor]:
    """An empty tensor with the type and device of each part."""
    return {key: it.new_zeros(0) for key, it in ({"weight": shard.weight} | shard.state).items()}
