"""Shows the checks what happens on a rank, and pauses it where its state can be judged.

It only reads tensors that are there: it never gathers or releases, and never fetches a parameter
through its module, from which a framework would learn who uses it. A pause is a barrier, so an
adapter asks for one only where its framework has every rank take part anyway.
"""

import math
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from shardsim import update, variables
from shardsim.adapter import Followed, Member, Shard, local
from shardsim.adapters import ADAPTERS
from shardsim.calls import Calls
from shardsim.description import changed_at_takeover, declaration_of, describe, stale_masters
from shardsim.differences import Difference
from shardsim.exports import Exports
from shardsim.group import Start
from shardsim.launch.disk import Disk
from shardsim.launch.length import Length
from shardsim.launch.mistakes import Mistakes
from shardsim.link import Link
from shardsim.memory import bytes_of, checksum, tensor_of
from shardsim.miniature.models import Miniatures
from shardsim.own_gradients import OwnGradients
from shardsim.protocol import Message
from shardsim.sharded import is_whole, shape_of, sharding_of
from shardsim.stand_ins.messages import StandInMessages
from shardsim.stand_ins.state import StandInState
from shardsim.streams.check import Streams
from shardsim.traffic import Traffic, is_sum_of_the_script
from shardsim.uses import Uses

STARTERS = {name: use for adapter in ADAPTERS for name, use in adapter.starters.items()}
SEARCHED_FRAMES = 28


class Observer:
    def __init__(self, link: Link, settings: Message) -> None:
        self.link = link
        self.settings = settings
        self.observes: bool = settings["observes"]
        # A scenario pauses only once it has carried out a command, and has told of its steps then.
        self.is_script = "script" in settings
        self.facts: Message = {}
        self.stand_ins = StandInState(self)
        self.stand_ins_messages = StandInMessages(self)
        self.streams = Streams(self)
        self.traffic = Traffic(self)
        self.adapters = {kind: kind(self) for kind in ADAPTERS}
        self.uses = Uses(self)
        self.calls = Calls(self)
        self.gradients = OwnGradients(self)
        self.exports = Exports(self)
        self.disk = Disk(link)
        self.miniatures = Miniatures(self)
        self.length = Length(self)
        self.mistakes = Mistakes(self)
        self.models: list[Followed] = []
        self.has_summed = False
        self.model_count = 0  # Of all that have been followed.
        self.current: Followed | None = None  # That the last pause was about.
        self.find_parameters: Callable[[], dict[str, Any]] | None = None  # For a scenario's names.
        # Of all the models together.
        self.parameters: dict[str, Any] = {}
        self.owners: dict[str, Followed] = {}
        self.names: dict[int, str] = {}
        self.aliases: dict[int, tuple[Any, Any]] = {}  # What stands in for a parameter.
        self.modules: dict[int, tuple[Followed, str]] = {}
        self.shown: dict[str, list[int]] = {}  # Checksums of this rank's weights, as last shown.
        self.replay: update.Replay | None = None
        self.hooked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def tell(self, action: str, /, *parts: bytes, **fields: Any) -> None:
        self.link.tell({"do": action, **fields}, *parts)

    def compared(self, check: str, count: int, differences: list[Difference]) -> None:
        described = [it.described() for it in differences]
        self.tell("compared", check=check, count=count, differences=described)

    def pause(self, event: str, **facts: Any) -> Message:
        """Returns the command with which the simulator lets the rank go on."""
        if event != "call":
            self.uses.forget_edits()
        self.streams.tell()
        while True:
            progress = self.current.progress() if self.current is not None else {}
            command, _ = self.link.ask({"do": "done", "event": event, "progress": progress} | facts)
            if command["do"] == "show":
                self.show_shards()
            elif command["do"] != "replay_update":
                return command
            elif self.replay is not None:
                self.replay.compare()

    def follow(self, model: Followed, before: dict[str, Tensor] | None = None) -> None:
        """In place of any other with the same modules. `before` is what `keep` gave."""
        modules = set(model.module.modules())
        replaced = [
            it for it in self.models if not self.is_script or modules & set(it.module.modules())
        ]
        self.model_count += not replaced
        if replaced:
            model.prefix = replaced[0].prefix
        elif self.model_count > 1:
            model.prefix = f"model{self.model_count}."
        self.models = [it for it in self.models if it not in replaced] + [model]
        if self.link.real_ranks:
            self.name_parameters()
            self._show_layout(model)
            self.stand_ins.adopt(model)
        self.traffic.follow(model)
        self.mistakes.note_start(model.module)
        self.reach("engine", model)
        if before:
            self.compared("weights", len(before), changed_at_takeover(model, before))

    def unfollow(self, model: Followed) -> None:
        self.models = [it for it in self.models if it is not model]
        self.current = None
        self.name_parameters()
        self.traffic.clear()

    def leave_unfollowed(self, reason: str) -> None:
        self.tell("not_followed", reason=reason)
        self.traffic.is_counting = False  # Its collectives look like the others'.

    def on_collective(self, start: Start) -> None:
        self.traffic.note(start)
        self.stand_ins_messages.supply(start)
        if self.link.rank == 0 and not self.has_summed and is_sum_of_the_script(start):
            self.has_summed = True
            self.tell("summed")

    def keep(self, module: nn.Module) -> dict[str, Tensor]:
        """Rank 0's model, which a framework is about to give to all."""
        if self.link.rank != 0 or not self.observes or not self.is_script:
            return {}
        tensors = (*module.named_parameters(), *module.named_buffers())
        plain = [
            (name, it)
            for name, it in tensors
            if is_whole(it) and not it.is_meta and not sharding_of(it)
        ]
        return {name: it.detach().clone() for name, it in plain}

    def reach(
        self, event: str, model: Followed, members: dict[int, Member] | None = None, **facts: Any
    ) -> None:
        """A point at which the models are at rest. They may have changed since the last."""
        self.current = model
        self.name_parameters()
        for each in self.models:
            self.uses.hook(each)
            self.watch_gradients(each)
        if not self.is_script:
            self.facts |= facts
            return
        if self.link.rank == 0 and event != "step":
            facts["engine"], replayed = describe(model, members or {})
            self.replay = update.Replay(self, replayed) if replayed and self.observes else None
        if event == "call":
            facts["is_edited"] = self.is_edited(set(model.parameters))
        if self.settings["compares"]:
            facts["checksums"] = self.checksums(model)
        self.pause(event, **facts)
        if event != "update":
            self.uses.show_copies()

    def before_gather(self, model: Followed) -> None:
        """For a framework whose shards the script may write to at any time."""
        self.reach("call", model)

    def before_update(self, model: Followed, members: dict[int, Member]) -> None:
        """`members` are by the identity of their parameters."""
        self.length.before_step()
        # Another model's too, or its next pass would seem to have the wrong weights.
        models = self.models if self.observes and self.is_script else []
        stale = [name for it in models if it.can_step() for name in stale_masters(it)]
        self.reach("update", model, members, stale_masters=stale)
        self.stand_ins.before_update(model, members)
        self.tell("phase", name="optimizer")

    def after_step(self, model: Followed, *, skipped: bool, **numbers: float) -> None:
        self.stand_ins.after_step(skipped=skipped)
        self.traffic.tell()
        as_text = {key: float(it).hex() for key, it in numbers.items()}
        self.reach("step", model, None, skipped=skipped, **as_text)
        self.length.after_step(skipped=skipped)
        self.replay = None
        self.calls.drop_twins(model)
        self.gradients.mark()

    def shards(self) -> Iterator[Shard]:
        if self.link.is_on_gpu:  # The framework may have written them on any stream.
            torch.cuda.synchronize(self.link.device)
        for model in self.models:
            yield from model.shards()

    def checksums(self, model: Followed) -> list[tuple[str, str, int]]:
        """Of all of this rank's that a checkpoint should restore."""
        progress = model.progress()
        found = (
            [("", "loss scale", hash(float.fromhex(progress["loss_scale"])))] if progress else []
        )
        # A rank need not keep any state for a shard without elements.
        for shard in (it for it in model.shards() if len(it.weight)):
            found += [
                (shard.name, key.replace("_", " "), checksum(it))
                for key, it in shard.parts().items()
            ]
        return found

    def is_gathered(self, name: str) -> bool:
        """Whether the rank holds only a shard of it."""
        parameter = self.parameters[name]
        return self.owners[name].gathers and (
            sharding_of(parameter) is not None or not is_whole(parameter)
        )

    def is_edited(self, names: set[str]) -> bool:
        """Since they were last shown, as far as this rank's shards tell."""
        return any(
            _weights_of(it) != self.shown.get(it.name) for it in self.shards() if it.name in names
        )

    def whole_weights(self, names: list[str]) -> dict[str, Tensor]:
        """The masters, as they were last shown and checked."""
        if not names:
            return {}
        values = tensor_of(self.link.ask({"do": "weights", "names": names})[1], torch.float)
        shapes = [shape_of(self.parameters[name]) for name in names]
        pieces = values.split([math.prod(shape) for shape in shapes])
        return {
            name: it.view(shape).clone()
            for name, it, shape in zip(names, pieces, shapes, strict=True)
        }

    def before_save(self) -> None:
        self.tell("phase", name="save")
        self.tell("saved")
        self.stand_ins_messages.leave_saves()
        self.disk.is_saving = self.is_script and self.link.has_faults

    def after_plain_step(self, parameters: list[Any], state: Any) -> None:
        """Of a model that is not followed."""
        if not any(model.can_step() for model in self.models):
            self.length.before_step()
            self.length.after_step(skipped=False)
        if self.models or not self.settings.get("counts_steps"):
            return
        checksums = []
        if self.settings["compares"]:
            named = variables.name_everything()
            for index, each in enumerate(parameters):
                name = named.get(id(each), (f"parameter {index}",))[0]
                parts = {"weight": each} | state.get(each, {})
                checksums += [
                    (name, key, checksum(local(it)))
                    for key, it in parts.items()
                    if isinstance(it, Tensor)
                ]
        self.pause("plain_step", checksums=checksums)

    def name_parameters(self) -> None:
        for model in self.models:
            found = (self.find_parameters or model.find_parameters)()
            model.parameters = {model.prefix + name: it for name, it in found.items()}
        self.owners = {name: model for model in self.models for name in model.parameters}
        self.parameters = {name: model.parameters[name] for name, model in self.owners.items()}
        self.names = {id(parameter): name for name, parameter in self.parameters.items()}
        for key, (_, parameter) in self.aliases.items():
            if id(parameter) in self.names:
                self.names[key] = self.names[id(parameter)]
        self.modules = {
            id(module): (model, f"{model.prefix}{name}".rstrip("."))
            for model in (self.models if self.is_script else [])
            for name, module in model.module.named_modules()
        }

    def watch_gradients(self, model: Followed) -> None:
        for name, parameter in (
            model.parameters.items() if self.observes and model.can_step() else ()
        ):
            if (
                parameter.requires_grad
                and not hasattr(parameter, "_local_tensor")
                and self.is_new(parameter)
            ):
                self.gradients.watch(parameter, name)

    def add_alias(self, alias: Any, parameter: Any) -> None:
        """The modules now hold `alias` in place of the parameter."""
        if (name := self.names.get(id(parameter))) is not None:
            self.aliases[id(alias)], self.names[id(alias)] = (alias, parameter), name
            if alias.requires_grad and is_whole(alias) and self.is_new(alias):
                self.gradients.watch(alias, name)

    def label(self) -> tuple[str, list[str]]:
        """Of the collective that the caller is starting."""
        frame: FrameType | None = sys._getframe(4)
        for _ in range(SEARCHED_FRAMES):
            if frame is None:
                break
            if frame.f_code.co_name in STARTERS:
                purpose, variable = STARTERS[frame.f_code.co_name]
                names = (self.name_of(each) for each in frame.f_locals.get(variable, []))
                return purpose, sorted(filter(None, names))
            frame = frame.f_back
        return "", []

    def show_loss(self, loss: object, *, is_divided: bool = False) -> None:
        if isinstance(loss, Tensor) and loss.numel() == 1:
            self.tell("loss", value=float(loss.item()).hex(), is_divided=is_divided)

    def show_shards(self) -> None:
        """With the gradients of the step just taken, if there was one."""
        for shard in self.shards():
            parts = shard.parts()
            gradients = {"gradient": shard.gradient, "reduced_gradient": shard.reduced_gradient}
            parts |= {key: it for key, it in gradients.items() if it is not None}
            message = {
                "do": "shard",
                **declaration_of(self, shard),
                "offset": shard.offset,
                "updates": shard.updates,
                "parts": list(parts),
            }
            if shard.replica is not None:
                message["replica"] = shard.replica
            self.link.tell(message, *(bytes_of(part.float()) for part in parts.values()))
            self.stand_ins.show(shard)
            if self.is_script:
                self.shown[shard.name] = _weights_of(shard)

    def _show_layout(self, model: Followed) -> None:
        if self.link.rank == 0:
            self.tell(
                "layout",
                shard_ranks=model.shard_ranks(),
                quantizes_weights=model.quantizes_weights(),
                quantizes_gradients=self.settings.get("has_left_out_qgz", False),
                **model.describe_layout(),
            )

    def name_of(self, value: object) -> str:
        return self.names.get(id(value)) or "".join(each.name_of(value) for each in ADAPTERS)

    def is_new(self, value: object) -> bool:
        is_new = id(value) not in self.hooked
        self.hooked[id(value)] = value
        return is_new


def _weights_of(shard: Shard) -> list[int]:
    sharding = sharding_of(shard.parameter)
    return [
        checksum(shard.weight),
        checksum(sharding.local() if sharding else local(shard.parameter)),
    ]
