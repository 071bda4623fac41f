"""The learning rates that an engine's schedule should give its groups."""

import copy
import inspect
import math
import types
import warnings
from typing import Any

from shardsim.protocol import Message

WARMUPS = ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR")


def warmup_rate(kind: str, settings: Message, group: int, base: float, steps: int) -> float:
    """Of DeepSpeed's three, after so many applied steps. `base` is the optimizer's own rate."""

    def of_group(value: Any) -> float:
        return float(value[group] if isinstance(value, list | tuple) else value)

    first: float
    if kind == "WarmupCosineLR":
        first, peak = base * settings["warmup_min_ratio"], base
    else:
        first = of_group(settings["warmup_min_lr"])
        peak = base if settings["warmup_max_lr"] is None else of_group(settings["warmup_max_lr"])
    warmup: int = max(2, settings["warmup_num_steps"])
    if steps == 0:
        return 0 if kind == "WarmupCosineLR" else first
    if steps <= warmup:
        is_linear = settings["warmup_type"] == "linear"
        return first + (peak - first) * (
            (steps - 1) / warmup if is_linear else math.log(steps, warmup)
        )
    if kind == "WarmupLR":
        return peak
    length = max(settings["total_num_steps"] - warmup, 1)
    if kind == "WarmupDecayLR":
        return float(
            first + (peak - first) * max(settings["total_num_steps"] - steps + 1, 0) / length
        )
    last = base * settings["cos_min_ratio"]
    return float(
        last + (peak - last) * math.cos(math.pi / 2 * min((steps - warmup) / length, 1)) ** 2
    )


class Schedule:
    """By formula for those three. Any other is held to a copy of it that takes one step."""

    def __init__(
        self, scheduler: Any, groups: list[Message], bases: list[float], configured: Message | None
    ) -> None:
        """`configured` has its parameters, if the configuration describes it."""
        self.scheduler = scheduler
        self.bases = bases
        self.kind = type(scheduler).__name__
        self.settings: Message | None = None
        if configured is not None and self.kind in WARMUPS:
            declared = inspect.signature(type(scheduler)).parameters
            self.settings = {key: it.default for key, it in declared.items()} | configured
        self.steps = 0
        self.next_rates: list[float] | None = None
        self.left = self.before = rates_of(groups)  # By the framework; before the last step.

    def due(self, groups: list[Message]) -> list[float] | None:
        """None if the script has set the rates itself."""
        if rates_of(groups) != self.left:
            self.settings = self.next_rates = None
        if self.settings is None or self.settings.get("last_batch_iteration", -1) != -1:
            return self.next_rates
        return [
            warmup_rate(self.kind, self.settings, *it, self.steps) for it in enumerate(self.bases)
        ]

    def foresee(self, groups: list[Message]) -> list[float] | None:
        """Before a step: the rates after it, if it is applied."""
        self.before = rates_of(groups)
        optimizer = getattr(self.scheduler, "optimizer", None)
        if self.settings is not None or optimizer is None:
            return None
        own: list[Message] = [copy.deepcopy(it | {"params": []}) for it in groups]
        stand_in = types.SimpleNamespace(
            param_groups=own,
            step=lambda: None,
            _opt_called=True,
            defaults=getattr(optimizer, "defaults", {}),
        )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                copy.deepcopy(self.scheduler, {id(optimizer): stand_in}).step()
        except Exception:  # Its step takes an argument, or it holds what cannot be copied.
            return None
        return rates_of(own)

    def after_step(
        self, groups: list[Message], foreseen: list[float] | None, *, skipped: bool
    ) -> None:
        self.steps += not skipped
        self.next_rates = self.before if skipped else foreseen
        self.left = rates_of(groups)

    def after_load(self, groups: list[Message], steps: int | None) -> None:
        """`steps` is None if the schedule was not to be restored."""
        if steps is None:
            self.settings = None
        self.steps, self.next_rates, self.left = steps or 0, None, rates_of(groups)


def rates_of(groups: list[Message]) -> list[float]:
    return [float(it["lr"]) for it in groups]
