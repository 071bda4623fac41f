"""Follows a script through DeepSpeed, and pauses it where its state can be judged.

A pause is a barrier, so it comes only where DeepSpeed has every rank take part anyway.
"""

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from shardsim import failures
from shardsim.channel import Message
from shardsim.launch import engine as description
from shardsim.launch import fingerprints
from shardsim.patching import Function, around, when_imported
from shardsim.sharded import differs_from_shard
from shardsim.watch import Watch


class Follower:
    def __init__(self, watch: Watch, order: Message) -> None:
        self.watch = watch
        self.link = watch.link
        self.observes: bool = order["observes"]
        self.counts_steps: bool = order["counts_steps"]
        self.compares: bool = order["compares"]
        when_imported("deepspeed", self._follow_deepspeed)
        when_imported("accelerate.utils.deepspeed", self._follow_accelerate)
        register_optimizer_step_post_hook(self._after_plain_step)

    def pause(self, event: str, **facts: Any) -> None:
        """Returns when the simulator lets the script go on."""
        done = {"do": "done", "event": event, "progress": {}}
        order, _ = self.link.ask(done | facts)
        while order["do"] == "show":
            self.watch.show_shards()
            order, _ = self.link.ask(done | facts | {"progress": self.watch.progress()})

    def on_save(self) -> None:
        """Of any file of tensors. Where there is an engine, only its checkpoint is a save."""
        if self.watch.engine is None:
            self._fact("saved")

    def _fact(self, name: str, /, **details: Any) -> None:
        self.link.tell({"do": name, **details})

    def _note_edit(self, parameters: list[Any], changed: list[Any]) -> None:
        """Every rank counts a chance to edit `parameters`. Only the writer knows the result."""
        watch = self.watch
        watch.edits.update(set(map(id, parameters)))
        for each in changed:
            if id(each) in watch.names:
                self._fact("edited", name=watch.names[id(each)], edit=watch.edits[id(each)])

    def _tell_loss(self, loss: object, *, is_divided: bool = False) -> None:
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            self._fact("loss", value=float(loss.item()).hex(), is_divided=is_divided)

    def _pause_in_engine(self, event: str, **facts: Any) -> None:
        watch = self.watch
        watch.know(dict(watch.engine.module.named_parameters()))
        watch.trace()
        watch.edits.clear()
        watch.uses_after_edits.clear()
        if self.observes:
            watch.attach()
        if self.link.rank == 0 and event != "step":
            facts["engine"] = description.describe(watch)
        if self.compares:
            facts["fingerprints"] = fingerprints.of_engine(watch)
        self.pause(event, **facts, steps=watch.engine.global_steps)

    def _after_plain_step(self, optimizer: Any, *_: object) -> None:
        # An engine counts its own steps. It may also take one of no length, as PyTorch's
        # checkpoints do, to make an optimizer create its state.
        is_an_engines = failures.is_called_by(None, "deepspeed/")
        if not is_an_engines and not failures.is_called_by("_init_optim_state", "torch/"):
            self._fact("plain_step")
            held = [each for group in optimizer.param_groups for each in group["params"]]
            self._pause_after_plain_step(held, optimizer.state)

    def _pause_after_plain_step(self, parameters: list[Any], state: Any) -> None:
        if self.watch.engine is None and self.counts_steps:
            prints = fingerprints.of_parameters(parameters, state) if self.compares else {}
            self.pause("plain_step", fingerprints=prints)

    def _follow_accelerate(self, module: Any) -> None:
        @around(module.HfDeepSpeedConfig, "set_stage_and_offload")
        def read_config(read: Function, config: Any) -> None:
            read(config)
            if config.is_zero3():
                self._fact("asked")

    def _follow_deepspeed(self, deepspeed: Any) -> None:
        self._follow_engines(deepspeed.DeepSpeedEngine)
        self._follow_checkpoints(deepspeed.DeepSpeedEngine)
        self._follow_scopes(deepspeed.zero.GatheredParameters)

        @around(deepspeed.zero.Init, "__enter__")
        def enter_init(enter: Function, scope: Any) -> Any:
            if scope.enabled:
                self._fact("asked")
            return enter(scope)

    def _follow_engines(self, engine_type: Any) -> None:
        watch = self.watch

        @around(engine_type, "__init__")
        def build(init: Function, engine: Any, *arguments: Any, **options: Any) -> None:
            init(engine, *arguments, **options)
            obstacle = description.obstacle_of(engine)
            self._fact("engine", stage=int(engine.zero_optimization_stage()), obstacle=obstacle)
            if not obstacle:
                watch.engine, watch.micro_batch = engine, 0
                self._follow_optimizer(engine.optimizer)
                self._pause_in_engine("engine")

        @around(engine_type, "backward")
        def backward(run: Function, engine: Any, loss: Any, *arguments: Any, **options: Any) -> Any:
            if engine is watch.engine:
                # Trainer and accelerate divide by the number of micro-batches themselves.
                self._tell_loss(loss, is_divided=not options.get("scale_wrt_gas", True))
            return run(engine, loss, *arguments, **options)

        # Newer releases let a script call this itself. With a loss scale, it has applied that.
        @around(torch.autograd, "backward")
        def bare_backward(run: Function, loss: Any, *arguments: Any, **options: Any) -> Any:
            is_unscaled = watch.engine is not None and not watch.engine.fp16_enabled()
            if is_unscaled and not failures.is_called_by("backward", "deepspeed/"):
                self._tell_loss(loss)
            return run(loss, *arguments, **options)

        @around(engine_type, "_take_model_step")
        def step(take: Function, engine: Any, *arguments: Any, **options: Any) -> None:
            def take_it() -> None:
                watch.phase("optimizer")
                take(engine, *arguments, **options)

            if engine is not watch.engine:
                take_it()
                self._pause_after_plain_step(list(engine.module.parameters()), {})
                return
            out_of_step = description.out_of_step(watch) if self.observes else []
            self._pause_in_engine("update", out_of_step=out_of_step)
            summary = watch.summary_of(take_it)
            watch.micro_batch = 0
            self._pause_in_engine("step", **summary)

    def _follow_optimizer(self, zero: Any) -> None:
        @around(zero, "independent_gradient_partition_epilogue")
        def end_micro_batch(end: Function) -> None:
            end()
            if zero is self.watch.engine.optimizer:
                self.watch.micro_batch += 1

        def edit(write: Function, value: Any, parameter: Any, *key: Any, **options: Any) -> None:
            self._note_edit([parameter], [parameter])
            write(value, parameter, *key, **options)

        def edit_gradient(write: Function, *arguments: Any, **options: Any) -> None:
            self._fact("edited_gradients")
            write(*arguments, **options)

        for name in ("set_full_hp_param", "set_local_hp_param"):
            around(zero, name)(edit)
        for name in ("set_fp32_grad_for_param", "set_local_grad_for_param"):
            if hasattr(zero, name):
                around(zero, name)(edit_gradient)

    def _follow_checkpoints(self, engine_type: Any) -> None:
        @around(engine_type, "save_checkpoint")
        def save(write: Function, *arguments: Any, **options: Any) -> Any:
            self.watch.phase("save")
            self._fact("saved")
            return write(*arguments, **options)

        @around(engine_type, "load_checkpoint")
        def load(read: Function, engine: Any, *arguments: Any, **options: Any) -> Any:
            self.watch.phase("load")
            path, state = read(engine, *arguments, **options)
            if engine is self.watch.engine and path is not None:
                self._pause_in_engine("load")
            return path, state

    def _follow_scopes(self, scope_type: Any) -> None:
        """Inside one, a script may change a weight for a while, or compute on one rank alone."""
        checksums: dict[int, list[int]] = {}  # On the rank that may write, as each was entered.

        def count(scope: Any, change: int) -> None:
            if scope.enabled:
                self.watch.gather_scopes += change

        @around(scope_type, "__enter__")
        def enter_scope(enter: Function, scope: Any) -> Any:
            result = enter(scope)
            count(scope, 1)
            if scope.enabled and scope.src_rank == self.link.rank and self.observes:
                checksums[id(scope)] = [fingerprints.of_whole(each) for each in scope.params]
            return result

        @around(scope_type, "__exit__")
        def leave_scope(leave: Function, scope: Any, *error: object) -> Any:
            count(scope, -1)
            if scope.enabled and scope.src_rank is not None:
                before = zip(scope.params, checksums.pop(id(scope), []), strict=False)
                changed = [each for each, old in before if fingerprints.of_whole(each) != old]
                self._note_edit(scope.params, changed)
            elif scope.enabled and self.observes:
                for parameter in scope.params:
                    if differs_from_shard(parameter, self.link):
                        self._fact("lost_write", place=failures.current_call())
            return leave(scope, *error)
