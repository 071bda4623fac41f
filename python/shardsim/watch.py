"""Shows the checks what DeepSpeed does on a rank.

It only reads tensors that are there: it never gathers or releases, and never fetches a parameter
through its module, from which DeepSpeed would learn who uses it.
"""

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from shardsim.channel import Message
from shardsim.link import Link
from shardsim.memory import WIRE_NAMES, Region, bytes_of

# DeepSpeed's functions that start collectives: what for, and which variable holds the parameters.
STARTERS = {
    "all_gather_coalesced": ("weights", "params"),
    "_all_gather": ("weights", "all_gather_list"),
    "__avg_scatter_grads": ("gradients", "params_to_reduce"),
    "__avg_scatter_contiguous_grads": ("gradients", "params_in_bucket"),
}


def is_sharded(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "ds_status")


def is_gathered(parameter: Any) -> bool:
    return not is_sharded(parameter) or parameter.ds_status.name == "AVAILABLE"


def shape_of(parameter: Any) -> list[int]:
    return list(parameter.ds_shape if is_sharded(parameter) else parameter.shape)


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [each for each in module._parameters.values() if each is not None]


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
        self.micro_batch = 0
        # If the last parameter to be needed was not there: its name, and how it was needed.
        self.missed: tuple[str, str] | None = None
        self.gradients: dict[int, Tensor] = {}

    def know(self, parameters: dict[str, nn.Parameter]) -> None:
        self.parameters = parameters
        self.names = {id(parameter): name for name, parameter in parameters.items()}

    def names_of(self, parameters: Iterable[object]) -> list[str]:
        return sorted(self.names[id(each)] for each in parameters if id(each) in self.names)

    def label(self) -> tuple[str, list[str]]:
        """Of the collective that the caller is starting."""
        frame: FrameType | None = sys._getframe(4)
        for _ in range(28):
            if frame is None:
                break
            if frame.f_code.co_name in STARTERS:
                purpose, variable = STARTERS[frame.f_code.co_name]
                return purpose, self.names_of(frame.f_locals.get(variable, []))
            frame = frame.f_back
        return "", []

    def phase(self, name: str) -> None:
        self.link.tell({"do": "phase", "name": name})

    def attach(self, engine: Any) -> None:
        """From now on, shows each use of a parameter, and each gradient before its reduction."""
        self.engine = engine
        self.is_attached = True
        for module in engine.module.modules():
            if own_parameters(module):
                # After DeepSpeed has fetched them, and before it wraps the output.
                module.register_forward_pre_hook(self._before_forward)
                module.register_forward_hook(self._after_forward, prepend=True)
        for name, parameter in self.parameters.items():
            if parameter.requires_grad:
                parameter.register_hook(lambda gradient, name=name: self._show(name, gradient))

        optimizer = engine.optimizer
        begin_step = optimizer._pre_step

        def begin_step_and_look() -> None:
            begin_step()
            self.gradients = {
                id(optimizer.fp16_groups[group][index]): gradient.clone()
                for group, gradients in optimizer.get_fp32_grad_partitions().items()
                for index, gradient in gradients.items()
            }

        optimizer._pre_step = begin_step_and_look

    def show_use(self, parameter: Any, role: str = "") -> None:
        """One that is not there is either not read after all, or about to raise an error."""
        if id(parameter) not in self.names or not self.is_attached:
            return
        if list(parameter.shape) != shape_of(parameter):
            role = role or ("in a leaf" if hasattr(parameter, "ds_z3_leaf_module") else "of a module")
            self.missed = self.names[id(parameter)], role
            return
        group_size = self.link.ranks
        if getattr(parameter, "ds_secondary_tensor", None) is not None:
            group_size = parameter.ds_secondary_tensor_group_size
        use = {
            "do": "use",
            "name": self.names[id(parameter)],
            "dtype": WIRE_NAMES[parameter.dtype],
            "secondary": getattr(parameter, "ds_secondary_tensor", None) is not None,
            "group_size": group_size,
            "wants_it_back": self.link.has_faults,
        }
        if self.link.has_faults:  # One may flip a bit of it.
            Region([parameter]).write(self.link.ask(use, bytes_of(parameter))[1])
        else:
            self.link.tell(use, bytes_of(parameter))

    def show_shards(self) -> None:
        """With the gradients of the step just taken, if there was one."""
        states = dict(self._optimizer_states())
        gradients, self.gradients = self.gradients, {}
        for name, parameter in self.parameters.items():
            shape = shape_of(parameter)
            numel = torch.Size(shape).numel()
            shard_numel = -(-numel // self.link.ranks)
            offset = min(self.link.rank * shard_numel, numel)
            if is_sharded(parameter):
                parts = {"weight": parameter.ds_tensor}
            else:
                parts = {"weight": parameter.detach().flatten()[offset:]}
            updates, state = states.get(id(parameter), (0, {}))
            parts |= state
            if id(parameter) in gradients:
                parts["gradient"] = gradients[id(parameter)]
            real = min(shard_numel, numel - offset)
            shard = {
                "do": "shard",
                "name": name,
                "shape": shape,
                "dtype": WIRE_NAMES[parameter.dtype],
                "trainable": parameter.requires_grad,
                "offset": offset,
                "updates": updates,
                "parts": list(parts),
            }
            self.link.tell(shard, *(bytes_of(part[:real].float()) for part in parts.values()))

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

    def _optimizer_states(self) -> Iterator[tuple[int, tuple[int, dict[str, Tensor]]]]:
        """For each parameter, its count of updates and its runs of the flat tensors."""
        if self.engine is None:
            return
        zero = self.engine.optimizer
        for group, masters in zip(zero.fp16_groups, zero.fp32_partitioned_groups_flat, strict=True):
            state = zero.optimizer.state.get(masters, {})
            flat = {
                "weight": masters.detach(),
                "first_moment": state.get("exp_avg", state.get("momentum_buffer")),
                "second_moment": state.get("exp_avg_sq"),
            }
            updates = int(state.get("step", self.progress()["applied_steps"]))
            offset = 0
            for parameter in group:
                runs = {key: value[offset:] for key, value in flat.items() if value is not None}
                yield id(parameter), (updates, runs)
                offset += parameter.ds_tensor.numel()

    def show_borrowing(self, parameter: Any) -> None:
        self.missed = None
        self.show_use(parameter, "that a module borrows")

    def _before_forward(self, module: nn.Module, _: object) -> None:
        self.missed = None
        for parameter in own_parameters(module):
            self.show_use(parameter)

    def _after_forward(self, module: nn.Module, _: object, output: object) -> None:
        def before_backward(_: object) -> None:
            self.missed = None
            # One that is in flight is being fetched for a later use.
            for parameter in own_parameters(module):
                if is_gathered(parameter) or parameter.numel() == 0:
                    self.show_use(parameter)

        for tensor in tensors_in(output):
            if tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(before_backward)
                return

    def _show(self, name: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            message = {"do": "gradient", "name": name, "micro_batch": self.micro_batch}
            self.link.tell(message, bytes_of(gradient.to_dense().float()))
