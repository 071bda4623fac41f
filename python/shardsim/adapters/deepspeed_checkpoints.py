"""Follows DeepSpeed's saves, loads and exports."""

import inspect
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shardsim.adapters.deepspeed_engines import EngineModel, model_of
from shardsim.adapters.deepspeed_sharded import ShardedModel
from shardsim.differences import Difference
from shardsim.exports import Entry, unrestored
from shardsim.patching import Function, around, when_imported

if TYPE_CHECKING:
    from shardsim.observer import Observer


@dataclass
class Saved:
    checksums: list[tuple[str, str, int]] = field(default_factory=list)  # This rank's.
    model: dict[str, Entry] | None = None  # On rank 0.


class Checkpoints:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        self.saves: dict[str, Saved] = {}  # By the real path of the tag's folder.

    def install(self) -> None:
        when_imported("deepspeed", self._hook_checkpoints)
        when_imported("deepspeed", self._hook_exports)
        when_imported("deepspeed.utils.zero_to_fp32", self._hook_conversion)

    def _hook_checkpoints(self, deepspeed: Any) -> None:
        observer = self.observer

        @around(deepspeed.DeepSpeedEngine, "save_checkpoint")
        def save(write: Function, engine: Any, *arguments: Any, **options: Any) -> Any:
            observer.before_save()
            bound = inspect.signature(write).bind(engine, *arguments, **options).arguments
            if (model := model_of(observer, engine)) and observer.is_script and observer.observes:
                tag = bound.get("tag") or f"global_step{engine.global_steps}"
                self.saves[os.path.realpath(os.path.join(bound["save_dir"], str(tag)))] = (
                    Saved()
                    if bound.get("exclude_frozen_parameters")
                    else Saved(observer.checksums(model), observer.exports.live(model.module))
                )
            return write(engine, *arguments, **options)

        @around(deepspeed.DeepSpeedEngine, "load_checkpoint")
        def load(read: Function, engine: Any, *arguments: Any, **options: Any) -> Any:
            observer.tell("phase", name="load")
            bound = inspect.signature(read).bind(engine, *arguments, **options).arguments
            if os.path.exists(os.path.join(bound["load_dir"], str(bound.get("tag") or "latest"))):
                observer.stand_ins_messages.require_every_rank("a load")
            path, state = read(engine, *arguments, **options)
            if (model := model_of(observer, engine)) and path is not None:
                self._after_load(model, self._saved_in(os.path.dirname(path)), bound)
            return path, state

    def _saved_in(self, folder: str) -> Saved:
        return self.saves.get(os.path.realpath(folder), Saved())

    def _after_load(self, model: EngineModel, saved: Saved, options: dict[str, Any]) -> None:
        observer, engine = self.observer, model.engine
        parts = ("load_optimizer_states", "load_lr_scheduler_states")
        is_whole = all(options.get(it, True) for it in parts) and not options.get(
            "load_module_only"
        )
        if model.muon:
            model.muon.after_load()
        if model.schedule:
            steps = engine.global_steps - engine.skipped_steps if is_whole else None
            model.schedule.after_load(model.optimizer.param_groups, steps)
        if isinstance(model, ShardedModel) and model.can_step() and model.shows_applied():
            model.read_swapped()
        observer.reach("load", model, steps=engine.global_steps)
        lost: list[Difference] = []
        if saved.model and not options.get("custom_load_fn"):
            lost += unrestored(saved.model, observer.exports.live(model.module) or {})
        if is_whole and saved.checksums:
            # Another engine of the same model names its parameters otherwise.
            lost += [
                Difference(f"the load did not restore what was saved\nits {new[1]} differs", new[0])
                for old, new in zip(saved.checksums, observer.checksums(model), strict=False)
                if old[1:] != new[1:]
            ]
        if count := len(saved.model or ()) + is_whole * len(saved.checksums):
            observer.compared("resume", count, lost[:1])

    def _hook_exports(self, deepspeed: Any) -> None:
        exports = self.observer.exports

        def export(run: Function, engine: Any, *arguments: Any, **options: Any) -> Any:
            bound = inspect.signature(run).bind(engine, *arguments, **options).arguments
            needs = "unfrozen" if bound.get("exclude_frozen_parameters") else "all"
            with exports.of("DeepSpeed's 16-bit export", exports.live(engine.module), needs):
                exports.add(result := run(engine, *arguments, **options))
            return result

        for name in ("save_16bit_model", "_zero3_consolidated_16bit_state_dict"):
            around(deepspeed.DeepSpeedEngine, name)(export)

    def _hook_conversion(self, zero_to_fp32: Any) -> None:
        def convert(run: Function, *arguments: Any, **options: Any) -> Any:
            self.observer.stand_ins_messages.require_every_rank("zero_to_fp32")
            bound = inspect.signature(run).bind(*arguments, **options).arguments
            folder, tag = bound["checkpoint_dir"], bound.get("tag")
            if tag is None and os.path.isfile(latest := os.path.join(folder, "latest")):
                with open(latest) as file:
                    tag = file.read().strip()
            live = self._saved_in(os.path.join(folder, str(tag))).model
            needs = "unfrozen" if bound.get("exclude_frozen_parameters") else "all"
            exports = self.observer.exports
            with exports.of(
                "zero_to_fp32", None if bound.get("lazy_mode") else live, needs, has_masters=True
            ):
                exports.add(result := run(*arguments, **options))
            return result

        for name in (
            "get_fp32_state_dict_from_zero_checkpoint",
            "convert_zero_checkpoint_to_fp32_state_dict",
        ):
            around(zero_to_fp32, name)(convert)
