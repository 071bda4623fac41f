"""A script case, and what follows from its settings."""

import itertools
from dataclasses import dataclass
from typing import Any

from shardsim.cases.source import CaseError, count_of, keywords, one_of
from shardsim.protocol import Message

DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
OPTIMIZERS = ("Adagrad", "Adam", "AdamW", "RMSprop", "SGD")
CHANGES = ("add_lora", "freeze", "unfreeze", "resize_embeddings", "rebuild_head", "merge_lora")
KEYS = "format framework dp config optimizer groups scheduler second_model model loop fsdp2 faults"
KEYS += " operations resume_dp about deepspeed torch"

Operation = tuple[str, Any]  # Its name and its argument.


def joined(operations: list[Operation]) -> list[Operation]:
    """Each run of `train`s as one."""
    result: list[Operation] = []
    for name, run in itertools.groupby(operations, key=lambda it: it[0]):
        alike = list(run)
        result += [(name, sum(count_of(it, name) for _, it in alike))] if name == "train" else alike
    return result


@dataclass
class Case:
    document: Message
    is_standalone: bool = False  # It starts its own ranks, on GPUs if there are enough.
    is_judged: bool = False  # By plain PyTorch, beside it.
    compares_moments: bool = False  # After a load, with those at its save.
    is_as_on_gpus: bool = False  # Fresh memory is not zero, and record_stream is no error.

    def __post_init__(self) -> None:
        document = self.document
        for key in document:
            one_of(key, KEYS.split(), "a key")
        one_of(document.get("format"), [1], "format")
        self.framework = one_of(document.get("framework"), ["deepspeed", "fsdp2"], "framework")
        self.dp = count_of(document.get("dp"), "dp")
        self.resume_dp = document.get("resume_dp")
        if self.resume_dp is not None and count_of(self.resume_dp, "resume_dp") == self.dp:
            raise CaseError("resume_dp equals dp; at the same dp, use `save` and `restart`")
        if self.resume_dp and "second_model" in document:
            raise CaseError("resume_dp restores one model, and it has a second_model")
        self.config: Message = document.get("config", {})
        self.zero: Message = self.config.get("zero_optimization", {})
        self.model: Message = document["model"]
        self.loop: Message = document.get("loop", {})
        operations = joined([next(iter(it.items())) for it in document["operations"]])
        # What changes the model's structure comes before the framework gets it.
        last = max((at for at, (it, _) in enumerate(operations, 1) if it in CHANGES), default=0)
        self.changes, self.program = operations[:last], operations[last:]
        accumulation = self.config.get("gradient_accumulation_steps", 1)
        self.micro_batches = count_of(accumulation, "gradient_accumulation_steps")
        self.clipping = float(self.config.get("gradient_clipping", 0))
        narrow = (it for it in ("fp16", "bf16") if self.config.get(it, {}).get("enabled"))
        self.dtype = next(narrow, "fp32")
        self.wire = one_of(
            self.config.get("communication_data_type") or self.dtype, DTYPES, "the type on the wire"
        )

    def has_muon(self) -> bool:
        return bool(self.config.get("optimizer", {}).get("type") == "Muon")

    def uses_nvme(self) -> bool:
        targets = (self.zero.get(it, {}) for it in ("offload_optimizer", "offload_param"))
        return any(it.get("device") == "nvme" for it in targets)

    def on_device(self, expression: str) -> str:
        """The copy of a batch makes the host wait, which hides some races."""
        if self.is_standalone:
            return f"{expression}.to(DEVICE)"
        return expression if self.loop.get("batch_is_on_gpu") else f"{expression}.to('cpu')"

    def groups_of(self, model: str) -> str:
        """The parameters to train, dealt out to groups with rates of their own."""
        trained = f"[p for p in {model}.parameters() if p.requires_grad]"
        return f"groups_of({trained})" if "groups" in self.document else trained

    def optimizer_for(self, model: str) -> str:
        """PyTorch's."""
        optimizer = self.document.get("optimizer") or self.config.get("optimizer")
        if optimizer is None:
            raise CaseError("it has no optimizer")
        kind = one_of(optimizer["type"], OPTIMIZERS, "the optimizer")
        settings = dict(optimizer.get("params", {}))
        # DeepSpeed's Adam decouples its decay unless it is told not to.
        if "optimizer" not in self.document and kind == "Adam":
            kind = "AdamW" if settings.pop("adam_w_mode", True) else "Adam"
        return f"torch.optim.{kind}({self.groups_of(model)}, {keywords(settings)})"

    def overflow(self) -> tuple[int, int] | None:
        """The step and the rank whose gradient is not finite."""
        faults: list[Any] = self.document.get("faults", [])
        for fault in faults:
            one_of(fault["kind"], ["nonfinite_gradient"], "a script's fault")
            step, rank = (count_of(fault.get(it, 0), it, 0) for it in ("step", "rank"))
            return step, rank
        return None
