"""The lines of a script that differ by framework.

They may use `build()`, `loss_of(model, step, micro, rank)`, `rank`, `step`, and `model`, which is
whatever `start()` has returned.
"""

from typing import Any

from shardsim.cases.case import Case
from shardsim.cases.language_model import LanguageModel
from shardsim.cases.probe import Probe
from shardsim.cases.source import CaseError, block, lines


class Framework:
    module = "model"  # The user's own, within it.
    updates_unused = False  # A parameter that no rank has used gets a gradient of zero.

    def __init__(self, case: Case, model: Probe | LanguageModel) -> None:
        self.case = case
        self.model = model

    def constants(self) -> list[str]:
        return []

    def shards_in_build(self) -> bool:
        """Whether `build` takes a scope to create its probe in, before it changes that."""
        return False

    def start(self) -> list[str]:
        """The body of that function. A judged script's is given `plain`."""
        raise NotImplementedError

    def start_second(self) -> list[str]:
        return ["second = start()"]

    def end_second(self) -> list[str]:
        return []

    def step(self) -> list[str]:
        raise NotImplementedError

    def before_micro_batch(self) -> list[str]:
        between = self.case.loop.get("between_micro_batches")
        return lines(
            between == "evaluate" and self.evaluation(),
            between == "gather" and self.operation("gather", None),
            self.case.document.get("second_model") == "frozen" and self.evaluation("second"),
        )

    def averages(self) -> bool:
        """Otherwise it sums the ranks' gradients."""
        return True

    def shown_norm(self) -> str | None:
        """Of the last step's gradients, if the framework gives it."""
        return None

    def parameters(self) -> str:
        """Those that `whole` takes, in the model's order."""
        return f"{self.module}.parameters()"

    def shows_masters(self) -> bool:
        """Otherwise `whole` gives them rounded to the model's type."""
        return True

    def whole(self, parameter: str) -> str:
        """Its fp32 value, on every rank."""
        raise NotImplementedError

    def moments(self) -> str:
        """Adam's, as a list of whole tensors on every rank."""
        raise CaseError("a script has no way to read its moments")

    def operation(self, name: str, argument: Any) -> list[str]:
        """An export leaves its tensors in `exported`, on rank 0."""
        raise NotImplementedError

    def save_for_another_dp(self) -> list[str]:
        return self.operation("save", "last")

    def start_on_another_dp(self) -> list[str]:
        return ["model = start()", *self.operation("load", "last")]

    def edited(self, model: str, argument: Any) -> str:
        if "parameter" in argument:
            return self.model.parameter(model, str(argument["parameter"]))
        return f"next(p for p in {model}.parameters() if p.requires_grad)"

    def loss(self) -> str:
        """Of a micro-batch, as the job has it."""
        loss = "loss_of(model, step, micro, rank)"
        if place := self.case.overflow():
            # A loss that is not finite is itself a finding.
            factor = "1e9" if self.case.dtype == "fp16" else "torch.inf"
            loss += f" * ({factor} if (step, rank) == {place} else 1)"
        return loss

    def evaluation(self, model: str = "model") -> list[str]:
        return block("with torch.no_grad():", f"loss_of({model}, step, 0, rank)")
