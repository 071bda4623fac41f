"""A script's lines for FSDP2."""

from typing import Any

from shardsim.cases.case import DTYPES
from shardsim.cases.framework import Framework
from shardsim.cases.source import CaseError, block, count_of, lines

UNITS = "[it for it in model.modules() if isinstance(it, fsdp.FSDPModule)]"
STATE = "state = dict(zip(('model', 'optimizer'), get_state_dict(model, model.optimizer)))"


class OnFsdp2(Framework):
    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.case.document.get("fsdp2", {}))

    def start(self) -> list[str]:
        settings, dtype = self.settings, f"torch.{DTYPES[self.case.dtype]}"
        layout = settings.get("units")
        units = [] if layout == "root" else self.model.units(is_nested=layout == "nested")
        # The modules of one unit must all run.
        if layout == "grouped" and len(units) > 1 and "when" not in repr(self.case.model):
            units = [f"[{units[0]}, {units[1]}]", *units[2:]]
        policy = f"fsdp.MixedPrecisionPolicy({dtype}, torch.{DTYPES[self.case.wire]}"
        output = ", torch.float32" * ("output_dtype" in settings)
        prefetch = settings.get("prefetch")
        order = "" if prefetch == "forward" else "[::-1]"
        return lines(
            "model = build()",
            f"options = dict(mesh={self._mesh()}{self._options()})",
            bool(units)
            and block(
                f"for unit in [{', '.join(units)}]:",
                f"fsdp.fully_shard(unit, mp_policy={policy}), **options)",
            ),
            f"fsdp.fully_shard(model, mp_policy={policy}{output}), **options)",
            prefetch in ("forward", "backward")
            and block(
                f"for unit, following in itertools.pairwise({UNITS}[1:]{order}):",
                f"unit.set_modules_to_{prefetch}_prefetch([following])",
            ),
            settings.get("force_sum_reduction")
            and block(f"for unit in {UNITS}:", "unit.set_force_sum_reduction_for_comms(True)"),
            self.case.is_judged and "model.shards = list(model.parameters())",
            f"model.optimizer = {self.case.optimizer_for('model')}",
            "scheduler" in self.case.document
            and "model.scheduler = torch.optim.lr_scheduler.StepLR(model.optimizer, 1, 0.5)",
            "return model",
        )

    def step(self) -> list[str]:
        loop, count = self.case.loop, self.case.micro_batches
        second = self.case.document.get("second_model")
        is_last = f"micro == {count - 1}"
        deferred = {"all": "gradient_sync", "replicas": "all_reduce"}.get(loop.get("no_sync", ""))
        loss = [f"loss = {self.loss()} / {count}"]
        return lines(
            block(
                f"for micro in range({count}):",
                self.before_micro_batch(),
                deferred and f"model.set_requires_{deferred}({is_last})",
                self.settings.get("reshard_after_backward") is False
                and f"model.set_reshard_after_backward({is_last})",
                block(f"with torch.autocast({self._device()}, torch.bfloat16):", loss)
                if loop.get("autocast")
                else loss,
                "loss.backward()",
            ),
            self.case.clipping > 0
            and f"nn.utils.clip_grad_norm_(model.parameters(), {self.case.clipping})",
            "model.optimizer.step()",
            "model.optimizer.zero_grad()",
            "scheduler" in self.case.document and "model.scheduler.step()",
            second == "trained"
            and [
                "loss_of(second, step, 0, rank).backward()",
                "second.optimizer.step()",
                "second.optimizer.zero_grad()",
            ],
        )

    def parameters(self) -> str:
        """A unit that is gathered has others, and to reshard it might hide a bug."""
        return "model.shards"

    def whole(self, parameter: str) -> str:
        return f"{parameter}.full_tensor()"

    def operation(self, name: str, argument: Any) -> list[str]:
        if name == "save":
            return [STATE, f"dcp.save(state, checkpoint_id='{argument}')"]
        if name in ("load", "restart"):
            return lines(
                name == "restart" and "model = start()",
                STATE,
                f"dcp.load(state, checkpoint_id='{argument}')",
                "parts = dict(zip(('model_state_dict', 'optim_state_dict'), state.values()))",
                "set_state_dict(model, model.optimizer, **parts)",
            )
        if name == "export":
            options = "StateDictOptions(full_state_dict=True)"
            return [f"exported = get_model_state_dict(model, options={options})"]
        if name == "edit":
            return [
                *block(f"for unit in {UNITS}:", "unit.reshard()"),
                *block(
                    "with torch.no_grad():",
                    f"{self.edited('model', argument)}.fill_({float(argument['fill'])})",
                ),
            ]
        if name != "gather":
            raise CaseError(f"a script on FSDP2 has no way to do this {name}")
        return block(f"for unit in {UNITS}:", "unit.unshard()", "unit.reshard()")

    def _device(self) -> str:
        return "DEVICE" if self.case.is_standalone else "'cpu'"

    def _mesh(self) -> str:
        replicas = count_of(self.settings.get("replicas", 1), "replicas")
        if self.case.dp % replicas:
            raise CaseError("replicas does not divide dp")
        if replicas == 1:
            return f"init_device_mesh({self._device()}, (dist.get_world_size(),))"
        shape = f"({replicas}, dist.get_world_size() // {replicas})"
        return f"init_device_mesh({self._device()}, {shape}, mesh_dim_names=('copy', 'shard'))"

    def _options(self) -> str:
        settings, hpz = self.settings, self.case.zero.get("zero_hpz_partition_size", 1)
        reshards = settings.get("reshard_after_forward", hpz if 1 < hpz < self.case.dp else None)
        shard_ranks = self.case.dp // settings.get("replicas", 1)
        if type(reshards) is int and (reshards < 2 or shard_ranks % reshards):
            reshards = True
        return f", reshard_after_forward={reshards!r}" * (reshards is not None) + (
            ", offload_policy=fsdp.CPUOffloadPolicy(pin_memory=False)" * ("offload" in settings)
        )
