"""Shows the checks what happens on a rank, and pauses it where its state can be judged.

It only reads tensors that are there: it never gathers or releases, and never fetches a parameter
through its module, from which a framework would learn who uses it. A pause is a barrier, so an
adapter asks for one only where its framework has every rank take part anyway.
"""

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from shardsim import failures, variables
from shardsim.adapter import Adapter
from shardsim.adapters import ADAPTERS
from shardsim.link import Link
from shardsim.memory import WIRE_NAMES, Region, bytes_of, checksum
from shardsim.protocol import Message
from shardsim.sharded import is_hollow, own_parameters, shape_of, sharding_of

STARTERS = {name: use for adapter in ADAPTERS for name, use in adapter.starters.items()}
SEARCHED_FRAMES = 28
OWNED = "of a module"
BORROWED = "that a module borrows"


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def _local(tensor: Any) -> Any:
    if sharding := sharding_of(tensor):
        return sharding.local
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


class Observer:
    def __init__(self, link: Link, settings: Message) -> None:
        self.link = link
        self.settings = settings
        self.observes: bool = settings["observes"]
        # A scenario pauses only once it has carried out a command, and has told of its steps then.
        self.is_script = "script" in settings
        self.facts: Message = {}
        self.adapters = {kind: kind(self) for kind in ADAPTERS}
        self.adapter = Adapter(self)  # That of the model which is followed.
        self.model: Any = None
        self.find_parameters: Callable[[], dict[str, Any]] = lambda: dict(
            self.model.named_parameters()
        )
        self.parameters: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        self.is_attached = False
        self.gather_scopes = 0  # Nothing that happens inside one is shown.
        # How often each parameter may have been edited since its state was shown.
        self.edits: Counter[int] = Counter()
        self.uses_after_edits: set[tuple[int, int, int]] = set()
        self.micro_batch = 0
        # The parameters that the code now running needs, and how.
        self.needed: tuple[list[Any], str] = ([], "")
        self.hooked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.traced: weakref.WeakSet[nn.Module] = weakref.WeakSet()

    def tell(self, action: str, /, *parts: bytes, **fields: Any) -> None:
        self.link.tell({"do": action, **fields}, *parts)

    def pause(self, event: str, **facts: Any) -> Message:
        """Returns the command with which the simulator lets the rank go on."""
        self.edits.clear()
        self.uses_after_edits.clear()
        while True:
            progress = self.adapter.progress() if self.model is not None else {}
            command, _ = self.link.ask({"do": "done", "event": event, "progress": progress} | facts)
            if command["do"] != "show":
                return command
            self.show_shards()

    def follow(self, adapter: Adapter, model: nn.Module) -> None:
        """From now on, in place of any other."""
        self.adapter, self.model, self.micro_batch = adapter, model, 0
        self.reach("engine")

    def reach(self, event: str, **facts: Any) -> None:
        """A point at which the followed model is at rest. It may have changed since the last."""
        self.name_parameters()
        self._hook_model()
        if not self.is_script:
            self.facts |= facts
            return
        if self.link.rank == 0 and event != "step":
            facts["engine"] = self.adapter.describe(self.parameters)
        if self.settings["compares"]:
            facts["checksums"] = [
                (shard.name, key.replace("_", " "), checksum(part))
                for shard in self.adapter.shards(self.parameters)
                for key, part in shard.parts.items()
            ]
        self.pause(event, **facts)

    def before_update(self) -> None:
        stale = list(self._stale_masters()) if self.observes and self.is_script else []
        self.reach("update", stale_masters=stale)
        self.tell("phase", name="optimizer")

    def after_step(self, *, skipped: bool, **numbers: float) -> None:
        self.micro_batch = 0
        self.reach("step", skipped=skipped, **{key: float(it).hex() for key, it in numbers.items()})

    def after_plain_step(self, parameters: list[Any], state: Any) -> None:
        """Of a model that is not followed."""
        if self.model is not None or not self.settings.get("counts_steps"):
            return
        checksums = []
        if self.settings["compares"]:
            named = variables.name_everything()
            for index, each in enumerate(parameters):
                name = named.get(id(each), (f"parameter {index}",))[0]
                parts = {"weight": each} | state.get(each, {})
                checksums += [
                    (name, key, checksum(_local(it)))
                    for key, it in parts.items()
                    if isinstance(it, Tensor)
                ]
        self.pause("plain_step", checksums=checksums)

    def note_edit(self, parameters: list[Any], changed: list[Any]) -> None:
        """Every rank counts a chance to edit `parameters`. Only the writer knows the result."""
        self.edits.update(set(map(id, parameters)))
        for each in changed:
            if id(each) in self.names:
                self.tell("edited", name=self.names[id(each)], edit=self.edits[id(each)])

    def name_parameters(self) -> None:
        self.parameters = self.find_parameters()
        self.names = {id(parameter): name for name, parameter in self.parameters.items()}

    def label(self) -> tuple[str, list[str]]:
        """Of the collective that the caller is starting."""
        frame: FrameType | None = sys._getframe(4)
        for _ in range(SEARCHED_FRAMES):
            if frame is None:
                break
            if frame.f_code.co_name in STARTERS:
                purpose, variable = STARTERS[frame.f_code.co_name]
                names = (self._name_of(each) for each in frame.f_locals.get(variable, []))
                return purpose, sorted(filter(None, names))
            frame = frame.f_back
        return "", []

    def show_loss(self, loss: object, *, is_divided: bool = False) -> None:
        if isinstance(loss, Tensor) and loss.numel() == 1:
            self.tell("loss", value=float(loss.item()).hex(), is_divided=is_divided)

    def missed(self) -> tuple[Any, str] | None:
        """A parameter that is needed now and is not there, and how it is needed."""
        parameters, role = self.needed
        for parameter in filter(is_hollow, parameters):
            sharding = sharding_of(parameter)
            return parameter, "in a leaf" if sharding and sharding.is_in_leaf else role
        return None

    def show_use(self, parameter: Any) -> None:
        """One that is not there is either not read after all, or about to raise an error."""
        if id(parameter) not in self.names or is_hollow(parameter):
            return
        if not self.is_attached or self.gather_scopes > 0:
            return
        sharding = sharding_of(parameter)
        secondary_ranks = sharding.secondary_ranks if sharding else 0
        use = {
            "do": "use",
            "name": self.names[id(parameter)],
            "dtype": WIRE_NAMES[parameter.dtype],
            "secondary": secondary_ranks > 0,
            "group_size": secondary_ranks or self.link.ranks,
            "wants_it_back": self.link.has_faults,
        }
        if edits := self.edits[id(parameter)]:
            # Such a use is kept until the state is known, so one copy of each value must do.
            if (key := (id(parameter), edits, checksum(parameter))) not in self.uses_after_edits:
                self.uses_after_edits.add(key)
                self.link.tell(use | {"do": "use_after_edit", "edits": edits}, bytes_of(parameter))
        elif self.link.has_faults:  # One may flip a bit of it.
            Region([parameter]).write(self.link.ask(use, bytes_of(parameter))[1])
        else:
            self.link.tell(use, bytes_of(parameter))

    def show_borrowing(self, parameter: Any) -> None:
        self.needed = [parameter], BORROWED
        self.show_use(parameter)

    def show_shards(self) -> None:
        """With the gradients of the step just taken, if there was one."""
        gradients = self.adapter.take_gradients()
        for shard in self.adapter.shards(self.parameters):
            parameter, parts = shard.parameter, shard.parts
            if id(parameter) in gradients:
                parts["gradient"] = gradients[id(parameter)][: len(parts["weight"])]
            message = {
                "do": "shard",
                "name": shard.name,
                "shape": shape_of(parameter),
                "dtype": WIRE_NAMES[parameter.dtype],
                "trainable": parameter.requires_grad,
                "offset": shard.offset,
                "updates": shard.updates,
                "parts": list(parts),
            }
            self.link.tell(message, *(bytes_of(part.float()) for part in parts.values()))

    def _name_of(self, value: object) -> str:
        return self.names.get(id(value)) or "".join(each.name_of(value) for each in ADAPTERS)

    def _stale_masters(self) -> Iterator[str]:
        """The parameters whose shard on this rank is not its master's, in its own type."""
        for shard in self.adapter.shards(self.parameters):
            if sharding := sharding_of(shard.parameter):
                master = shard.parts["weight"]
                own = sharding.local[: len(master)]
                if not torch.allclose(own, master.to(own.dtype), rtol=0, atol=0, equal_nan=True):
                    yield shard.name

    def _hook_model(self) -> None:
        """To tell of each call that needs parameters, of each use, and of each own gradient."""
        if self.model not in self.traced:
            self.model.register_forward_hook(lambda *_: self._request([]))
        self._trace(self.model)
        if not self.observes:
            return
        self.is_attached = True
        for module in self.model.modules():
            if own_parameters(module) and self._is_new(module):
                # After the framework has fetched them, and before it wraps the output.
                module.register_forward_pre_hook(self._before_forward)
                module.register_forward_hook(self._after_forward, prepend=True)
        for parameter in self.parameters.values():
            if parameter.requires_grad and self._is_new(parameter):
                self._watch_gradient(parameter)

    def _trace(self, module: nn.Module) -> None:
        is_leaf = self.adapter.is_leaf(module)
        needed = list(module.parameters()) if is_leaf else own_parameters(module)
        if needed and module not in self.traced:
            module.register_forward_pre_hook(lambda *_: self._request(needed), prepend=True)
        self.traced.add(module)
        for child in [] if is_leaf else module.children():
            self._trace(child)

    def _request(self, parameters: list[nn.Parameter]) -> None:
        names = [self.names[id(each)] for each in parameters if id(each) in self.names]
        if self.gather_scopes == 0 and len(names) == len(parameters):
            self.tell("request", names=names, place=failures.current_call())

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self.hooked
        self.hooked[id(value)] = value
        return is_new

    def _before_forward(self, module: nn.Module, _: object) -> None:
        self.needed = own_parameters(module), OWNED
        for parameter in own_parameters(module):
            self.show_use(parameter)

    def _after_forward(self, module: nn.Module, _: object, output: object) -> None:
        def before_backward(_: object) -> None:
            self.needed = own_parameters(module), OWNED
            # One that is in flight is being fetched for a later use.
            for parameter in own_parameters(module):
                sharding = sharding_of(parameter)
                if sharding is None or sharding.is_gathered or parameter.numel() == 0:
                    self.show_use(parameter)

        self.needed = [], ""
        for tensor in tensors_in(output):
            if tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(before_backward)
                return

    def _watch_gradient(self, parameter: Any) -> None:
        """Shows what is accumulated: after the user's hooks, and not for torch.autograd.grad."""
        addition: list[Tensor | None] = [None]

        def before_accumulation(gradient: Tensor | None) -> None:
            addition[0] = gradient if parameter.grad is not None else None

        def after_accumulation(_: object) -> None:
            gradient = parameter.grad if addition[0] is None else addition[0]
            if gradient is not None and (name := self.names.get(id(parameter))) is not None:
                message = {"do": "gradient", "name": name, "micro_batch": self.micro_batch}
                self.link.tell(message, bytes_of(gradient.to_dense().float()))

        parameter.register_hook(before_accumulation)
        own = parameter.register_post_accumulate_grad_hook(after_accumulation).id
        # It goes before the framework's, which takes the gradient away.
        hooks = parameter._post_accumulate_grad_hooks
        for key in [key for key in hooks if key != own]:
            hooks[key] = hooks.pop(key)
