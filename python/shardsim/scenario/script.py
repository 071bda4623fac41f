"""The script that runs a scenario. It is watched as a user's is, and told what to do next."""

import contextlib
import importlib
import sys
from typing import Any, NoReturn

import deepspeed
import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

from shardsim import failures
from shardsim.adapters.deepspeed_engines import ShardedModel
from shardsim.memory import DTYPES, bytes_of, tensor_of
from shardsim.observer import Observer
from shardsim.protocol import Message
from shardsim.scenario import probe
from shardsim.sharded import shape_of, sharding_of


class Script:
    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.link = observer.link
        # Its state is shown before there is an engine to follow.
        observer.models = [ShardedModel(observer, None)]
        observer.find_parameters = self._find_parameters
        self.job: Message = {}
        self.model: Any = None
        self.engine: Any = None
        self.language: Any = None  # Its module is imported only for a language model.
        self.kept_alive: object = None
        self.turn = 0

    def in_turn(self, command: Message) -> Message | None:
        result = None
        for self.turn, each in enumerate(command["commands"]):
            result = getattr(self, each["do"])(each)
        self.turn = 0
        return result

    def build(self, command: Message) -> None:
        job = self.job = command["job"]
        deepspeed.init_distributed()
        torch.manual_seed(job["seed"])
        dtype = DTYPES[job["dtype"]]
        if "layers" in job:
            with contextlib.ExitStack() as scope:
                if job["sharded_init"]:
                    scope.enter_context(deepspeed.zero.Init(config_dict_or_path=job["config"]))
                self.model = probe.Probe(job, dtype)
            self.model.context.on_borrowing = self.observer.show_borrowing
            if any(isinstance(each, probe.Leaf) for each in self.model.modules()):
                deepspeed.utils.set_z3_leaf_modules(self.model, [probe.Leaf])
        else:
            self.language = importlib.import_module("shardsim.scenario.language_model")
            if job["sharded_init"]:
                from transformers.integrations import HfDeepSpeedConfig

                # While it lives, transformers and PEFT shard what they build, and gather to read.
                self.kept_alive = HfDeepSpeedConfig(job["config"])
            self.model = self.language.build(job, dtype)
        self.observer.name_parameters()
        self._fill(command, list(self.observer.parameters))

    def change(self, command: Message) -> None:
        """A language model has a function for a change of its structure."""
        restructure = getattr(self.language, command["kind"], None)
        if restructure is not None:
            self.model = restructure(self.model, command)
        self.observer.name_parameters()
        if restructure is None:
            for name, trainable in command["trainable"].items():
                self.observer.parameters[name].requires_grad_(trainable)
        self._fill(command, command["filled"])
        if command["measures"]:
            self.language.measure_magnitudes(self.model)

    def initialize(self, command: Message) -> None:
        trainable = [each for each in self.model.parameters() if each.requires_grad]
        if not trainable:
            raise failures.UnsupportedError("PyTorch's optimizers need a trainable parameter")
        config = self.job["config"]
        own: Message = {"model_parameters": trainable}
        if "optimizer" not in config:
            kind = getattr(torch.optim, self.job["optimizer"])
            own = {"optimizer": kind(trainable, **self.job["optimizer_settings"])}
        self.engine, *_ = deepspeed.initialize(model=self.model, config=config, **own)

    def train(self, command: Message) -> None:
        self.engine.train()
        for self.observer.gradients.micro_batch, batch in enumerate(command["batches"]):
            loss = self._loss_of(batch)
            if not loss.requires_grad:
                raise failures.UnsupportedError(
                    "no trainable parameter takes part in a loss, so it has no backward pass"
                )
            self.engine.backward(loss)
            self.engine.step()

    def evaluate(self, command: Message) -> None:
        self.engine.eval()
        with torch.no_grad():
            self.observer.show_loss(self._loss_of(command["batches"][0]))

    def save(self, command: Message) -> None:
        position = {"position": command["position"]}
        self.engine.save_checkpoint(command["folder"], command["tag"], client_state=position)

    def load(self, command: Message) -> Message:
        path, saved = self.engine.load_checkpoint(command["folder"], command["tag"])
        if path is None:
            raise FileNotFoundError("load_checkpoint found nothing under a tag that was saved")
        return {"position": saved["position"]}

    def export(self, command: Message) -> None:
        self.engine.save_checkpoint(command["folder"], "export")
        if self.link.rank != 0 or not self.observer.observes:
            return
        whole = get_fp32_state_dict_from_zero_checkpoint(command["folder"], "export")
        for name, parameter in self.model.named_parameters(remove_duplicate=False):
            shape = list(whole[name].shape) if name in whole else "absent"
            if shape != shape_of(parameter):
                raise ValueError(
                    f"zero_to_fp32 lost a tensor's shape\n"
                    f"'{name}' is {shape}, expected {shape_of(parameter)}"
                )
            exported = {"do": "exported", "name": self.observer.names[id(parameter)]}
            self.link.tell(exported, bytes_of(whole[name].float()))

    def _loss_of(self, batch: Message) -> Any:
        if self.language is None:
            return self.engine(batch)
        torch.manual_seed(batch["seed"])  # A resumed step must drop out what it did before.
        return self.engine(**self.language.inputs_of(batch)).loss

    def _find_parameters(self) -> dict[str, Any]:
        """By the names that the scenario gives them."""
        if self.language is None:
            return dict(self.model.own_parameters())
        return {self.language.own_name(name): each for name, each in self.model.named_parameters()}

    def _fill(self, command: Message, names: list[str]) -> None:
        """Gives each parameter the program's values, as its last elements."""
        writer = command.get("writer", 0)
        for name in names:
            parameter = self.observer.parameters[name]
            writes = self.link.rank == writer or not sharding_of(parameter)
            with deepspeed.zero.GatheredParameters(parameter, modifier_rank=writer):
                if writes:
                    request = {"do": "values", "name": name, "turn": self.turn}
                    values = tensor_of(self.link.ask(request)[1], torch.float)
                    with torch.no_grad():
                        parameter.view(-1)[parameter.numel() - len(values) :] = values


def main(observer: Observer, command: Message) -> NoReturn:
    script = Script(observer)
    while True:
        known = len(sys.modules)
        result = getattr(script, command["do"])(command) or {}
        if observer.link.rank == 0 and len(sys.modules) > known:
            late = list(sys.modules)[known:]
            result["imported"] = [name for name in late if name.startswith("deepspeed.")]
        if observer.observes and command["shows_state"]:
            observer.show_shards()
        for model in observer.models:
            model.gradients.clear()
        facts, observer.facts = observer.facts, {}
        command = observer.pause("command", **facts, **result)
