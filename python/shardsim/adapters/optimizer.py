"""PyTorch's optimizers and clipping, where a script calls them itself, as under FSDP2 and DDP."""

import inspect
import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shardsim import failures
from shardsim.adapter import Adapter, Followed, Member, Shard, local
from shardsim.memory import WIRE_NAMES
from shardsim.patching import Function, around
from shardsim.protocol import Message

if TYPE_CHECKING:
    from shardsim.observer import Observer


class PlainModel(Followed):
    """Its parameters are their own masters."""

    def place_of(self, parameter: Any) -> tuple[int, int | None]:
        """The offset and the replica of this rank's part."""
        raise NotImplementedError

    def reduction_types(self) -> tuple[torch.dtype, torch.dtype]:
        """The narrowest in which a gradient is sent, and in which it is accumulated."""
        raise NotImplementedError

    def shards(self) -> Iterator[Shard]:
        steps: Any = self.observer.adapters[OptimizerAdapter]
        for name, each in self.parameters.items():
            offset, replica = self.place_of(each)
            shard = Shard(name, each, offset, local(each).reshape(-1), replica)
            if (optimizer := steps.optimizers.get(id(each))) is not None:
                shard.take_state(optimizer.state.get(each, {}), each)
            if not self.observer.is_script and "step" not in shard.other_state:
                shard.updates = steps.updates[id(each)]
            if id(each) in self.gradients:
                shard.gradient = self.gradients[id(each)]
                shard.reduced_gradient = self.observer.gradients.reduced.get(name)
            yield shard

    def describe_step(self) -> Message:
        steps: Any = self.observer.adapters[OptimizerAdapter]
        wire, accumulator = self.reduction_types()
        return {
            "clipping": steps.clipping,
            "communication": WIRE_NAMES[wire],
            "accumulation": WIRE_NAMES[accumulator],
            "sums_locally": True,
            "shows_applied": True,
        }


class OptimizerAdapter(Adapter):
    def __init__(self, observer: "Observer") -> None:
        super().__init__(observer)
        self.optimizers: dict[int, Any] = {}  # By the identity of each parameter that has stepped.
        self.clips: list[tuple[set[int], float]] = []  # Since the last step: of what, and to what.
        # Of the step under way.
        self.stepping: tuple[Any, Followed | None] | None = None
        self.clipping = 0.0
        self.updates: Counter[int] = Counter()  # For a scenario, whose SGD keeps no count.

    def install(self) -> None:
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        gradients = self.observer.gradients

        @around(torch.nn.utils, "clip_grad_norm_")
        def clip(run: Function, parameters: Any, *arguments: Any, **options: Any) -> Any:
            held = [parameters] if isinstance(parameters, Tensor) else list(parameters)
            given = inspect.signature(run).bind(held, *arguments, **options).arguments
            model = self._model_of(held)
            if model is None or given.get("norm_type", 2) != 2:
                return run(held, *arguments, **options)
            gradients.notice_changes(is_last=True)
            norm = run(held, *arguments, **options)
            gradients.mark()
            if math.isfinite(limit := float(given["max_norm"])):
                self.clips.append(({id(it) for it in held if it.grad is not None}, limit))
            return norm

    def _model_of(self, parameters: list[Any]) -> Followed | None:
        """The first, if the script itself steps a followed model for each."""
        observer = self.observer
        owners = [observer.owners.get(observer.names.get(id(it), "")) for it in parameters]
        return owners[0] if owners and all(isinstance(it, PlainModel) for it in owners) else None

    def _before_step(self, optimizer: Any, arguments: Any, options: Any) -> None:
        observer = self.observer
        # An engine counts its own steps. It may also take one of no length, as PyTorch's
        # checkpoints do, to make an optimizer create its state.
        is_an_engines = observer.link.is_replaying or failures.is_called_by(None, "deepspeed/")
        if self.stepping or is_an_engines or failures.is_called_by("_init_optim_state", "torch/"):
            return
        groups = optimizer.param_groups
        trained = [(it, group) for group in groups for it in group["params"] if it.requires_grad]
        model = self._model_of([it for it, _ in trained])
        if any((*arguments[1:], *options.values())) or torch._C._current_graph_task_id() != -1:
            model = None  # Its gradients are not there yet, or not all of them.
        self.stepping = optimizer, model
        if model is None:
            return

        with_gradients = [it for it, _ in trained if it.grad is not None]
        held = set(map(id, with_gradients))
        clips = [(ids, limit) for ids, limit in self.clips if ids & held]
        self.clips = [(ids - held, limit) for ids, limit in self.clips if ids - held]
        observer.gradients.notice_changes(is_last=True)
        self.clipping = clips[0][1] if [ids for ids, _ in clips] == [held] else 0
        if clips and not self.clipping:  # By the norm of other parameters than these.
            names = [observer.names[it] for it in held]
            observer.tell("edited_gradients", names=names, is_last=True)
        self.optimizers |= {id(it): optimizer for it, _ in trained}
        observer.before_update(model, {id(it): Member(optimizer, group) for it, group in trained})
        for each in with_gradients:
            self.updates[id(each)] += 1
            applied = local(each.grad).to_dense().reshape(-1).clone()
            observer.owners[observer.names[id(each)]].gradients[id(each)] = applied

    def _after_step(self, optimizer: Any, *_: object) -> None:
        if self.stepping is None or self.stepping[0] is not optimizer:
            return
        observer, model = self.observer, self.stepping[1]
        if model is None:
            reason = "an optimizer stepped outside a model that is followed, or took a closure"
            observer.tell("not_followed", reason=reason)
            held = [each for group in optimizer.param_groups for each in group["params"]]
            observer.after_plain_step(held, optimizer.state)
        else:
            rate = optimizer.param_groups[0].get("lr") or 0
            numbers = {"gradient_norm": math.nan, "learning_rate": rate, "loss_scale": 1}
            observer.after_step(model, skipped=False, **numbers)
            for each in observer.models if observer.is_script else ():
                observer.gradients.spent |= {observer.names[it] for it in each.gradients}
                each.gradients.clear()
        self.stepping = None
