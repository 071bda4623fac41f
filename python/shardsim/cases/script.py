"""Puts a script together, from its model, its framework's lines and its judge's."""

import re
from typing import Any

from shardsim.cases.case import DTYPES, Case
from shardsim.cases.judge import Judge, moments_check
from shardsim.cases.language_model import LanguageModel
from shardsim.cases.on_deepspeed import OnDeepSpeed
from shardsim.cases.on_fsdp2 import OnFsdp2
from shardsim.cases.probe import Probe
from shardsim.cases.source import CaseError, block, count_of, keywords, lines
from shardsim.protocol import Message

# A script imports what it names.
MODULES = ["contextlib", "copy", "datetime", "functools", "itertools", "os", "shutil", "tempfile"]
MODULES += ["types", "torch"]
LIBRARIES = ["deepspeed", "deepspeed.comm.torch", "peft", "transformers"]
STATE_DICTS = ["StateDictOptions", "get_model_state_dict", "get_state_dict", "set_state_dict"]
SWAPPERS = ["optimizer_utils", "partitioned_optimizer_swapper", "partitioned_param_swapper"]
NAMES = {
    "torch": ["distributed as dist", "nn"],
    "torch.distributed": ["checkpoint as dcp", "fsdp"],
    "torch.distributed.checkpoint.state_dict": STATE_DICTS,
    "torch.distributed.device_mesh": ["init_device_mesh"],
    "torch.utils.checkpoint": ["checkpoint"],
    "deepspeed.moe.layer": ["MoE"],
    "deepspeed.runtime.swap_tensor": SWAPPERS,
    "deepspeed.checkpoint": ["ds_to_universal"],
    "deepspeed.utils.zero_to_fp32": ["get_fp32_state_dict_from_zero_checkpoint"],
    "transformers.integrations": ["HfDeepSpeedConfig"],
}
LOADS = ("load", "load_weights", "restart", "universal_restart")
JOIN = [
    "os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))",
    "dist.init_process_group(BACKEND, f'file://{folder}/store{ranks}', "
    "datetime.timedelta(seconds=30), ranks, rank)",
]
AS_ON_GPUS = [
    "torch.use_deterministic_algorithms(True, warn_only=True)  # torch.empty returns NaN.",
    *block("if DEVICE == 'cpu':", "torch.Tensor.record_stream = lambda *_: None"),
]
START = "torch.multiprocessing.start_processes(main, (folder, {0}), {0}, start_method=START)"


class Script:
    def __init__(self, case: Case) -> None:
        self.case = case
        is_probe = "layers" in case.model
        is_kept_wide = "keep_in_fp32_modules" in case.config.get("data_types", {})
        self.model = (
            Probe(case.model, has_streams=not case.is_standalone, has_wide_weights=is_kept_wide)
            if is_probe
            else LanguageModel(case.model)
        )
        self.framework = (OnFsdp2 if case.framework == "fsdp2" else OnDeepSpeed)(case, self.model)
        self.judge = Judge(self.framework) if case.is_judged else None

    def text(self) -> str:
        case = self.case
        constants = lines(
            case.dtype != "fp32" and f"DTYPE = torch.{DTYPES[case.dtype]}",
            self.framework.constants(),
        )
        start = block(f"def start({'plain=None' * self._shows_plain()}):", self.framework.start())
        parts = [*self.model.definitions(), self._build(), self._groups(), start, self._loss()]
        parts += [self._train(), self._main()]
        parts += [self._launcher() if case.is_standalone else self._join_launch()]
        body = "\n\n".join("\n".join(it) for it in [constants, *parts] if it)
        return "\n".join(self._imports(body)) + "\n" + body + "\n"

    def _shows_plain(self) -> bool:
        is_sharded = self.case.framework == "deepspeed" and self.case.model.get("sharded_init")
        return bool(self.judge and is_sharded)

    def _imports(self, body: str) -> list[str]:
        def used(names: list[str], then: str = r"\.") -> str:
            return ", ".join(
                it for it in names if re.search(rf"(?<![\w.']){it.split()[-1]}{then}", body)
            )

        most_ranks = max(self.case.dp, self.case.resume_dp or 1)
        return lines(
            f"import {used(MODULES)}",
            # DeepSpeed reads this as it is imported.
            self.case.is_standalone
            and [
                "DEVICE, BACKEND, START = ('cuda', 'nccl', 'spawn') "
                f"if torch.cuda.device_count() >= {most_ranks} else ('cpu', 'gloo', 'fork')",
                "os.environ.update(DS_ACCELERATOR=DEVICE, GLOO_SOCKET_IFNAME='lo')",
            ],
            [f"import {names}"] if (names := used(LIBRARIES)) else [],
            [
                f"from {module} import {names}"
                for module, offered in NAMES.items()
                if (names := used(offered, r"[.(,)]"))
            ],
            "",
        )

    def _build(self) -> list[str]:
        changes = [self._change(*it) for it in self.case.changes]
        *creation, last = self.model.creation()
        seed = f"{self._generators()}.manual_seed(0)"
        if self.framework.shards_in_build():
            head = "def build(scope=contextlib.nullcontext()):"
            return block(head, seed, block("with scope:", last), changes, "return model")
        if not changes and not creation:
            return block("def build():", seed, last.replace("model =", "return"))
        return block("def build():", seed, creation, last, changes, "return model")

    def _generators(self) -> str:
        """To seed devices that are not there takes a tenth of a case's time."""
        return "torch" if self.case.is_standalone else "torch.default_generator"

    def _change(self, name: str, argument: Any) -> list[str]:
        if name in ("freeze", "unfreeze"):
            parts = (self.model.part("model", str(it)) for it in argument)
            return [f"{it}.requires_grad_({name == 'unfreeze'})" for it in parts]
        if name == "edit":
            return [
                it.replace("model.module", "model")
                for it in self.framework.operation(name, argument)
            ]
        if name == "add_lora" and isinstance(argument, dict):
            return [f"model = peft.get_peft_model(model, peft.LoraConfig({keywords(argument)}))"]
        if isinstance(self.model, Probe):
            raise CaseError(f"a script has no way to do this {name}")
        return self.model.change(name, argument)

    def _groups(self) -> list[str]:
        if "groups" not in self.case.document:
            return []
        count = count_of(self.case.document["groups"], "groups")
        group = f"{{'params': ps[i::{count}], 'lr': 0.01 * (i + 1)}}"
        return block(
            "def groups_of(ps):", f"return [{group} for i in range(min({count}, len(ps)))]"
        )

    def _loss(self) -> list[str]:
        loss = self.model.loss(self.case.on_device, "DTYPE" if self.case.dtype != "fp32" else "")
        return block(
            "def loss_of(model, step, micro, rank):",
            f"{self._generators()}.manual_seed(1000 * rank + 10 * step + micro)",
            f"return sum({loss} for _ in range(2))"
            if self.case.loop.get("two_passes")
            else f"return {loss}",
        )

    def _train_arguments(self) -> str:
        second = ", second" * ("second_model" in self.case.document)
        return f"model{second}{', plain, optimizer' * bool(self.judge)}, rank"

    def _train(self) -> list[str]:
        if all(name != "train" for name, _ in self.case.program) and not self.case.resume_dp:
            return []
        return block(
            f"def train({self._train_arguments()}, step):",
            self.judge and self.judge.before_step(),
            self.framework.step(),
            self.judge and self.judge.after_step(),
        )

    def _main(self) -> list[str]:
        case, framework, judge = self.case, self.framework, self.judge
        operations, steps = self._operations()
        resumed = block(
            f"if dist.get_world_size() == {case.resume_dp}:  # The second job.",
            framework.start_on_another_dp(),
            judge and judge.read(),
            f"return train({self._train_arguments()}, {steps})",
        )
        return block(
            "def main(rank, folder, ranks):" if case.is_standalone else "def main(rank):",
            case.is_standalone and self._writes_files() and "os.chdir(folder)",
            case.is_standalone and JOIN,
            case.is_as_on_gpus and AS_ON_GPUS,
            case.is_standalone
            and case.framework == "fsdp2"
            and block("if DEVICE == 'cuda':", "torch.cuda.set_device(rank)"),
            judge and judge.start(),
            case.resume_dp and resumed,
            f"model = start({'plain' * self._shows_plain()})",
            "second_model" in case.document and framework.start_second(),
            operations,
            case.resume_dp and [framework.save_for_another_dp(), judge and judge.write()],
            "second_model" in case.document and framework.end_second(),
        )

    def _writes_files(self) -> bool:
        case = self.case
        only_trains = all(name == "train" for name, _ in case.program)
        return bool(not only_trains or case.resume_dp or case.uses_nvme())

    def _operations(self) -> tuple[list[str], int]:
        """With the number of steps at their end."""
        written: list[Any] = []
        step, newest, is_universal = 0, "", False
        saves: dict[str, tuple[str, int]] = {}  # By the case's tag, the script's and its step.
        for name, argument in self.case.program:
            if name == "train":
                first, step = step, step + argument
                call = f"train({self._train_arguments()}, "
                loop = block(f"for step in range({first}, {step}):", f"{call}step)")
                written.append(f"{call}{first})" if step == first + 1 else loop)
                continue
            if name == "evaluate":
                evaluation = [it.replace("step", str(step)) for it in self.framework.evaluation()]
                written += ["model.eval()", evaluation, "model.train()"]
                continue
            if name == "save":
                newest = str(argument)
                tag = saves[newest][0] if newest in saves else f"tag{len(saves)}"
                argument, _ = saves[newest] = tag, step
            if name in LOADS:
                # An engine that has been told to load a universal checkpoint takes no other.
                name = "restart" if name.startswith("load") and is_universal else name
                is_universal = name == "universal_restart"
                if argument.get("dp", self.case.dp) != self.case.dp:
                    raise CaseError("a script changes its number of ranks only by resume_dp")
                if (tag := str(argument.get("from", newest))) not in saves:
                    raise CaseError(f"it has a {name} before its save")
                # A universal checkpoint takes the place of the other.
                argument, saved = saves.pop(tag) if name == "universal_restart" else saves[tag]
                step = step if name == "load_weights" else saved
            written.append(self.framework.operation(name, argument))
            written.append(self.judge and self.judge.operation(name, argument))
            if self.case.compares_moments:
                written.append(moments_check(self.framework, name, argument))
        return lines(written), step

    def _launcher(self) -> list[str]:
        starts = [START.format(it) for it in (self.case.dp, self.case.resume_dp) if it]
        scope = "with tempfile.TemporaryDirectory() as folder:"
        return block("if __name__ == '__main__':", block(scope, starts))

    def _join_launch(self) -> list[str]:
        is_fsdp2 = self.case.framework == "fsdp2"
        join = "dist.init_process_group()" if is_fsdp2 else "deepspeed.init_distributed()"
        return [join, "main(dist.get_rank())"]


def write(document: Message, **form: bool) -> str:
    """`form` has the other fields of a Case. Raises CaseError."""
    try:
        return Script(Case(document, **form)).text()
    except KeyError as error:
        raise CaseError(f"it lacks {error}") from None
    except (AttributeError, StopIteration, TypeError, ValueError) as error:
        raise CaseError(f"a value has the wrong type ({error})") from None


def answer_for(document: Message) -> Message:
    try:
        return {"script": write(document)}
    except CaseError as error:
        return {"complaint": str(error)}
