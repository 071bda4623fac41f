"""A script's lines for DeepSpeed."""

import functools
import importlib
import inspect
import re
from typing import Any

from shardsim.cases.framework import Framework
from shardsim.cases.language_model import LanguageModel
from shardsim.cases.source import CaseError, block, constant, count_of, lines, one_of

# Without a GPU, DeepSpeed would compile an all-reduce, and refuse fp16.
FOR_THE_CPU = [
    "deepspeed.comm.torch.build_shm_op = lambda: None",
    "deepspeed.get_accelerator().is_fp16_supported = lambda: True",
]
QUANTIZER = [
    *block(
        "class Quantizer:  # For the CPU. As the kernel does, it takes fp16, 8 elements at a time.",
        "Symmetric, load = None, lambda self, *_, **__: self",
        block(
            "def quantize(self, x, groups, *_):",
            "blocks = x.flatten().view(torch.half)[: x.numel()].float().view(groups, -1)",
            "steps = blocks.abs().amax(1, keepdim=True) / 128",
            "return (blocks / steps).round().clamp(-128, 127).char().view(x.shape), steps[:, 0]",
        ),
        block(
            "def dequantize(self, codes, steps, groups, *_):",
            "group = torch.arange(codes.numel()) // 8 * 8 // (codes.numel() // groups)",
            "steps = nn.functional.pad(steps.flatten(), (0, 8), value=torch.nan)  # Past the end.",
            "return (codes.flatten() * steps[group]).half().view(codes.shape)",
        ),
    ),
    *block("if DEVICE == 'cpu':", "deepspeed.ops.op_builder.QuantizerBuilder = Quantizer"),
]
TO_UNIVERSAL = [
    "flags = dict(num_extract_workers=1, num_merge_workers=1, inject_missing_state=True)",
    "flags.update(input_folder='saved/{0}', output_folder='saved/new', keep_temp_folder=False)",
    "ds_to_universal.main(types.SimpleNamespace(strict=True, **flags))",
    "shutil.rmtree('saved/{0}')",
    "os.rename('saved/new', 'saved/{0}')",
]
ASYNC_IO = [
    *block(
        "class AsyncIO:  # In place of DeepSpeed's operator for NVMe, on ordinary files.",
        "load = aio_handle = free_cpu_locked_tensor = lambda *_, **__: AsyncIO()",
        "is_pinned = lambda _, x: hasattr(x.untyped_storage(), 'is_locked')",
        block(
            "def new_cpu_locked_tensor(self, numel, like):",
            "(x := torch.zeros(numel, dtype=like.dtype)).untyped_storage().is_locked = True",
            "return x",
        ),
        block(
            "def async_pwrite(self, x, path, *_):",
            "return self.begin(x.detach().view(torch.uint8).numpy().tofile(path))",
        ),
        block(
            "def async_pread(self, x, path, *_):",
            "return self.begin(open(path, 'rb').readinto(x.detach().view(torch.uint8).numpy()))",
        ),
        "begin = lambda self, _: vars(self).setdefault('begun', []).append(1) or 0",
        "wait = lambda self: len(vars(self).pop('begun'))  # The real one aborts if none has.",
    ),
    *block(
        "for it in (partitioned_optimizer_swapper, partitioned_param_swapper):",
        "it.AsyncIOBuilder = AsyncIO",
    ),
]
# Otherwise only a tensor of a megabyte is swapped.
SMALL_SWAPS = block(
    "for it in (optimizer_utils, partitioned_param_swapper):",
    "it.MIN_AIO_BYTES, it.AIO_ALIGNED_BYTES = 16, 8",
)
UNIVERSAL = "CONFIG['checkpoint'] = {'load_universal': True}"
ACCUMULATIONS = {
    "coalesced": "coalesce_grad_reduction",
    "marked": "set_gradient_accumulation_boundary",
    "unmanaged": "managed_gradient_accumulation",
}
# Settings that older releases would refuse, or ignore.
NEWER = (
    "bf16_master_weights_and_grads",
    "bf16_optimizer_states",
    "buffer_dtype",
    "compute_grad_norm",
    "enable_sanity_checks",
    "gradient_allreduce_op",
    "keep_in_fp32_modules",
    "parameter_alignment",
    "retain_gpu_grad_partition_until_step",
    "save_muon_momentum_buffer_in_memory",
    "stage3_allgather_sequential",
)


def has(module: str, owner: str, name: str) -> bool:
    """A script leaves out what its release does not offer."""
    return hasattr(getattr(importlib.import_module(f"deepspeed.runtime.{module}"), owner), name)


def engine_has(name: str) -> bool:
    return has("engine", "DeepSpeedEngine", name)


@functools.cache
def knows(setting: str) -> bool:
    modules = (
        "deepspeed.runtime.config",
        "deepspeed.runtime.constants",
        "deepspeed.runtime.zero.config",
    )
    return any(setting in inspect.getsource(importlib.import_module(it)) for it in modules)


def offered(section: Any) -> Any:
    if not isinstance(section, dict):
        return section
    return {key: offered(it) for key, it in section.items() if key not in NEWER or knows(key)}


class OnDeepSpeed(Framework):
    module = "model.module"
    updates_unused = True

    def constants(self) -> list[str]:
        case = self.case
        config: dict[str, Any] = {"train_micro_batch_size_per_gpu": 2}
        config["gradient_clipping"] = case.clipping
        config["zero_allow_untested_optimizer"] = True
        if any("offload" in it for it in case.zero):
            config["zero_force_ds_cpu_optimizer"] = False
        # The default's buffer would take gigabytes.
        zero = {"zero_optimization": {"reduce_bucket_size": 5000} | case.zero}
        if case.uses_nvme():
            config["aio"] = {"block_size": 16}
        if self._accumulation() == "unmanaged":
            config["managed_gradient_accumulation"] = False
        return lines(
            constant("CONFIG", offered(config | case.config | zero)),
            case.is_standalone and case.has_muon() and "torch.compiler.set_stance('force_eager')",
            case.uses_nvme() and [SMALL_SWAPS, case.is_standalone and ASYNC_IO],
            case.is_standalone and FOR_THE_CPU[: 2 if "16" in repr(case.config) else 1],
            case.is_standalone and case.zero.get("zero_quantized_weights") and QUANTIZER,
        )

    def shards_in_build(self) -> bool:
        is_changed_probe = self.case.changes and not isinstance(self.model, LanguageModel)
        return bool(is_changed_probe and self.case.model.get("sharded_init"))

    def start(self) -> list[str]:
        document = self.case.document
        given = f"model_parameters={self.case.groups_of('model')}"
        if "optimizer" not in self.case.config:
            given = "optimizer=optimizer"
        if "scheduler" in document:
            given += ", lr_scheduler=lambda it: torch.optim.lr_scheduler.StepLR(it, 1, 0.5)"
        scale = self.case.loop.get("own_loss_scale")
        started = f"deepspeed.initialize(model=model, config=CONFIG, {given})[0]"
        return lines(
            self._build(),
            self._mark_leaves("model"),
            "optimizer" not in self.case.config
            and f"optimizer = {self.case.optimizer_for('model')}",
            f"return {started}"
            if scale is None
            else [
                f"model = {started}",
                f"model.optimizer.override_loss_scale({count_of(scale, 'own_loss_scale')})",
                "return model",
            ],
        )

    def start_second(self) -> list[str]:
        if self.case.document["second_model"] != "frozen":
            return super().start_second()
        return lines(
            "config = {k: it for k, it in CONFIG.items() if k not in ('optimizer', 'scheduler')}",
            self.case.zero.get("stage") != 3 and "config['zero_optimization'] = {'stage': 0}",
            "second = build().eval()",
            self._mark_leaves("second"),
            "second = deepspeed.initialize(model=second, config=config)[0]",
        )

    def _mark_leaves(self, model: str) -> list[str]:
        leaves = ", ".join(self.model.leaf_classes())
        return [f"deepspeed.utils.set_z3_leaf_modules({model}, [{leaves}])"] if leaves else []

    def end_second(self) -> list[str]:
        return ["second.destroy()"]

    def step(self) -> list[str]:
        loop, count, accumulation = self.case.loop, self.case.micro_batches, self._accumulation()
        second, between = self.case.document.get("second_model"), loop.get("between_micro_batches")
        backward = [f"model.backward({self.loss()})"]
        if loop.get("backward") == "divided":
            backward = [f"model.backward({self.loss()} / {count}, scale_wrt_gas=False)"]
        if loop.get("backward") == "bare" and engine_has("scale"):
            backward = [f"model.scale({self.loss()}).backward()"]
        if loop.get("no_sync"):
            scope = f"model.no_sync() if micro < {count - 1} else contextlib.nullcontext()"
            backward = block(f"with {scope}:", backward)
        boundary = "model.set_gradient_accumulation_boundary({})"
        micro_batches = lines(
            self.before_micro_batch(),
            accumulation == "marked" and boundary.format(f"micro == {count - 1}"),
            backward,
            between == "inspect"
            and block(
                "if model.is_gradient_accumulation_boundary():",
                f"deepspeed.utils.safe_get_full_grad({self.edited('model', {})})",
            ),
            second == "trained"
            and ["second.backward(loss_of(second, step, micro, rank))", "second.step()"],
            not accumulation and "model.step()",
        )
        if count > 1:
            micro_batches = block(f"for micro in range({count}):", micro_batches)
        else:
            micro_batches = [re.sub(r"\bmicro\b", "0", it) for it in micro_batches]
        if accumulation == "coalesced":
            scope = "with model.coalesce_grad_reduction():"
            micro_batches = [*block(scope, micro_batches), boundary.format(True)]
        return lines(micro_batches, accumulation and "model.step()")

    def _accumulation(self) -> str | None:
        """None if the engine counts the micro-batches."""
        if "accumulation" not in self.case.loop:
            return None
        way = one_of(self.case.loop["accumulation"], ACCUMULATIONS, "accumulation")
        return way if engine_has(ACCUMULATIONS[way]) else None

    def save_for_another_dp(self) -> list[str]:
        converts = self._needs_universal() and self._to_universal("last")
        return lines(super().save_for_another_dp(), converts)

    def start_on_another_dp(self) -> list[str]:
        return lines(self._needs_universal() and UNIVERSAL, super().start_on_another_dp())

    def _needs_universal(self) -> bool:
        return bool(self.case.zero.get("stage"))

    def averages(self) -> bool:
        return bool(offered(self.case.config).get("gradient_allreduce_op") != "sum")

    def shown_norm(self) -> str | None:
        """At the other stages it may be scaled."""
        is_shown = self.case.zero.get("stage") == 3 and "torch_autocast" not in self.case.config
        return "model.get_global_grad_norm()" if is_shown else None

    def shows_masters(self) -> bool:
        """Stage 0 has no way to read them, and under round_robin_gradients that way is wrong."""
        zero = self.case.zero
        return zero.get("stage", 0) > 0 and not zero.get("round_robin_gradients")

    def whole(self, parameter: str) -> str:
        if not self.shows_masters() and self.case.zero.get("stage") != 3:
            return f"{parameter}.float()"
        return f"deepspeed.utils.safe_get_full_fp32_param({parameter}).to(DEVICE)"

    def moments(self) -> str:
        if not self.shows_masters() or "Adam" not in self.case.optimizer_for("model"):
            return super().moments()
        pairs = (
            "for p in model.parameters() if p.requires_grad for key in ('exp_avg', 'exp_avg_sq')"
        )
        return f"[deepspeed.utils.safe_get_full_optimizer_state(p, key) {pairs}]"

    def operation(self, name: str, argument: Any) -> list[str]:
        if name == "save":
            return [f"model.save_checkpoint('saved', '{argument}')"]
        if name in ("load", "restart", "universal_restart"):
            return lines(
                name == "universal_restart" and [self._to_universal(argument), UNIVERSAL],
                name != "load" and ["model.destroy()", "model = start()"],
                f"model.load_checkpoint('saved', '{argument}')",
                name == "universal_restart" and "del CONFIG['checkpoint']",
            )
        if name == "load_weights":
            return [f"model.load_checkpoint('saved', '{argument}', load_module_only=True)"]
        if name == "export":
            read = "get_fp32_state_dict_from_zero_checkpoint('exported') if rank == 0 else {}"
            return ["model.save_checkpoint('exported')", f"exported = {read}"]
        if name == "export_16_bits":
            gathers = "model._config.zero_config.gather_16bit_weights_on_model_save = True"
            return [
                *[gathers] * (self.case.zero.get("stage") == 3),
                "model.save_16bit_model('.', 'exported.pt')",
                "exported = torch.load('exported.pt') if rank == 0 else {}",
            ]
        if name == "edit":
            scope = f"deepspeed.zero.GatheredParameters(p := {self.edited(self.module, argument)}"
            writer = count_of(argument.get("rank", 0), "rank", 0)
            return block(
                f"with {scope}, modifier_rank={writer}), torch.no_grad():",
                f"p.fill_({float(argument['fill'])})",
            )
        if name == "gather":
            return block("with deepspeed.zero.GatheredParameters(list(model.parameters())):")
        if name == "empty_partition_cache":
            return ["model.empty_partition_cache()"]
        if name != "offload_states":
            raise CaseError(f"a script on DeepSpeed has no way to do this {name}")
        if self.case.zero.get("stage") != 3 and not has(
            "zero.stage_1_and_2", "DeepSpeedZeroOptimizer", name
        ):
            return []
        flags = f"non_blocking={bool(argument.get('non_blocking'))}"
        return [f"model.offload_states({flags})", f"model.reload_states({flags})"]

    def _to_universal(self, tag: str) -> list[str]:
        conversion = block("if rank == 0:", [it.format(tag) for it in TO_UNIVERSAL])
        return [*conversion, "dist.barrier()"]

    def _build(self) -> list[str]:
        if not self.case.model.get("sharded_init"):
            return ["model = build()"]
        scope = "deepspeed.zero.Init(config_dict_or_path=CONFIG)"
        if isinstance(self.model, LanguageModel):
            sharded = ["sharding = HfDeepSpeedConfig(CONFIG)", "model = build()", "del sharding"]
        elif self.shards_in_build():
            sharded = [f"model = build({scope})"]
        else:
            sharded = block(f"with {scope}:", "model = build()")
        return lines(
            sharded,
            self.case.is_judged
            and block(
                "with deepspeed.zero.GatheredParameters(list(model.parameters())):",
                "plain and plain.load_state_dict(model.state_dict())",
            ),
        )
