"""The probe of scenarios/models/probe.cpp, as a user of PyTorch would write it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from shardsim.protocol import Message

GOLDEN_TURN = 2 - (1 + math.sqrt(5)) / 2


def mix_in(weight: Tensor, shape: list[int], h: Tensor) -> Tensor:
    """It takes no view of the weight, so the backward pass reads what is gathered then."""
    numel = math.prod(shape)
    turns = torch.arange(numel, dtype=torch.float64, device=h.device) * GOLDEN_TURN
    angles = (2 * math.pi * (turns - turns.floor())).float()
    scale = 1 / math.sqrt(max(numel, 1))
    waves = torch.cos(h.unsqueeze(1) + angles).view(len(h), *shape)
    return h.add(
        waves.add(weight, alpha=scale / 2).mul(weight).view(len(h), numel).sum(1), alpha=scale
    )


def attribute(module: nn.Module, key: str) -> Tensor:
    """As `module.key` gets it, which DeepSpeed notices."""
    parameter = module._parameters[key]
    assert parameter is not None
    return parameter


class Context:
    """What all layers share. It is no module, so that it is not part of the model."""

    def __init__(self, job: Message) -> None:
        self.shapes = {each["name"]: each["shape"] for each in job["parameters"]}
        self.trainable = {each["name"]: each["trainable"] for each in job["parameters"]}
        self.recomputes: bool = job["recompute"]
        self.owners: dict[str, tuple[nn.Module, str]] = {}
        self.place: dict[str, int] = {}
        self.on_borrowing: Callable[[Tensor], None] = lambda _: None

    def run(self, parent: nn.Module, h: Tensor) -> Tensor:
        layer: Any
        for layer in parent.children():
            if any(self.place[key] not in allowed for key, allowed in layer.spec["when"].items()):
                continue
            for _ in range(layer.spec["repeat"]):
                h = checkpoint(layer, h, use_reentrant=False) if self.recomputes else layer(h)
        return h


class Layer(nn.Module):
    """Names go straight into its tables, since a scenario's may be those of its attributes."""

    def __init__(self, spec: Message, path: str, context: Context, dtype: torch.dtype) -> None:
        super().__init__()
        self.spec = spec
        self.context = context
        for key, name in spec["params"]:
            if name == f"{path}.{key}":
                values = torch.zeros(context.shapes[name], dtype=dtype)
                self._parameters[key] = nn.Parameter(values, context.trainable[name])
                context.owners[name] = (self, key)
            else:
                self._parameters[key] = None  # Tied, once its owner exists.
        add_layers(self, spec["layers"], f"{path}.", context, dtype)

    def forward(self, h: Tensor) -> Tensor:
        context = self.context
        for key, name in self.spec["params"]:
            h = mix_in(attribute(self, key), context.shapes[name], h)
        for name in self.spec["reads"]:
            weight = attribute(*context.owners[name])
            context.on_borrowing(weight)
            h = mix_in(weight, context.shapes[name], h)
            if h.grad_fn is not None:
                h.grad_fn.register_prehook(lambda _, weight=weight: context.on_borrowing(weight))
        return context.run(self, h)


class Leaf(Layer):
    pass


def add_layers(
    parent: nn.Module, specs: list[Message], prefix: str, context: Context, dtype: torch.dtype
) -> None:
    for spec in specs:
        kind = Leaf if spec["leaf"] else Layer
        parent._modules[spec["name"]] = kind(spec, prefix + spec["name"], context, dtype)


class Probe(nn.Module):
    def __init__(self, job: Message, dtype: torch.dtype, device: str) -> None:
        super().__init__()
        self.device = device  # On which it computes, wherever its shards are.
        self.context = Context(job)
        add_layers(self, job["layers"], "", self.context, dtype)
        for layer in self.modules():
            if isinstance(layer, Layer):
                for key, name in layer.spec["params"]:
                    owner, its_key = self.context.owners[name]
                    layer._parameters[key] = owner._parameters[its_key]

    def own_parameters(self) -> dict[str, Any]:
        """By the names that the scenario gives first."""
        owners = self.context.owners.items()
        return {name: dict(owner._parameters.items())[key] for name, (owner, key) in owners}

    def forward(self, batch: Message) -> Tensor:
        self.context.place = batch["place"]
        start, target = (torch.tensor(batch[key]).to(self.device) for key in ("start", "target"))
        return (self.context.run(self, start) - target).square().log1p().mean()
