"""A scenario's script for FSDP2. It takes its settings from DeepSpeed's configuration."""

import collections
import os
from typing import Any, cast

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from shardsim.adapters.fsdp2 import ShardedModel
from shardsim.adapters.optimizer import OptimizerAdapter
from shardsim.memory import DTYPES
from shardsim.protocol import Message
from shardsim.scenario import probe
from shardsim.scenario.script import BaseScript
from shardsim.schedules import warmup_rate


class CountedModel(ShardedModel):
    steps = 0

    def progress(self) -> Message:
        return {"steps": self.steps, "applied_steps": self.steps, "loss_scale": (1.0).hex()}


class Script(BaseScript):
    def build(self, command: Message) -> None:
        dist.init_process_group("nccl")
        super().build(command)

    def initialize(self, command: Message) -> None:
        config, dtype = self.job["config"], DTYPES[self.job["dtype"]]
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(dtype).float()
        wire = DTYPES[config.get("communication_data_type") or self.job["dtype"]]
        hpz = config["zero_optimization"].get("zero_hpz_partition_size", 1)
        mesh = init_device_mesh(self.link.device_type, (self.link.ranks,))
        policy = MixedPrecisionPolicy(dtype, wire, cast_forward_inputs=False)
        reshards: bool | int = hpz if 1 < hpz < self.link.ranks else True
        for module in (*self._units(), self.model):
            fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=reshards)
        self.engine, self.optimizer = self.model, self._optimizer()
        self.parameters = self._find_parameters()
        self.observer.find_parameters = lambda: self.parameters
        self.followed = CountedModel(self.observer, self.model)
        self.followed.find_parameters()
        self.steps = cast(OptimizerAdapter, self.observer.adapters[OptimizerAdapter])
        self.steps.optimizers |= dict.fromkeys(map(id, self.parameters.values()), self.optimizer)
        self.observer.follow(self.followed)

    def train(self, command: Message) -> None:
        config = self.job["config"]
        self.model.train()
        for self.observer.gradients.micro_batch, batch in enumerate(command["batches"]):
            self.observer.show_loss(loss := self._training_loss(batch))
            (loss / len(command["batches"])).backward()
        if config.get("gradient_clipping"):
            nn.utils.clip_grad_norm_(self._trainable(), config["gradient_clipping"])
        if schedule := self.job["scheduler"]:
            base = self.job["optimizer_settings"]["lr"]
            rate = warmup_rate(schedule["type"], schedule["params"], 0, base, self.followed.steps)
            self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.followed.steps += 1

    def save(self, command: Message) -> None:
        folder = os.path.join(command["folder"], command["tag"])
        dcp.save(self._state(), checkpoint_id=folder)
        counts = {name: self.steps.updates[id(it)] for name, it in self.parameters.items()}
        keys = {
            name: list(self.optimizer.state.get(it, {})) for name, it in self.parameters.items()
        }
        if self.link.rank == 0:
            torch.save([command["position"], counts, keys], os.path.join(folder, "progress.pt"))

    def load(self, command: Message) -> Message:
        folder = os.path.join(command["folder"], command["tag"])
        position, counts, keys = torch.load(os.path.join(folder, "progress.pt"))
        for name, parameter in self.parameters.items():
            self.steps.updates[id(parameter)] = counts[name]
            for key in keys[name]:
                empty = torch.zeros(()) if key == "step" else torch.zeros_like(parameter)
                self.optimizer.state[parameter][key] = empty
        dcp.load(self._state(), checkpoint_id=folder)
        self.followed.steps = position[0]
        return {"position": position}

    def export(self, command: Message) -> None:
        whole: Any = get_model_state_dict(
            self.model, options=StateDictOptions(full_state_dict=True)
        )
        if self.link.rank == 0 and self.observer.observes:
            self._show_export(whole, "get_model_state_dict")

    def _state(self) -> Message:
        """`get_state_dict` would take a step of no length to create the optimizer's."""
        return {
            name: {"weight": it.detach(), **self.optimizer.state.get(it, {})}
            for name, it in self.parameters.items()
        }

    def _units(self) -> list[nn.Module]:
        """The blocks or layers that have their parameters to themselves. The root has the rest."""
        if self.language is not None:
            kinds = self.model._no_split_modules or ()
            return [it for it in self.model.modules() if type(it).__name__ in kinds]
        layers = [it for it in self.model.modules() if isinstance(it, probe.Layer)]

        def uses(within: Any) -> collections.Counter[str]:
            specs = [it.spec for it in layers if it in set(within.modules())]
            return collections.Counter(
                name for it in specs for name in (*(name for _, name in it["params"]), *it["reads"])
            )

        everywhere = uses(self.model)
        return [
            layer
            for layer in self.model.children()
            if all(everywhere[name] == count for name, count in uses(layer).items())
        ]
