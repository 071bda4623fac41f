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
        self.is_in_engine_step = False
        when_imported("deepspeed", self._follow_deepspeed)
        when_imported("accelerate.utils.deepspeed", self._follow_accelerate)
        if self.counts_steps:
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

    def _fact(self, name: str, **details: Any) -> None:
        self.link.tell({"do": name, **details})

    def _note_edit(self, parameters: list[Any]) -> None:
        self.watch.edited.update(map(id, parameters))
        self._fact("edited", parameters=self.watch.names_of(parameters))

    def _tell_loss(self, loss: object) -> None:
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            self._fact("loss", value=float(loss.item()).hex())

    def _pause_in_engine(self, event: str, **facts: Any) -> None:
        watch = self.watch
        watch.know(dict(watch.engine.module.named_parameters()))
        watch.trace()
        watch.edited.clear()
        if self.observes:
            watch.attach()
        if self.link.rank == 0 and event != "step":
            facts["engine"] = description.describe(watch)
        if self.compares:
            facts["fingerprints"] = fingerprints.of_engine(watch)
        self.pause(event, **facts, steps=watch.engine.global_steps)

    def _after_plain_step(self, optimizer: Any, *_: object) -> None:
        # PyTorch's checkpoints take a step of no length, to make an optimizer create its state.
        if not self.is_in_engine_step and not failures.is_called_by("_init_optim_state", "torch/"):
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
                self._tell_loss(loss)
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
                self.is_in_engine_step = True
                take(engine, *arguments, **options)
                self.is_in_engine_step = False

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
            self._note_edit([parameter])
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

        def count(scope: Any, change: int) -> None:
            if scope.enabled:
                self.watch.gather_scopes += change

        @around(scope_type, "__enter__")
        def enter_scope(enter: Function, scope: Any) -> Any:
            result = enter(scope)
            count(scope, 1)
            return result

        @around(scope_type, "__exit__")
        def leave_scope(leave: Function, scope: Any, *error: object) -> Any:
            count(scope, -1)
            if scope.enabled and scope.src_rank is not None:
                self._note_edit(scope.params)
            elif scope.enabled and self.observes:
                for parameter in scope.params:
                    if differs_from_shard(parameter, self.link):
                        self._fact("lost_write", place=failures.current_call())
            return leave(scope, *error)
