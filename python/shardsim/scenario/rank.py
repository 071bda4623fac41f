"""One rank of a scenario. It carries out the orders of harness/targets/python/deepspeed_target.cpp."""

import contextlib
import importlib
import sys
from typing import Any

import deepspeed
import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

from shardsim import accommodations, backend, failures
from shardsim.blame import last_words
from shardsim.channel import Message
from shardsim.link import Link
from shardsim.memory import DTYPES, bytes_of, tensor_of
from shardsim.scenario import probe
from shardsim.sharded import is_sharded, shape_of
from shardsim.watch import Watch


class Rank:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.watch = Watch(link)
        self.job: Message = {}
        self.model: Any = None
        self.engine: Any = None
        self.language: Any = None  # Its module is imported only for a language model.
        self.kept_alive: object = None
        self.turn = 0

    def in_turn(self, order: Message) -> Message | None:
        result = None
        for self.turn, each in enumerate(order["orders"]):
            result = getattr(self, each["do"])(each)
        self.turn = 0
        return result

    def build(self, order: Message) -> None:
        job = self.job = order["job"]
        accommodations.for_deepspeed(self.watch, note=lambda _: None)
        backend.register(self.link, self.watch.label)
        backend.join(self.link)
        deepspeed.init_distributed()
        torch.manual_seed(job["seed"])
        dtype = DTYPES[job["dtype"]]
        if "layers" in job:
            with contextlib.ExitStack() as scope:
                if job["sharded_init"]:
                    scope.enter_context(deepspeed.zero.Init(config_dict_or_path=job["config"]))
                self.model = probe.Probe(job, dtype)
            self.model.context.on_borrowing = self.watch.show_borrowing
            if any(isinstance(each, probe.Leaf) for each in self.model.modules()):
                deepspeed.utils.set_z3_leaf_modules(self.model, [probe.Leaf])
        else:
            self.language = importlib.import_module("shardsim.scenario.language_model")
            if job["sharded_init"]:
                from transformers.integrations import HfDeepSpeedConfig

                # While it lives, transformers and PEFT shard what they build, and gather to read.
                self.kept_alive = HfDeepSpeedConfig(job["config"])
            self.model = self.language.build(job, dtype)
        self._name_parameters()
        self._fill(order, list(self.watch.parameters))

    def change(self, order: Message) -> None:
        kind = order["kind"]
        if kind == "resize_embeddings":
            self.language.resize_embeddings(self.model, order["vocabulary"])
        elif kind == "rebuild_head":
            self.language.rebuild_head(self.model)
        elif kind == "add_lora":
            self.model = self.language.add_lora(self.model, order["settings"])
        self._name_parameters()
        if kind == "set_trainable":
            for name, trainable in order["trainable"].items():
                self.watch.parameters[name].requires_grad_(trainable)
        self._fill(order, order["filled"])
        if order["measures"]:
            self.language.measure_magnitudes(self.model)

    def initialize(self, order: Message) -> None:
        trainable = [each for each in self.model.parameters() if each.requires_grad]
        if not trainable:
            raise failures.UnsupportedError("PyTorch's optimizers need a trainable parameter")
        config = self.job["config"]
        own: Message = {"model_parameters": trainable}
        if "optimizer" not in config:
            kind = getattr(torch.optim, self.job["optimizer"])
            own = {"optimizer": kind(trainable, **self.job["optimizer_settings"])}
        self.engine, *_ = deepspeed.initialize(model=self.model, config=config, **own)
        self.watch.engine = self.engine
        self.watch.trace()
        if self.job["observes"]:
            self.watch.attach()

    def train(self, order: Message) -> Message:
        losses = []

        def step() -> None:
            for self.watch.micro_batch, batch in enumerate(order["batches"]):
                loss = self._loss_of(batch)
                losses.append(loss.item().hex())
                if not loss.requires_grad:
                    raise failures.UnsupportedError(
                        "no trainable parameter takes part in a loss, so it has no backward pass"
                    )
                self.watch.phase("backward")
                self.engine.backward(loss)
                self.watch.phase("optimizer")
                self.engine.step()

        self.engine.train()
        return self.watch.summary_of(step) | {"losses": losses}

    def evaluate(self, order: Message) -> Message:
        self.engine.eval()
        with torch.no_grad():
            return {"losses": [self._loss_of(order["batches"][0]).item().hex()]}

    def save(self, order: Message) -> None:
        self.watch.phase("save")
        position = {"position": order["position"]}
        self.engine.save_checkpoint(order["folder"], order["tag"], client_state=position)

    def load(self, order: Message) -> Message:
        self.watch.phase("load")
        path, saved = self.engine.load_checkpoint(order["folder"], order["tag"])
        if path is None:
            raise FileNotFoundError("load_checkpoint found nothing under a tag that was saved")
        return {"position": saved["position"]}

    def export(self, order: Message) -> None:
        self.engine.save_checkpoint(order["folder"], "export")
        if self.link.rank != 0 or not self.job["observes"]:
            return
        whole = get_fp32_state_dict_from_zero_checkpoint(order["folder"], "export")
        for name, parameter in self.model.named_parameters(remove_duplicate=False):
            shape = list(whole[name].shape) if name in whole else "absent"
            if shape != shape_of(parameter):
                raise ValueError(
                    f"zero_to_fp32 lost a tensor's shape\n"
                    f"'{name}' is {shape}, expected {shape_of(parameter)}"
                )
            exported = {"do": "exported", "name": self.watch.names[id(parameter)]}
            self.link.tell(exported, bytes_of(whole[name].float()))

    def _loss_of(self, batch: Message) -> Any:
        self.watch.phase("forward")
        if self.language is None:
            return self.engine(batch)
        torch.manual_seed(batch["seed"])  # A resumed step must drop out what it did before.
        return self.engine(**self.language.inputs_of(batch)).loss

    def _name_parameters(self) -> None:
        if self.language is None:
            self.watch.know(self.model.own_parameters())
        else:
            named = self.model.named_parameters()
            self.watch.know({self.language.own_name(name): each for name, each in named})

    def _fill(self, order: Message, names: list[str]) -> None:
        """Gives each parameter the program's values, as its last elements."""
        writer = order.get("writer", 0)
        for name in names:
            parameter = self.watch.parameters[name]
            writes = self.link.rank == writer or not is_sharded(parameter)
            with deepspeed.zero.GatheredParameters(parameter, modifier_rank=writer):
                if writes:
                    request = {"do": "values", "name": name, "turn": self.turn}
                    values = tensor_of(self.link.ask(request)[1], torch.float)
                    with torch.no_grad():
                        parameter.view(-1)[parameter.numel() - len(values) :] = values


def serve(link: Link, terminal: object) -> None:
    rank = Rank(link)
    while True:
        order, _ = link.channel.receive()
        try:
            known = len(sys.modules)
            result = getattr(rank, order["do"])(order) or {}
            if link.rank == 0 and len(sys.modules) > known:
                late = list(sys.modules)[known:]
                result["imported"] = [name for name in late if name.startswith("deepspeed.")]
            if rank.job["observes"] and order["shows_state"]:
                rank.watch.show_shards()
            link.tell({"do": "done", "progress": rank.watch.progress(), **result})
        except BaseException as error:
            link.leave(last_words(error, rank.watch))
