"""Shows the checks what DeepSpeed does on a rank.

It only reads tensors that are there: it never gathers or releases, and never fetches a parameter
through its module, from which DeepSpeed would learn who uses it.
"""

import math
import sys
import traceback
import weakref
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from torch import Tensor, nn

from shardsim import failures
from shardsim.channel import Message
from shardsim.link import Link
from shardsim.memory import WIRE_NAMES, Region, bytes_of
from shardsim.patching import Function, around
from shardsim.sharded import is_gathered, is_hollow, own_parameters, shape_of, shards_of

# The functions of DeepSpeed and FSDP2 that start collectives: what for, and which variable holds
# the parameters.
STARTERS = {
    "all_gather_coalesced": ("weights", "params"),
    "_all_gather": ("weights", "all_gather_list"),
    "__avg_scatter_grads": ("gradients", "params_to_reduce"),
    "__avg_scatter_contiguous_grads": ("gradients", "params_in_bucket"),
    "foreach_all_gather": ("weights", "fsdp_params"),
    "foreach_reduce": ("gradients", "fsdp_params"),
}
SEARCHED_FRAMES = 28
GATHERS_ONE_BY_ONE = "_all_gather_sequential"

OWNED = "of a module"
BORROWED = "that a module borrows"


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Watch:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.parameters: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        self.engine: Any = None
        self.is_attached = False
        self.gather_scopes = 0  # Nothing that happens inside one is shown.
        # For a script: how often each parameter may have been edited since its state was shown.
        self.edits: Counter[int] = Counter()
        self.uses_after_edits: set[tuple[int, int, int]] = set()
        self.micro_batch = 0
        # The parameters that the code now running needs, and how.
        self.needed: tuple[list[Any], str] = ([], "")
        self.gradients: dict[int, Tensor] = {}
        self.hooked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.traced: weakref.WeakSet[nn.Module] = weakref.WeakSet()

    def know(self, parameters: dict[str, nn.Parameter]) -> None:
        self.parameters = parameters
        self.names = {id(parameter): name for name, parameter in parameters.items()}

    def names_of(self, parameters: Iterable[object]) -> list[str]:
        names = (self.names.get(id(it)) or getattr(it, "_param_fqn", None) for it in parameters)
        return sorted(filter(None, names))

    def label(self) -> tuple[str, list[str]]:
        """Of the collective that the caller is starting."""
        frame: FrameType | None = sys._getframe(4)
        for _ in range(SEARCHED_FRAMES):
            if frame is None:
                break
            if frame.f_code.co_name in STARTERS:
                purpose, variable = STARTERS[frame.f_code.co_name]
                return purpose, self.names_of(frame.f_locals.get(variable, []))
            frame = frame.f_back
        return "", []

    def phase(self, name: str) -> None:
        self.link.tell({"do": "phase", "name": name})

    def trace(self) -> None:
        """From now on, tells of each call that needs parameters, and of the end of each pass."""
        model = self.engine.module
        if model not in self.traced:
            model.register_forward_hook(lambda *_: self._request([]))
        self._trace(model)

    def attach(self) -> None:
        """From now on, shows each use of a parameter, and each gradient before its reduction.

        Call it again once the model has new modules.
        """
        self.is_attached = True
        for module in self.engine.module.modules():
            if own_parameters(module) and self._is_new(module):
                # After DeepSpeed has fetched them, and before it wraps the output.
                module.register_forward_pre_hook(self._before_forward)
                module.register_forward_hook(self._after_forward, prepend=True)
        for parameter in self.parameters.values():
            if parameter.requires_grad and self._is_new(parameter):
                self._watch_gradient(parameter)
        optimizer = self.engine.optimizer
        if self._is_new(optimizer):

            @around(optimizer, "_pre_step")
            def begin_step_and_look(begin_step: Function) -> None:
                begin_step()
                self.gradients = {
                    id(optimizer.fp16_groups[group][index]): gradient.clone()
                    for group, gradients in optimizer.get_fp32_grad_partitions().items()
                    for index, gradient in gradients.items()
                }

    def missed(self) -> tuple[Any, str] | None:
        """A parameter that is needed now and is not there, and how it is needed."""
        parameters, role = self.needed
        for parameter in filter(is_hollow, parameters):
            return parameter, "in a leaf" if hasattr(parameter, "ds_z3_leaf_module") else role
        return None

    def show_use(self, parameter: Any) -> None:
        """One that is not there is either not read after all, or about to raise an error."""
        if id(parameter) not in self.names or is_hollow(parameter):
            return
        if not self.is_attached or self.gather_scopes > 0:
            return
        has_secondary = getattr(parameter, "ds_secondary_tensor", None) is not None
        group_size = parameter.ds_secondary_tensor_group_size if has_secondary else self.link.ranks
        use = {
            "do": "use",
            "name": self.names[id(parameter)],
            "dtype": WIRE_NAMES[parameter.dtype],
            "secondary": has_secondary,
            "group_size": group_size,
            "wants_it_back": self.link.has_faults,
        }
        if edits := self.edits[id(parameter)]:
            # Such a use is kept until the state is known, so one copy of each value must do.
            values = bytes_of(parameter)
            if (key := (id(parameter), edits, zlib.crc32(values))) not in self.uses_after_edits:
                self.uses_after_edits.add(key)
                self.link.tell(use | {"do": "use_after_edit", "edits": edits}, values)
        elif self.link.has_faults:  # One may flip a bit of it.
            Region([parameter]).write(self.link.ask(use, bytes_of(parameter))[1])
        else:
            self.link.tell(use, bytes_of(parameter))

    def show_quantized(self, numel: int, groups: int) -> None:
        """Says whose shards make up the message that the caller, in a gather, has quantized."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        gathers = [it for it in frames if it.f_code.co_name == "all_gather_coalesced"]
        if not gathers or not self.is_attached:
            return
        together = gathers[0].f_locals["params"]
        alone = [it.f_locals["param"] for it in frames if it.f_code.co_name == GATHERS_ONE_BY_ONE]
        parameters = alone[:1] or together
        secondaries = [getattr(each, "ds_secondary_tensor", None) for each in parameters]
        is_secondary = secondaries[0] is not None
        shards = secondaries if is_secondary else [each.ds_tensor for each in parameters]
        sizes = [0 if each is None else each.numel() for each in shards]
        if sum(sizes) != numel:
            raise failures.UnsupportedError("the checks do not know this layout of qwZ's messages")
        names = [self.names.get(id(each), "") for each in parameters]
        message = {"names": names, "shard_numels": sizes, "block_numel": numel // groups}
        self.link.tell({"do": "quantized", "secondary": is_secondary} | message)

    def show_borrowing(self, parameter: Any) -> None:
        self.needed = [parameter], BORROWED
        self.show_use(parameter)

    def show_shards(self) -> None:
        """With the gradients of the step just taken, if there was one."""
        gradients, self.gradients = self.gradients, {}
        for shard in shards_of(self.link, self.parameters, self.engine):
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

    def progress(self) -> Message:
        engine = self.engine
        if engine is None:
            return {}
        scaler = engine.optimizer.loss_scaler
        progress = {
            "steps": engine.global_steps,
            "applied_steps": engine.global_steps - engine.skipped_steps,
            "loss_scale": float(scaler.cur_scale).hex(),
        }
        if hasattr(scaler, "cur_hysteresis"):
            progress["tolerance"] = scaler.cur_hysteresis
            progress["clean_steps"] = scaler.cur_iter - scaler.last_overflow_iter - 1
        return progress

    def summary_of(self, step: Function) -> Message:
        """Calls a function in which the engine takes one step."""
        engine = self.engine
        rate, scale, skipped_before = (
            engine.get_lr()[0],
            engine.optimizer.loss_scale,
            engine.skipped_steps,
        )
        step()
        skipped = engine.skipped_steps > skipped_before
        norm = math.inf if skipped else engine.get_global_grad_norm()
        numbers = {"gradient_norm": norm, "learning_rate": rate, "loss_scale": scale}
        return {"skipped": skipped} | {key: float(it).hex() for key, it in numbers.items()}

    def _trace(self, module: nn.Module) -> None:
        is_leaf = getattr(module, "_z3_leaf", False)  # Its children may differ by rank.
        needed = list(module.parameters()) if is_leaf else own_parameters(module)
        if needed and module not in self.traced:
            module.register_forward_pre_hook(lambda *_: self._request(needed), prepend=True)
        self.traced.add(module)
        for child in [] if is_leaf else module.children():
            self._trace(child)

    def _request(self, parameters: list[nn.Parameter]) -> None:
        names = [self.names[id(each)] for each in parameters if id(each) in self.names]
        if self.gather_scopes == 0 and len(names) == len(parameters):
            self.link.tell({"do": "request", "names": names, "place": failures.current_call()})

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
                if is_gathered(parameter) or parameter.numel() == 0:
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
        # It goes before DeepSpeed's, which takes the gradient away.
        hooks = parameter._post_accumulate_grad_hooks
        for key in [key for key in hooks if key != own]:
            hooks[key] = hooks.pop(key)
