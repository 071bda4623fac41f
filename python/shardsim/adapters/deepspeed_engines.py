"""What DeepSpeed's engines keep alike at every stage. deepspeed.py follows them."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from shardsim.adapter import Demand, Followed, Member, Shard
from shardsim.adapters.deepspeed_traffic import demand_of
from shardsim.adapters.muon import Muon, is_muon
from shardsim.differences import narrowest
from shardsim.memory import WIRE_NAMES, tensor_of
from shardsim.patching import Function
from shardsim.protocol import Message
from shardsim.schedules import Schedule

if TYPE_CHECKING:
    from shardsim.observer import Observer

PLAIN_LINEAR = functional.linear
OFFLOADED = ("grad_partitions_flat_buffer", "temp_grad_buffer_for_cpu_offload")
WRAPPERS = (
    "BF16_Optimizer",
    "DeepSpeedZeroOptimizer",
    "DeepSpeedZeroOptimizer_Stage3",
    "DeepSpeedZeRoOffload",
    "FP16_Optimizer",
    "FP16_UnfusedOptimizer",
    "MiCS_Optimizer",
)


def is_sharded(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "ds_id")


def shape_of(parameter: Any) -> list[int]:
    return list(parameter.ds_shape if is_sharded(parameter) else parameter.shape)


def gathered_dtype(parameter: Any) -> torch.dtype:
    """A leaf's quick release leaves one element of fp32 in its place, whatever its type."""
    is_released = is_sharded(parameter) and parameter.ds_status.name != "AVAILABLE"
    owner = parameter.ds_tensor if is_released and parameter.numel() == 1 else parameter
    dtype: torch.dtype = owner.dtype
    return dtype


def shard_ranks_of(parameter: Any) -> int:
    """Under MiCS, they are fewer than all."""
    groups = getattr(parameter, "comm", None)
    return int(groups.param_shard_size if groups else dist.get_world_size())


def local_shard(parameter: Any) -> Tensor:
    """From its file, if it is on NVMe."""
    shard: Any = parameter.ds_tensor
    if shard is None or shard.status.name == "AVAILABLE" or shard.final_location != "nvme":
        return shard  # type: ignore[no-any-return]
    swapper = parameter.nvme_swapper
    try:
        stored = Path(swapper.get_path(parameter, must_exist=True)).read_bytes()
    except FileNotFoundError:  # It is lost, which the checks will say.
        return torch.full([shard.ds_numel], torch.nan, dtype=swapper.dtype)
    return tensor_of(memoryview(stored), swapper.dtype)[: shard.ds_numel]


def _linear_in_two_steps(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As under zero.Init, which rounds the product before it adds the bias, but for a matrix."""
    if bias is None or inputs.dim() == 2:
        return PLAIN_LINEAR(inputs, weight, bias)
    product = inputs.matmul(weight.t())
    return (product + bias).to(product.dtype)


def first_of(owner: object, *names: str) -> Any:
    """Releases and wrappers name one thing differently."""
    return next((vars(owner)[it] for it in names if it in vars(owner)), None)


class EngineModel(Followed):
    is_stepped_by_script: ClassVar = False

    def __init__(self, observer: "Observer", engine: Any) -> None:
        """A scenario shows its model before there is an engine."""
        super().__init__(observer, engine and engine.module)
        self.engine = engine
        self.groups: dict[int, int] = {}  # By parameter, the number that the script gave its group.
        self.schedule: Schedule | None = None
        self.muon: Muon | None = None
        # By master: its values and its state, as they last went to NVMe.
        self.swapped: dict[int, tuple[Tensor, Message]] = {}

    @property
    def optimizer(self) -> Any:
        """Within DeepSpeed's wrapper, which may have made another than the script's."""
        return vars(self.engine.optimizer).get("optimizer", self.engine.optimizer)

    def can_step(self) -> bool:
        return bool(self.groups)

    def members(self) -> dict[int, Member]:
        optimizer = self.optimizer
        groups = optimizer.param_groups
        due = self.schedule.due(groups) if self.schedule else None
        rates: Sequence[float | None] = due or [None] * len(groups)
        return {
            key: Member(optimizer, groups[at], rates[at], is_flat=self.muon is not None)
            for key, at in self.groups.items()
            if at < len(groups)
        }

    def describe_parameter(self, parameter: Any) -> Message:
        is_orthogonalized = self.muon is not None and getattr(parameter, "use_muon", False)
        return {
            "persists": bool(getattr(parameter, "ds_persist", False)),
            "is_orthogonalized": is_orthogonalized,
        }

    def on_host(self) -> Iterator[Tensor]:
        """What offloading would keep there."""
        zero = self.engine.optimizer
        if (
            self.engine.zero_offload_optimizer()
            and self.engine.zero_offload_optimizer().device != "none"
            and self.can_step()
        ):
            masters = (
                first_of(zero, "fp32_partitioned_groups_flat", "single_partition_of_fp32_groups")
                or []
            )
            held = [
                *masters,
                *(it.grad for it in masters),
                *(vars(zero).get(it) for it in OFFLOADED),
            ]
            held += [it for state in self.optimizer.state.values() for it in state.values()]
            held += vars(zero).get("param_buffer_of_bit16_for_cpu_offload_groups", [])
            yield from (it for it in held if isinstance(it, Tensor))
        if self.engine.zero_offload_param() and self.engine.zero_offload_param().device != "none":
            yield from (it.ds_tensor for it in self.module.parameters() if is_sharded(it))

    def demand(self) -> Demand | None:
        """Muon gathers its state too, and MiCS gathers in two hops."""
        ranks = self.observer.link.ranks
        if self.engine is None or self.muon or self.shard_ranks() < ranks:
            return None
        return demand_of(self.engine, list(self.parameters.values()), ranks)

    def reduces_now(self) -> bool:
        engine = self.engine
        return bool(
            engine.zero_optimization_stage() > 1 or engine.is_gradient_accumulation_boundary()
        )

    def sums_locally(self) -> bool:
        return True

    def loss_share(self) -> float:
        return 1 / float(self.engine.gradient_accumulation_steps())

    def gradient_share(self, parameter: Any) -> float:
        is_summed = getattr(self.engine._config, "gradient_allreduce_op", None) == "sum"
        return self.observer.link.ranks if is_summed else 1

    def loss_scale(self) -> float:
        wrapper = self.engine.optimizer
        if getattr(wrapper, "custom_loss_scaler", False):
            return float(wrapper.external_loss_scale)
        pytorchs = self.grad_scaler()
        return float(
            getattr(self._scaler(), "cur_scale", 1) * (pytorchs.get_scale() if pytorchs else 1)
        )

    def grad_scaler(self) -> Any:
        """PyTorch's, under torch_autocast in fp16. It skips steps without telling the engine."""
        own = getattr(self.engine, "torch_autocast_z0_gradscaler", None)
        return own or getattr(self.engine.optimizer, "torch_autocast_gradscaler", None)

    def progress(self) -> Message:
        if self.engine is None or not self.can_step():
            return {}
        scaler = self._scaler()
        progress = {
            "steps": self.engine.global_steps,
            "applied_steps": self.engine.global_steps - self.engine.skipped_steps,
            "loss_scale": self.loss_scale().hex(),
        }
        if self._is_dynamic():
            progress["tolerance"] = getattr(scaler, "cur_hysteresis", 1)
            progress["clean_steps"] = scaler.cur_iter - scaler.last_overflow_iter - 1
        return progress

    def describe_step(self) -> Message:
        import deepspeed

        engine, scaler = self.engine, self._scaler()
        wire = engine.communication_data_type
        if getattr(engine, "torch_autocast_enabled", bool)():
            wire = narrowest([wire, engine.torch_autocast_dtype()])
        described = {
            "clipping": float(engine.gradient_clipping()),
            "communication": WIRE_NAMES[wire],
            "accumulation": WIRE_NAMES[engine.get_data_types()[1]],
            "micro_batches": engine.gradient_accumulation_steps(),
            "sums_locally": self.sums_locally(),
            "predivisor": min(float(engine.gradient_predivide_factor()), 1),
            "shows_applied": self.shows_applied(),
            "clips_before_muon": type(engine.optimizer).__name__ == "BF16_Optimizer",
        }
        if not self.grad_scaler():
            described["loss_scaling"] = None
        if self._is_dynamic() and not self.grad_scaler():
            release = tuple(map(int, re.findall(r"\d+", deepspeed.__version__)[:3]))
            described["loss_scaling"] = {
                "window": scaler.scale_window,
                "hysteresis": getattr(scaler, "delayed_shift", 1),
                "consecutive_hysteresis": bool(getattr(scaler, "consecutive_hysteresis", False)),
                "minimum": first_of(scaler, "min_scale", "min_loss_scale"),
                "grows_early": engine.zero_optimization() and (0, 1) < release < (0, 17, 1),
            }
        return described

    @contextlib.contextmanager
    def arithmetic(self) -> Iterator[None]:
        live = functional.linear
        if getattr(live, "__module__", "").startswith("deepspeed."):
            functional.linear = _linear_in_two_steps  # type: ignore[assignment]
        try:
            yield
        finally:
            functional.linear = live

    def _scaler(self) -> Any:
        wrapper = self.engine.optimizer
        return wrapper and (first_of(wrapper, "loss_scaler", "loss_scale_config") or wrapper)

    def _is_dynamic(self) -> bool:
        scaler = self._scaler()
        is_the_scripts = getattr(self.engine.optimizer, "custom_loss_scaler", False)
        return bool(
            scaler and first_of(scaler, "dynamic", "dynamic_loss_scale") and not is_the_scripts
        )

    def _edit_gradient(self, write: Function, *arguments: Any, **options: Any) -> None:
        self.observer.tell("edited_gradients", names=list(self.parameters), is_last=False)
        write(*arguments, **options)

    def _take_gradients(self, optimizer: Any, _: object, options: Message) -> None:
        """By master. DeepSpeed's Adam for the CPU may be told to unscale them itself."""
        self.initial_step = 0
        for master in (it for group in optimizer.param_groups for it in group["params"]):
            if master.grad is not None:
                flat = master.grad.detach().to_dense().reshape(-1)
                self.gradients[id(master)] = flat * float(options.get("grad_scale", 1))

    def _take_state(self, shard: Shard, master: Tensor, start: int, state: Any = None) -> None:
        optimizer = self.optimizer
        shard.take_state(state or optimizer.state.get(master, {}), master, start)
        for key in [it for it in shard.state if it.endswith("_offload_buffer")]:
            del shard.state[key]  # What offload_states has left there.
        if self.muon:  # Releases keep it in different layouts, so it is followed where it is used.
            shard.state.pop("momentum_buffer", None)
            shard.other_state.pop("momentum_buffer", None)
        if isinstance(optimizer, torch.optim.SGD):  # It keeps no count.
            shard.updates = self.engine.global_steps - self.engine.skipped_steps
        elif type(optimizer).__name__ == "FusedAdam" and shard.state:
            # It counts in the state of one tensor, for all those of a group.
            group = optimizer.param_groups[self.groups[id(shard.parameter)]]
            states = [optimizer.state.get(it, {}) for it in (master, *group["params"])]
            shard.updates = max(it.get("step", 0) for it in states)


def model_of(observer: "Observer", engine: Any) -> EngineModel | None:
    models = (it for it in observer.models if isinstance(it, EngineModel))
    return next((it for it in models if it.engine is engine), None)


def obstacle_of(engine: Any, has_stand_ins: bool) -> str:
    """Why its values cannot be checked. Empty if they can."""
    zero = engine.optimizer
    if type(engine).__name__ == "PipelineEngine" or engine.has_moe_layers:
        return "the engine has pipeline stages or DeepSpeed's experts"
    if (
        zero is not getattr(engine, "basic_optimizer", None)
        and zero
        and type(zero).__name__ not in WRAPPERS
    ):
        return f"the checks do not know {type(zero).__name__}"
    groups = [each.ds_process_group for each in engine.module.parameters() if is_sharded(each)]
    groups += [engine.data_parallel_group] if engine.data_parallel_group else []
    if any(dist.get_world_size(it) != dist.get_world_size() for it in groups):
        return "the engine shards over only some of the ranks"
    if has_stand_ins and engine.zero_optimization() and is_muon(getattr(zero, "optimizer", None)):
        return "stand-ins cannot take part in Muon's steps, and --ranks all has none"
    if type(getattr(zero, "optimizer_swapper", None)).__name__ == "PipelinedOptimizerSwapper":
        return "to read an optimizer's state would disturb its pipeline to NVMe"
    if engine.sequence_parallel_size > 1:
        return "the engine sums gradients over a sequence-parallel group"
    if engine.zero_quantized_nontrainable_weights():
        return "the engine keeps frozen weights quantized"
    if any(each.dtype not in WIRE_NAMES for each in engine.module.parameters()):
        return "a parameter is not of a float type"
    return ""
