"""PyTorch's optimizers, where a script steps them itself. Only their steps are counted."""

from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from shardsim import failures
from shardsim.adapter import Adapter


class OptimizerAdapter(Adapter):
    def install(self) -> None:
        register_optimizer_step_post_hook(self._after_step)

    def _after_step(self, optimizer: Any, *_: object) -> None:
        # An engine counts its own steps. It may also take one of no length, as PyTorch's
        # checkpoints do, to make an optimizer create its state.
        is_an_engines = failures.is_called_by(None, "deepspeed/")
        if not is_an_engines and not failures.is_called_by("_init_optim_state", "torch/"):
            reason = "an optimizer stepped outside a ZeRO-3 engine of DeepSpeed's"
            self.observer.tell("not_followed", reason=reason)
            held = [each for group in optimizer.param_groups for each in group["params"]]
            self.observer.after_plain_step(held, optimizer.state)
