"""DeepSpeed, at every stage. deepspeed_engines.py reads the state of its engines."""

import inspect
import math
import re
import sys
import traceback
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.distributed as dist
from torch import nn

from shardsim import failures
from shardsim.adapter import Adapter, Sharding
from shardsim.adapters import deepspeed_messages
from shardsim.adapters.deepspeed_checkpoints import Checkpoints
from shardsim.adapters.deepspeed_engines import (
    EngineModel,
    gathered_dtype,
    is_sharded,
    local_shard,
    model_of,
    obstacle_of,
    shape_of,
    shard_ranks_of,
)
from shardsim.adapters.deepspeed_replicated import ReplicatedModel
from shardsim.adapters.deepspeed_sharded import ShardedModel
from shardsim.adapters.deepspeed_traffic import count_fetches
from shardsim.adapters.muon import Muon, is_muon
from shardsim.gradient_quantizer import require_fit_of_gradient
from shardsim.memory import checksum
from shardsim.patching import Function, around, when_imported
from shardsim.schedules import Schedule, rates_of

if TYPE_CHECKING:
    from shardsim.observer import Observer

# Where DeepSpeed reads its configuration, and where it sets it against the engine that it builds.
READS_CONFIG = re.compile(
    r"deepspeed/runtime/(config|config_utils|lr_schedules)\.py:__init__"
    r"|deepspeed/runtime/engine\.py:(_do_(optimizer_)?sanity_check|_configure_basic_optimizer)"
    r"|deepspeed/runtime/torch_autocast\.py:_validate_auto_cast_settings"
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
            "deepspeed.runtime.quantization.quantizer",
            "deepspeed.runtime.superoffload.superoffload_stage3",
            "deepspeed.runtime.zero.muon.muon_optimizer",
            "deepspeed.runtime.zero.stage3",
            "deepspeed.utils.pin_memory",
            "deepspeed.utils.zero_to_fp32",
            "psutil",
            "shardsim.adapters.deepspeed_streams",
            "shardsim.optimizer_operators",
            "shardsim.quantizer",
        ]
    }
    package: ClassVar = ("deepspeed.runtime.", "deepspeed.utils.")
    sharding_modules: ClassVar = [
        "deepspeed.checkpoint.ds_to_universal",
        "deepspeed.runtime.bf16_optimizer",
        "deepspeed.runtime.engine",
        "deepspeed.runtime.fp16.fused_optimizer",
        "deepspeed.runtime.fp16.unfused_optimizer",
        "deepspeed.runtime.zero.parameter_offload",
        "deepspeed.runtime.zero.partition_parameters",
        "deepspeed.runtime.zero.partitioned_param_coordinator",
        "deepspeed.runtime.zero.stage3",
        "deepspeed.runtime.zero.stage_1_and_2",
        "deepspeed.utils.zero_to_fp32",
    ]
    starters: ClassVar = {
        "all_gather_coalesced": ("weights", "params"),
        "_all_gather": ("weights", "all_gather_list"),
        "__avg_scatter_grads": ("gradients", "params_to_reduce"),
        "__avg_scatter_contiguous_grads": ("gradients", "params_in_bucket"),
    }
    reducers: ClassVar = ("allreduce_bucket", "average_tensor")

    contents_of = staticmethod(deepspeed_messages.contents_of)

    def install(self) -> None:
        when_imported("deepspeed", self._hook_engines)
        Checkpoints(self.observer).install()
        when_imported("deepspeed", self._hook_scopes)
        when_imported("accelerate.utils.deepspeed", self._hook_accelerate)
        if self.observer.traffic.is_counting:
            coordinators = "deepspeed.runtime.zero.partitioned_param_coordinator"
            when_imported(coordinators, lambda it: count_fetches(it, self.observer.traffic))

    @staticmethod
    def sharding_of(value: Any) -> Sharding | None:
        if not is_sharded(value):
            return None
        has_secondary = getattr(value, "ds_secondary_tensor", None) is not None
        return Sharding(
            list(value.ds_shape),
            gathered_dtype(value),
            lambda: local_shard(value),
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
        is_own |= type(error) is ValueError and str(error).startswith("zero_optimization.")
        return is_own or any(map(READS_CONFIG.fullmatch, failures.functions_of(error)))

    @staticmethod
    def at_work_in(frames: failures.Frames) -> tuple[Any, Any]:
        near = [it for it, _ in frames[::-1][: failures.SHOWN_FRAMES] if failures.is_deepspeeds(it)]

        def variable(*names: str) -> Any:
            return next((it.f_locals[n] for it in near for n in names if n in it.f_locals), None)

        return variable("param", "p"), variable("sub_module", "module")

    def _hook_accelerate(self, module: Any) -> None:
        @around(module.HfDeepSpeedConfig, "set_stage_and_offload")
        def read_config(read: Function, config: Any) -> None:
            read(config)
            if config.is_zero3():
                self.observer.tell("asked")

    def _hook_engines(self, deepspeed: Any) -> None:
        observer = self.observer
        given: list[
            tuple[list[Any], float]
        ] = []  # The groups, before ZeRO and a scheduler change them.

        @around(deepspeed.DeepSpeedEngine, "_do_optimizer_sanity_check")
        def look_at_groups(check: Function, engine: Any, optimizer: Any) -> Any:
            given[:] = [(list(it["params"]), float(it["lr"])) for it in optimizer.param_groups]
            return check(engine, optimizer)

        @around(deepspeed.DeepSpeedEngine, "__init__")
        def build(init: Function, engine: Any, *arguments: Any, **options: Any) -> None:
            module = inspect.signature(init).bind(engine, *arguments, **options).arguments["model"]
            before = observer.keep(module)
            given.clear()
            init(engine, *arguments, **options)
            is_stage_3 = engine.zero_optimization_stage() == 3
            if is_stage_3:
                observer.tell("built")
                _require_fit_for_qgz(observer, engine)
            # What a scenario may have is settled before it runs.
            if observer.is_script and (reason := obstacle_of(engine, observer.stand_ins.is_kept)):
                observer.leave_unfollowed(reason)
            elif observer.observes or (is_stage_3 and given):
                model = (ShardedModel if is_stage_3 else ReplicatedModel)(observer, engine)
                model.groups = {
                    id(it): number
                    for number, (held, _) in enumerate(given)
                    for it in held
                    # Any wrapper leaves out those that are frozen now.
                    if it.requires_grad or engine.optimizer is engine.basic_optimizer
                }
                if given and engine.lr_scheduler is not None:
                    configured = None if engine.client_lr_scheduler else engine.scheduler_params()
                    groups, bases = model.optimizer.param_groups, [it for _, it in given]
                    model.schedule = Schedule(engine.lr_scheduler, groups, bases, configured)
                if given and is_muon(model.optimizer) and engine.zero_optimization():
                    model.muon = Muon(model)
                model.install()
                observer.streams.keep_on_host(model.on_host())
                if not engine.zero_optimization() and any(
                    map(model.has_master, module.parameters())
                ):
                    model.initial_step = max(rate for _, rate in given)
                observer.follow(model, before)

        @around(deepspeed.DeepSpeedEngine, "destroy")
        def destroy(end: Function, engine: Any) -> None:
            if model := model_of(observer, engine):
                observer.unfollow(model)
            end(engine)

        @around(deepspeed.DeepSpeedEngine, "backward")
        def backward(run: Function, engine: Any, loss: Any, *arguments: Any, **options: Any) -> Any:
            if (model := model_of(observer, engine)) is None:
                return run(engine, loss, *arguments, **options)
            # Trainer and accelerate divide by the number of micro-batches themselves. A decorator
            # hides the signature, which is (loss, retain_graph, scale_wrt_gas).
            divides = arguments[1] if len(arguments) > 1 else options.get("scale_wrt_gas", True)
            observer.show_loss(loss, is_divided=not divides)
            passes = engine.gradient_accumulation_steps() if divides else 1
            observer.calls.asked = loss, {model: model.loss_scale() / passes}
            try:
                return run(engine, loss, *arguments, **options)
            finally:
                observer.calls.asked = None
                observer.gradients.mark()

        # Newer releases let a script call this itself. With a loss scale, it has applied that.
        @around(torch.autograd, "backward")
        def bare_backward(run: Function, loss: Any, *arguments: Any, **options: Any) -> Any:
            engines = [
                it for it in observer.models if isinstance(it, EngineModel) and it.can_step()
            ]
            if (
                engines
                and not any(it.engine.fp16_enabled() for it in engines)
                and not failures.is_called_by("backward", "deepspeed/")
            ):
                observer.show_loss(loss)
            return run(loss, *arguments, **options)

        # A reduction that is put off takes the gradients away after the last backward pass.
        def reduce(run: Function, *arguments: Any, **options: Any) -> None:
            run(*arguments, **options)
            observer.gradients.mark()

        for name in ("allreduce_gradients", "_flush_coalesced_reduction_zero12"):
            if hasattr(deepspeed.DeepSpeedEngine, name):
                around(deepspeed.DeepSpeedEngine, name)(reduce)

        @around(deepspeed.DeepSpeedEngine, "step")
        def begin_step(run: Function, *arguments: Any, **options: Any) -> None:
            observer.gradients.notice_changes(is_last=False)
            run(*arguments, **options)

        @around(deepspeed.DeepSpeedEngine, "_take_model_step")
        def step(take: Function, engine: Any, *arguments: Any, **options: Any) -> None:
            if (model := model_of(observer, engine)) is None:
                observer.tell("phase", name="optimizer")
                take(engine, *arguments, **options)
                observer.after_plain_step(list(engine.module.parameters()), {})
                return
            groups = model.optimizer.param_groups
            model.gradients = {}
            observer.before_update(model, model.members())
            numbers = {"learning_rate": rates_of(groups)[0], "loss_scale": model.loss_scale()}
            foreseen = model.schedule.foresee(groups) if model.schedule else None
            skipped_before = engine.skipped_steps
            take(engine, *arguments, **options)
            skipped = engine.skipped_steps > skipped_before
            skipped |= bool(model.grad_scaler() and observer.observes and not model.gradients)
            if model.muon:
                model.muon.after_step(skipped=skipped)
            if model.schedule:
                model.schedule.after_step(
                    model.optimizer.param_groups,
                    foreseen,
                    skipped=engine.skipped_steps > skipped_before,
                )
            # The engine's own may be scaled, or absent.
            norm = math.nan if model.shows_applied() else engine.get_global_grad_norm()
            observer.after_step(
                model, skipped=skipped, gradient_norm=math.inf if skipped else norm, **numbers
            )
            if observer.is_script:
                model.gradients = {}

    def _hook_scopes(self, deepspeed: Any) -> None:
        """Inside one, a script may change a weight for a while, or compute on one rank alone."""
        observer = self.observer
        checksums: dict[int, list[int]] = {}  # On the rank that may write, as each was entered.

        @around(deepspeed.zero.Init, "__enter__")
        def enter_init(enter: Function, scope: Any) -> Any:
            if scope.enabled:
                observer.tell("asked")
            return enter(scope)

        def partition(cut: Function, scope: Any, parameter: Any, *rest: Any, **more: Any) -> Any:
            is_new = parameter.ds_tensor is None or more.get("has_been_updated")
            if is_new and parameter.ds_status.name == "AVAILABLE":
                observer.stand_ins.take_whole(parameter, parameter.data)
            return cut(scope, parameter, *rest, **more)

        def partition_again(
            cut: Function, scope: Any, parameter: Any, *rest: Any, **more: Any
        ) -> None:
            is_new = parameter.ds_secondary_tensor is None or more.get("has_been_updated")
            cut(scope, parameter, *rest, **more)
            if is_new and parameter.ds_status.name == "AVAILABLE":
                observer.stand_ins.take_whole(parameter.ds_secondary_tensor, parameter.data)

        if observer.stand_ins.is_kept:
            around(deepspeed.zero.Init, "_partition_param")(partition)
            around(deepspeed.zero.Init, "_partition_param_sec")(partition_again)

        @around(deepspeed.zero.GatheredParameters, "__enter__")
        def enter_scope(enter: Function, scope: Any) -> Any:
            result = enter(scope)
            observer.uses.gather_scopes += bool(scope.enabled)
            if scope.enabled and scope.src_rank == observer.link.rank and observer.observes:
                checksums[id(scope)] = [checksum(each) for each in scope.params]
            return result

        @around(deepspeed.zero.GatheredParameters, "__exit__")
        def leave_scope(leave: Function, scope: Any, *error: object) -> Any:
            observer.uses.gather_scopes -= bool(scope.enabled)
            if scope.enabled and scope.src_rank is not None:
                before = zip(scope.params, checksums.pop(id(scope), []), strict=False)
                observer.uses.note_edit(
                    scope.params, [it for it, old in before if checksum(it) != old]
                )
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
    if not gathers or not observer.uses.is_attached:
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


def _require_fit_for_qgz(observer: "Observer", engine: Any) -> None:
    """Where its kernels will not get the shapes, or the number of ranks, that the full job has."""
    link, full = observer.link, observer.miniatures.full_shapes(engine.module)
    is_left_out = observer.settings.get("has_left_out_qgz", False)
    is_on = engine.zero_quantized_gradients() and link.ranks // link.ranks_per_node > 1
    if not is_left_out and not (is_on and (full or "resized" in observer.settings)):
        return
    trained = [it for it in engine.module.parameters() if it.requires_grad]
    for each in trained:
        require_fit_of_gradient(full.get(id(each), shape_of(each)), observer.settings["full_dp"])
    try:
        for each in trained if is_on else ():
            require_fit_of_gradient(shape_of(each), link.ranks)
    except RuntimeError as error:
        raise failures.UnsupportedError(
            f"in the smaller job, though not in the full one, {error}"
        ) from None


def _was_written(parameter: Any) -> bool:
    """Whether a gathered one differs from its shard, in this rank's part."""
    shard = parameter.ds_tensor
    if list(parameter.shape) != shape_of(parameter) or shard.dtype != parameter.dtype:
        return False
    if dist.get_world_size(parameter.ds_process_group) != dist.get_world_size():
        return False
    position = dist.get_rank() % shard_ranks_of(parameter)
    own = parameter.detach().flatten()[position * len(shard) :][: len(shard)]
    return not torch.allclose(own, shard[: len(own)].to(own), rtol=0, atol=0, equal_nan=True)
