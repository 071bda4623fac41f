"""DistributedDataParallel."""

from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from shardsim.adapter import Adapter
from shardsim.adapters.optimizer import PlainModel
from shardsim.differences import narrowest
from shardsim.memory import WIRE_NAMES
from shardsim.patching import Function, around


class ReplicatedModel(PlainModel):
    def place_of(self, parameter: Any) -> tuple[int, int | None]:
        return 0, self.observer.link.rank

    def reduction_types(self) -> tuple[torch.dtype, torch.dtype]:
        dtype = narrowest(it.dtype for it in self.parameters.values() if it.requires_grad)
        return dtype, dtype


class DdpAdapter(Adapter):
    package: ClassVar = ("torch.nn.parallel.",)

    def install(self) -> None:
        observer = self.observer
        if not observer.observes or not observer.is_script:
            return

        @around(DistributedDataParallel, "__init__")
        def wrap(
            init: Function, ddp: Any, module: nn.Module, *arguments: Any, **options: Any
        ) -> None:
            before = observer.keep(module)
            init(ddp, module, *arguments, **options)
            if reason := _obstacle_of(ddp):
                observer.tell("not_followed", reason=reason)
            else:
                observer.follow(ReplicatedModel(observer, module), before)

        def reduce_otherwise(register: Function, ddp: Any, *arguments: Any, **options: Any) -> None:
            register(ddp, *arguments, **options)
            observer.tell("not_followed", reason="DDP has a hook in place of its all-reduce")
            if id(ddp.module) in observer.modules:
                observer.unfollow(observer.modules[id(ddp.module)][0])

        for name in ("register_comm_hook", "_register_builtin_comm_hook"):
            around(DistributedDataParallel, name)(reduce_otherwise)

    @staticmethod
    def is_wrapper(module: nn.Module) -> bool:
        return isinstance(module, DistributedDataParallel)


def _obstacle_of(ddp: Any) -> str:
    if dist.get_world_size(ddp.process_group) != dist.get_world_size():
        return "DDP averages over only some of the ranks"
    if ddp.parameters_to_ignore or ddp.mixed_precision is not None:
        return "DDP ignores some parameters, or keeps copies of them in another type"
    if any(it.dtype not in WIRE_NAMES or hasattr(it, "_local_tensor") for it in ddp.parameters()):
        return "a parameter is not a plain tensor of a float type"
    return ""
