"""The script that runs a scenario. It is watched as a user's is, and told what to do next."""

import importlib
import sys
from typing import Any, NoReturn

import torch
from torch import Tensor

from shardsim import failures, generators
from shardsim.adapters.deepspeed_sharded import ShardedModel
from shardsim.memory import DTYPES, bytes_of, tensor_of
from shardsim.observer import Observer
from shardsim.protocol import Message
from shardsim.scenario import probe
from shardsim.scenario.gathering import gathered
from shardsim.sharded import shape_of, sharding_of


class BaseScript:
    """Each framework's adds `initialize`, `train`, `save`, `load` and `export`."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.link = observer.link
        # Its state is shown before there is an engine to follow.
        observer.models = [ShardedModel(observer, None)]
        observer.find_parameters = self._find_parameters
        self.job: Message = {}
        self.model: Any = None
        self.engine: Any = None  # What is called to run the model.
        self.language: Any = None  # Its module is imported only for a language model.
        self.turn = 0
        if self.link.is_on_gpu:
            torch.cuda.set_device(self.link.device)

    def in_turn(self, command: Message) -> Message | None:
        result = None
        for self.turn, each in enumerate(command["commands"]):
            result = getattr(self, each["do"])(each)
        self.turn = 0
        return result

    def build(self, command: Message) -> None:
        job = self.job = command["job"]
        generators.seed(self.link, job["seed"])
        if "layers" not in job:
            self.language = importlib.import_module("shardsim.scenario.language_model")
        self.model = self._create()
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

    def evaluate(self, command: Message) -> None:
        self.engine.eval()
        with torch.no_grad():
            self.observer.show_loss(self._loss_of(command["batches"][0]))

    def serve(self, command: Message) -> NoReturn:
        observer = self.observer
        while True:
            known = len(sys.modules)
            result = getattr(self, command["do"])(command) or {}
            if self.link.rank == 0 and len(sys.modules) > known:
                late = list(sys.modules)[known:]
                result["imported"] = [name for name in late if name.startswith("deepspeed.")]
            if observer.observes and command["shows_state"]:
                observer.show_shards()
            for model in observer.models:
                model.gradients.clear()
            facts, observer.facts = observer.facts, {}
            command = observer.pause("command", **facts, **result)

    def _create(self) -> Any:
        dtype = DTYPES[self.job["dtype"]]
        if self.language is not None:
            return self.language.build(self.job, dtype)
        model = probe.Probe(self.job, dtype, self.link.device)
        model.context.on_borrowing = self.observer.uses.show_borrowing
        return model

    def _trainable(self) -> list[Any]:
        trainable = [each for each in self.model.parameters() if each.requires_grad]
        if not trainable:
            raise failures.UnsupportedError("PyTorch's optimizers need a trainable parameter")
        return trainable

    def _optimizer(self) -> Any:
        kind = getattr(torch.optim, self.job["optimizer"])
        return kind(self._trainable(), **self.job["optimizer_settings"])

    def _training_loss(self, batch: Message) -> Any:
        loss = self._loss_of(batch)
        if not loss.requires_grad:
            raise failures.UnsupportedError(
                "no trainable parameter takes part in a loss, so it has no backward pass"
            )
        return loss

    def _show_export(self, whole: dict[str, Tensor], exporter: str) -> None:
        for name, parameter in self.model.named_parameters(remove_duplicate=False):
            shape = list(whole[name].shape) if name in whole else "absent"
            if shape != shape_of(parameter):
                raise ValueError(
                    f"{exporter} lost a tensor's shape\n"
                    f"'{name}' is {shape}, expected {shape_of(parameter)}"
                )
            exported = {"do": "exported", "name": self.observer.names[id(parameter)]}
            self.link.tell(exported, bytes_of(whole[name].float()))

    def _loss_of(self, batch: Message) -> Any:
        if self.language is None:
            return self.engine(batch)
        # A resumed step must drop out what it did before.
        generators.seed(self.link, batch["seed"])
        return self.engine(**self.language.inputs_of(batch, self.link.device)).loss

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
            owner = self.observer.owners[name]
            if (
                owner.has_master(parameter)
                or owner.initial_step
                or hasattr(parameter, "_local_tensor")
            ):
                raise failures.UnsupportedError(
                    "the script edits a trained model only under ZeRO-3"
                )
            writes = self.link.rank == writer or not sharding_of(parameter)
            with gathered(parameter, writer=writer):
                if writes:
                    request = {"do": "values", "name": name, "turn": self.turn}
                    values = tensor_of(self.link.ask(request)[1], torch.float)
                    with torch.no_grad():
                        parameter.view(-1)[parameter.numel() - len(values) :] = values
