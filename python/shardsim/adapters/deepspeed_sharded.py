"""Where DeepSpeed keeps its state at stage 3."""

import copy
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from shardsim.adapter import Shard
from shardsim.adapters.deepspeed_engines import (
    EngineModel,
    first_of,
    gathered_dtype,
    is_sharded,
    local_shard,
    shape_of,
    shard_ranks_of,
)
from shardsim.patching import Function, around
from shardsim.protocol import Message


class ShardedModel(EngineModel):
    gathers: ClassVar = True
    fetches_by_module: ClassVar = True

    def install(self) -> None:
        observer, zero = self.observer, self.engine.optimizer
        if not self.can_step():
            return

        if self.shows_applied():
            self.optimizer.register_step_pre_hook(self._take_gradients)
            self.optimizer.register_step_post_hook(self._keep_swapped)
            self.read_swapped()

        @around(zero, "_pre_step")
        def begin_step_and_look(begin_step: Function) -> None:
            begin_step()
            if observer.observes and not self.shows_applied():
                self.gradients = {
                    id(zero.fp16_groups[group][index]): gradient.clone()
                    for group, gradients in zero.get_fp32_grad_partitions().items()
                    for index, gradient in gradients.items()
                }

        def edit(write: Function, value: Any, parameter: Any, *key: Any, **options: Any) -> None:
            observer.uses.note_edit([parameter], [parameter])
            write(value, parameter, *key, **options)

        for name in ("set_full_hp_param", "set_local_hp_param"):
            around(zero, name)(edit)
        for name in (
            "set_fp32_grad_for_param",
            "set_local_grad_for_param",
            "update_fp32_grad_for_param_vectorized",
        ):
            if hasattr(zero, name):
                around(zero, name)(self._edit_gradient)

    def shows_applied(self) -> bool:
        """Otherwise they are read before the step, as they were reduced, which shows more."""
        swaps = getattr(self.engine.optimizer, "swap_optimizer", False)
        return bool(self.grad_scaler() or swaps or self.muon)

    def read_swapped(self) -> None:
        """As `safe_get_local_fp32_param` does, and only where the engine has just written them."""
        zero = self.engine.optimizer
        for number, master in enumerate(zero.fp32_partitioned_groups_flat):
            if self.observer.observes and zero._swappable_optimizer_subgroup(number):
                zero._optimizer_states_and_gradient_swap_in(number)
                self._keep(master)
                zero._release_swap_buffers(number)

    def _keep_swapped(self, optimizer: Any, *_: object) -> None:
        if self.engine.optimizer.swap_optimizer:
            for master in (it for group in optimizer.param_groups for it in group["params"]):
                self._keep(master)

    def _keep(self, master: Tensor) -> None:
        self.swapped[id(master)] = (
            master.detach().clone(),
            copy.deepcopy(self.optimizer.state.get(master, {})),
        )

    def shards(self) -> Iterator[Shard]:
        """One that is not sharded yet is cut as it will be."""
        link = self.observer.link
        masters = {}
        if self.can_step():
            zero = self.engine.optimizer
            for group, master in zip(
                zero.fp16_groups, zero.fp32_partitioned_groups_flat, strict=True
            ):
                start = 0
                for each in group:
                    masters[id(each)] = master, start
                    start += each.ds_tensor.ds_numel
        for name, each in self.parameters.items():
            numel = math.prod(shape_of(each))
            ranks = shard_ranks_of(each)
            replica, position = divmod(link.rank, ranks)
            shard_numel = -(-numel // ranks)
            offset = min(position * shard_numel, numel)
            real = min(shard_numel, numel - offset)
            own = local_shard(each) if is_sharded(each) else each.detach().flatten()[offset:]
            shard = Shard(name, each, offset, own[:real], replica if ranks < link.ranks else None)
            if id(each) in masters:
                master, start = masters[id(each)]
                values, state = self.swapped.get(id(master), (master, None))
                shard.weight = values.detach()[start : start + real]
                self._take_state(shard, values, start, state)
                if id(master) in self.gradients:
                    shard.gradient = self.gradients[id(master)][start : start + real]
            if id(each) in self.gradients:
                shard.gradient = self.gradients[id(each)][:real]
            yield shard

    def describe_step(self) -> Message:
        described = super().describe_step()
        link = self.observer.link
        has_nodes = link.ranks // link.ranks_per_node > 1  # Within one, qgZ does not quantize.
        return described | {
            "hpz": self._hpz(),
            "quantizes_weights": self.quantizes_weights(),
            "quantizes_gradients": bool(self.engine.zero_quantized_gradients()) and has_nodes,
        }

    def sums_locally(self) -> bool:
        """MiCS averages within a replica, and then across them. An all-reduce may divide twice."""
        has_replicas = self.shard_ranks() < self.observer.link.ranks
        return has_replicas or self.engine.gradient_predivide_factor() != 1

    def describe_layout(self) -> Message:
        tensors = [
            {
                "name": name,
                "numel": it.ds_numel,
                "unit": 1,
                "kind": f"{it.dtype} {it.requires_grad} {it.ds_persist}",
                "starts": [],
            }
            for name, it in self.parameters.items()
            if is_sharded(it)
        ]
        return super().describe_layout() | {"hpz": self._hpz(), "tensors": tensors}

    def shard_ranks(self) -> int:
        return min(map(shard_ranks_of, self.parameters.values()), default=self.observer.link.ranks)

    def unscaled_norm(self) -> float | None:
        return None if self.shows_applied() else float(self.engine.optimizer._global_grad_norm)

    def _hpz(self) -> int:
        return max(int(self.engine._config.zero_config.zero_hpz_partition_size), 1)

    def adapt_twin_parameter(self, live: Any, twin: Any) -> None:
        """Without a ds_id, DeepSpeed itself leaves it alone."""
        if is_sharded(live):
            twin.ds_status = type(live.ds_status).AVAILABLE
            twin.ds_shape, twin.ds_numel = live.ds_shape, live.ds_numel

    def dtype_of(self, parameter: Any) -> torch.dtype:
        """Under torch_autocast, some are gathered in the type that they will be cast to."""
        dtype: torch.dtype | None = first_of(parameter, "comm_dtype", "autocast_dtype")
        return dtype or gathered_dtype(parameter)

    def quantizes_weights(self) -> bool:
        return bool(self.engine.zero_quantized_weights())
