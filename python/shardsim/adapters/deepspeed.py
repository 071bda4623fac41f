"""DeepSpeed. The values of its ZeRO-3 engines are followed."""

import math
import re
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shardsim import failures
from shardsim.adapter import Adapter, Shard, Sharding
from shardsim.memory import WIRE_NAMES, checksum
from shardsim.patching import Function, around, when_imported
from shardsim.protocol import Message

if TYPE_CHECKING:
    from shardsim.observer import Observer

# Where DeepSpeed reads its configuration, and where it sets it against the engine that it builds.
READS_CONFIG = re.compile(
    r"deepspeed/runtime/(config|config_utils|lr_schedules)\.py:__init__"
    r"|deepspeed/runtime/engine\.py:(_do_(optimizer_)?sanity_check|_configure_basic_optimizer)"
)


class DeepSpeedAdapter(Adapter):
    lazy_modules: ClassVar = {
        "deepspeed": [
            "deepspeed.comm.torch",
            "deepspeed.comm.mori",
            "deepspeed.compile.z3_eager_fallback",
            "deepspeed.module_inject.auto_ep_folding",
            "deepspeed.module_inject.auto_ep_layer",
            "deepspeed.runtime.determinism",
            "deepspeed.runtime.quantization.config",
            "deepspeed.runtime.superoffload.superoffload_stage3",
            "deepspeed.runtime.zero.muon.muon_optimizer",
            "deepspeed.runtime.zero.stage3",
            "deepspeed.utils.pin_memory",
            "deepspeed.utils.zero_to_fp32",
            "psutil",
            "shardsim.adam",
            "shardsim.quantizer",
        ]
    }
    starters: ClassVar = {
        "all_gather_coalesced": ("weights", "params"),
        "_all_gather": ("weights", "all_gather_list"),
        "__avg_scatter_grads": ("gradients", "params_to_reduce"),
        "__avg_scatter_contiguous_grads": ("gradients", "params_in_bucket"),
    }

    def __init__(self, observer: "Observer") -> None:
        super().__init__(observer)
        self.engine: Any = None  # The newest that can be followed.
        self.gradients: dict[int, Tensor] = {}

    def install(self) -> None:
        when_imported("deepspeed", self._hook_engines)
        when_imported("deepspeed", self._hook_checkpoints)
        when_imported("deepspeed", self._hook_scopes)
        when_imported("accelerate.utils.deepspeed", self._hook_accelerate)

    @staticmethod
    def sharding_of(value: Any) -> Sharding | None:
        if not _is_sharded(value):
            return None
        has_secondary = getattr(value, "ds_secondary_tensor", None) is not None
        return Sharding(
            list(value.ds_shape),
            value.ds_tensor,
            is_gathered=value.ds_status.name == "AVAILABLE",
            is_in_flight=value.ds_status.name == "INFLIGHT",
            is_in_leaf=hasattr(value, "ds_z3_leaf_module"),
            secondary_ranks=value.ds_secondary_tensor_group_size if has_secondary else 0,
        )

    @staticmethod
    def is_wrapper(module: nn.Module) -> bool:
        return type(module).__name__.endswith("DeepSpeedEngine")

    @staticmethod
    def is_leaf(module: nn.Module) -> bool:
        return getattr(module, "_z3_leaf", False)

    @staticmethod
    def is_refusal(error: BaseException) -> bool:
        is_own = type(error).__name__ == "ZeRORuntimeException"
        return is_own or any(map(READS_CONFIG.fullmatch, failures.functions_of(error)))

    @staticmethod
    def at_work_in(frames: failures.Frames) -> tuple[Any, Any]:
        near = [it for it, _ in frames[::-1][: failures.SHOWN_FRAMES] if failures.is_deepspeeds(it)]

        def variable(*names: str) -> Any:
            return next((it.f_locals[n] for it in near for n in names if n in it.f_locals), None)

        return variable("param"), variable("sub_module", "module")

    def describe(self, parameters: dict[str, Any]) -> Message:
        engine, zero = self.engine, self.engine.optimizer
        groups = {
            id(parameter): zero.optimizer.param_groups[zero.sub_group_to_group_id[index]]
            for index, held in enumerate(zero.fp16_groups)
            for parameter in held
        }
        described = [
            {
                "name": name,
                "shape": _shape_of(each),
                "dtype": WIRE_NAMES[each.dtype],
                "trainable": each.requires_grad,
                "persists": bool(getattr(each, "ds_persist", False)),
                "is_held": id(each) in groups,
                "optimizer": _settings_of(zero.optimizer, groups.get(id(each))),
            }
            for name, each in parameters.items()
        ]
        wire = engine.communication_data_type
        if getattr(engine, "torch_autocast_enabled", bool)():
            wire = engine.torch_autocast_dtype()
        return {
            "parameters": described,
            "optimizer": type(zero.optimizer).__name__,
            "clipping": float(zero.clip_grad),
            "communication": WIRE_NAMES[wire],
            "accumulation": WIRE_NAMES[zero.gradient_accumulation_dtype],
            "hpz": max(zero.zero_hpz_partition_size, 1),
            "narrows_first": True,
            "updates_unused": True,
            "quantizes_messages": True,
            "quantizes_weights": bool(engine.zero_quantized_weights()),
        }

    def shards(self, parameters: dict[str, Any]) -> Iterator[Shard]:
        """One that is not sharded yet is cut as it will be."""
        link = self.observer.link
        states = dict(self._optimizer_states()) if self.engine is not None else {}
        for name, each in parameters.items():
            numel = math.prod(_shape_of(each))
            shard_numel = -(-numel // link.ranks)
            offset = min(link.rank * shard_numel, numel)
            own = each.ds_tensor if _is_sharded(each) else each.detach().flatten()[offset:]
            updates, state = states.get(id(each), (0, {}))
            real = min(shard_numel, numel - offset)
            parts = {key: part[:real] for key, part in ({"weight": own} | state).items()}
            yield Shard(name, each, offset, updates, parts)

    def take_gradients(self) -> dict[int, Tensor]:
        gradients, self.gradients = self.gradients, {}
        return gradients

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
        engine, zero = self.engine, self.engine.optimizer
        for group, masters in zip(zero.fp16_groups, zero.fp32_partitioned_groups_flat, strict=True):
            state = zero.optimizer.state.get(masters, {})
            flat = {
                "weight": masters.detach(),
                "first_moment": state.get("exp_avg", state.get("momentum_buffer")),
                "second_moment": state.get("exp_avg_sq"),
            }
            # SGD keeps no count.
            is_sgd = isinstance(zero.optimizer, torch.optim.SGD)
            updates = (
                engine.global_steps - engine.skipped_steps if is_sgd else int(state.get("step", 0))
            )
            offset = 0
            for parameter in group:
                runs = {key: value[offset:] for key, value in flat.items() if value is not None}
                yield id(parameter), (updates, runs)
                offset += parameter.ds_tensor.numel()

    def _hook_accelerate(self, module: Any) -> None:
        @around(module.HfDeepSpeedConfig, "set_stage_and_offload")
        def read_config(read: Function, config: Any) -> None:
            read(config)
            if config.is_zero3():
                self.observer.tell("asked")

    def _hook_engines(self, deepspeed: Any) -> None:
        observer = self.observer

        @around(deepspeed.DeepSpeedEngine, "__init__")
        def build(init: Function, engine: Any, *arguments: Any, **options: Any) -> None:
            init(engine, *arguments, **options)
            if engine.zero_optimization_stage() == 3:
                observer.tell("built")
            # What a scenario may have is settled before it runs.
            obstacle = _obstacle_of(engine) if observer.is_script else ""
            if obstacle or self.engine is not None:
                reason = obstacle or "an engine was followed only until the next"
                observer.tell("not_followed", reason=reason)
            if not obstacle:
                self.engine = engine
                self._hook_optimizer(engine.optimizer)
                observer.follow(self, engine.module)

        @around(deepspeed.DeepSpeedEngine, "backward")
        def backward(run: Function, engine: Any, loss: Any, *arguments: Any, **options: Any) -> Any:
            if engine is self.engine:
                # Trainer and accelerate divide by the number of micro-batches themselves.
                observer.show_loss(loss, is_divided=not options.get("scale_wrt_gas", True))
            return run(engine, loss, *arguments, **options)

        # Newer releases let a script call this itself. With a loss scale, it has applied that.
        @around(torch.autograd, "backward")
        def bare_backward(run: Function, loss: Any, *arguments: Any, **options: Any) -> Any:
            is_unscaled = self.engine is not None and not self.engine.fp16_enabled()
            if is_unscaled and not failures.is_called_by("backward", "deepspeed/"):
                observer.show_loss(loss)
            return run(loss, *arguments, **options)

        @around(deepspeed.DeepSpeedEngine, "_take_model_step")
        def step(take: Function, engine: Any, *arguments: Any, **options: Any) -> None:
            if engine is not self.engine:
                observer.tell("phase", name="optimizer")
                take(engine, *arguments, **options)
                observer.after_plain_step(list(engine.module.parameters()), {})
                return
            observer.before_update()
            numbers = {
                "learning_rate": engine.get_lr()[0],
                "loss_scale": engine.optimizer.loss_scale,
            }
            skipped_before = engine.skipped_steps
            take(engine, *arguments, **options)
            skipped = engine.skipped_steps > skipped_before
            norm = math.inf if skipped else engine.get_global_grad_norm()
            observer.after_step(skipped=skipped, gradient_norm=norm, **numbers)

    def _hook_optimizer(self, zero: Any) -> None:
        observer = self.observer

        @around(zero, "independent_gradient_partition_epilogue")
        def end_micro_batch(end: Function) -> None:
            end()
            if zero is self.engine.optimizer:
                observer.micro_batch += 1

        @around(zero, "_pre_step")
        def begin_step_and_look(begin_step: Function) -> None:
            begin_step()
            if observer.observes:
                self.gradients = {
                    id(zero.fp16_groups[group][index]): gradient.clone()
                    for group, gradients in zero.get_fp32_grad_partitions().items()
                    for index, gradient in gradients.items()
                }

        def edit(write: Function, value: Any, parameter: Any, *key: Any, **options: Any) -> None:
            observer.note_edit([parameter], [parameter])
            write(value, parameter, *key, **options)

        def edit_gradient(write: Function, *arguments: Any, **options: Any) -> None:
            observer.tell("edited_gradients")
            write(*arguments, **options)

        for name in ("set_full_hp_param", "set_local_hp_param"):
            around(zero, name)(edit)
        for name in ("set_fp32_grad_for_param", "set_local_grad_for_param"):
            if hasattr(zero, name):
                around(zero, name)(edit_gradient)

    def _hook_checkpoints(self, deepspeed: Any) -> None:
        @around(deepspeed.DeepSpeedEngine, "save_checkpoint")
        def save(write: Function, *arguments: Any, **options: Any) -> Any:
            self.observer.tell("phase", name="save")
            self.observer.tell("saved")
            return write(*arguments, **options)

        @around(deepspeed.DeepSpeedEngine, "load_checkpoint")
        def load(read: Function, engine: Any, *arguments: Any, **options: Any) -> Any:
            self.observer.tell("phase", name="load")
            path, state = read(engine, *arguments, **options)
            if engine is self.engine and path is not None:
                self.observer.reach("load", steps=engine.global_steps)
            return path, state

    def _hook_scopes(self, deepspeed: Any) -> None:
        """Inside one, a script may change a weight for a while, or compute on one rank alone."""
        observer = self.observer
        checksums: dict[int, list[int]] = {}  # On the rank that may write, as each was entered.

        @around(deepspeed.zero.Init, "__enter__")
        def enter_init(enter: Function, scope: Any) -> Any:
            if scope.enabled:
                observer.tell("asked")
            return enter(scope)

        @around(deepspeed.zero.GatheredParameters, "__enter__")
        def enter_scope(enter: Function, scope: Any) -> Any:
            result = enter(scope)
            observer.gather_scopes += bool(scope.enabled)
            if scope.enabled and scope.src_rank == observer.link.rank and observer.observes:
                checksums[id(scope)] = [checksum(each) for each in scope.params]
            return result

        @around(deepspeed.zero.GatheredParameters, "__exit__")
        def leave_scope(leave: Function, scope: Any, *error: object) -> Any:
            observer.gather_scopes -= bool(scope.enabled)
            if scope.enabled and scope.src_rank is not None:
                before = zip(scope.params, checksums.pop(id(scope), []), strict=False)
                observer.note_edit(scope.params, [it for it, old in before if checksum(it) != old])
            elif scope.enabled and observer.observes and any(map(_was_written, scope.params)):
                text = (
                    f"a write inside GatheredParameters at {failures.current_call()} was not kept"
                )
                observer.tell("note", text=f"{text}, since the scope has no modifier_rank")
            return leave(scope, *error)


def show_quantized(observer: "Observer", numel: int, groups: int) -> None:
    """Says whose shards make up the message that the caller, in a gather, has quantized."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    gathers = [it for it in frames if it.f_code.co_name == "all_gather_coalesced"]
    if not gathers or not observer.is_attached:
        return
    together = gathers[0].f_locals["params"]
    alone = [it.f_locals["param"] for it in frames if it.f_code.co_name == "_all_gather_sequential"]
    parameters = alone[:1] or together
    secondaries = [getattr(each, "ds_secondary_tensor", None) for each in parameters]
    is_secondary = secondaries[0] is not None
    shards = secondaries if is_secondary else [each.ds_tensor for each in parameters]
    sizes = [0 if each is None else each.numel() for each in shards]
    if sum(sizes) != numel:
        raise failures.UnsupportedError("the checks do not know this layout of qwZ's messages")
    names = [observer.names.get(id(each), "") for each in parameters]
    message = {"names": names, "shard_numels": sizes, "block_numel": numel // groups}
    observer.tell("quantized", secondary=is_secondary, **message)


def _is_sharded(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "ds_status")


def _shape_of(parameter: Any) -> list[int]:
    return list(parameter.ds_shape if _is_sharded(parameter) else parameter.shape)


def _was_written(parameter: Any) -> bool:
    """Whether a gathered one differs from its shard, in this rank's part."""
    shard = parameter.ds_tensor
    if list(parameter.shape) != _shape_of(parameter) or shard.dtype != parameter.dtype:
        return False
    if dist.get_world_size(parameter.ds_process_group) != dist.get_world_size():
        return False
    own = parameter.detach().flatten()[dist.get_rank() * len(shard) :][: len(shard)]
    return not torch.allclose(own, shard[: len(own)], rtol=0, atol=0, equal_nan=True)


def _obstacle_of(engine: Any) -> str:
    """Why its values cannot be checked. Empty if they can."""
    zero = engine.optimizer
    if engine.zero_optimization_stage() != 3:
        return f"the engine has ZeRO stage {int(engine.zero_optimization_stage())}"
    if not hasattr(zero, "fp32_partitioned_groups_flat"):
        return "the engine has no optimizer"
    if type(zero).__name__ != "DeepSpeedZeroOptimizer_Stage3":
        return f"the checks do not know {type(zero).__name__}"
    if zero.swap_optimizer or zero.params_in_nvme_and_cpu:
        return "the engine keeps its state on NVMe"
    groups = [each.ds_process_group for each in engine.module.parameters() if _is_sharded(each)]
    if any(
        dist.get_world_size(it) != dist.get_world_size() for it in (zero.dp_process_group, *groups)
    ):
        return "the engine shards over only some of the ranks"
    if engine.sequence_parallel_size > 1:
        return "the engine sums gradients over a sequence-parallel group"
    if engine.zero_quantized_nontrainable_weights():
        return "the engine keeps frozen weights quantized"
    if any(each.dtype not in WIRE_NAMES for each in engine.module.parameters()):
        return "a parameter is not of a float type"
    return ""


def _settings_of(optimizer: Any, group: dict[str, Any] | None) -> Message | None:
    """None unless it behaves as PyTorch's AdamW, Adam or SGD does by default."""
    if group is None:
        return None
    if group.get("amsgrad") or group.get("maximize") or not group.get("bias_correction", True):
        return None
    name = f"{type(optimizer).__module__.partition('.')[0]}.{type(optimizer).__name__}"
    common = {key: float(group.get(key, 0)) for key in ("lr", "weight_decay")}
    if name == "torch.SGD":
        return common | {key: group[key] for key in ("momentum", "dampening", "nesterov")}
    if name in ("torch.Adam", "torch.AdamW"):
        decouples = group.get("decoupled_weight_decay", name == "torch.AdamW")
    elif name in ("deepspeed.FusedAdam", "deepspeed.DeepSpeedCPUAdam"):
        decouples = optimizer.adam_w_mode
    else:
        return None
    betas = [float(each) for each in group["betas"]]
    return common | {"decouples": bool(decouples), "betas": betas, "eps": group["eps"]}
