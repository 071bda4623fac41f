"""Tells what the frameworks have sent in a step, and what their models have called for.

Ranks are alike here, so only the first counts. harness/checks/traffic.cpp has the formulas.
"""

import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from shardsim.adapter import Demand, Followed
from shardsim.adapters import ADAPTERS
from shardsim.calls import in_backward
from shardsim.group import Start
from shardsim.patching import Function, around
from shardsim.protocol import Message

if TYPE_CHECKING:
    from shardsim.observer import Observer

FRAMEWORKS = tuple(package for adapter in ADAPTERS for package in adapter.package)
GATHERS = {name for it in ADAPTERS for name, use in it.starters.items() if use[0] == "weights"}
REDUCERS = {name for it in ADAPTERS for name in it.reducers}
# These only pass a collective on.
CARRIERS = ("shardsim.", "deepspeed.comm.", "deepspeed.utils.nvtx", "contextlib", "typing_ext")
TRAINING = {"_call_impl", "backward", "step"}
# A script has then asked for a parameter itself.
ON_REQUEST = {"__enter__", "__exit__", "__getitem__"}


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def frameworks_frames() -> list[FrameType]:
    """Of the collective that is being started, the innermost first. None if it is the script's."""
    frames: list[FrameType] = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = module_of(frame)
        if module.startswith(CARRIERS) and not module.startswith("shardsim.scenario."):
            continue
        if not module.startswith(("torch.", "deepspeed.")):
            break
        if frames or module.startswith(FRAMEWORKS):
            frames.append(frame)
        elif module.startswith("deepspeed.") or frame.f_code.co_name in TRAINING:
            break
    return frames


def is_sum_of_the_script(start: Start) -> bool:
    """Of floats, whose order another back end need not keep."""
    is_sum = start.kind in ("all_reduce", "reduce_scatter") and start.own.is_floating_point()
    return is_sum and start.own.numel() > 0 and not frameworks_frames()


def kind_of(start: Start, functions: set[str]) -> str:
    if start.kind == "broadcast" or start.own.dtype in (torch.int32, torch.int64):
        return "control"
    if start.kind == "all_gather":
        return "control" if start.note else "gather"
    if functions & GATHERS:
        return "gather"
    is_flag = start.kind == "all_reduce" and start.own.numel() <= 1 and not functions & REDUCERS
    return "control" if is_flag else "reduction"


class Traffic:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        link = observer.link
        self.is_counting = observer.observes and link.rank == 0 and not link.backend
        self.transfers: list[tuple[str, int, int, str]] = []
        # By a model's identity for its passes, or a unit's for its fetches.
        self.forward: Counter[int] = Counter()
        self.backward: Counter[int] = Counter()
        # What has been counted from each call of a model on, since the last step's last call.
        self.orders: list[list[int]] = [[]]

    def install(self) -> None:
        def backward(run: Function, *arguments: Any, **options: Any) -> Any:
            if not in_backward():
                models = self.observer.models
                self.count([it for it in models if it.reduces_now()], is_forward=False)
            return run(*arguments, **options)

        if self.is_counting:
            around(torch.autograd, "backward")(backward)

    def follow(self, model: Followed) -> None:
        self.clear()
        if self.is_counting and model.gathers:
            model.module.register_forward_pre_hook(lambda *_: self._begin_pass(model))

    def count(self, owners: Iterable[object], *, is_forward: bool) -> None:
        if not self.observer.link.is_replaying:
            identities = sorted(map(id, owners))
            (self.forward if is_forward else self.backward).update(identities)
            self.orders[-1] += identities

    def note(self, start: Start) -> None:
        # The simulator's own way to carry an uneven message.
        if not self.is_counting or start.note == "sizes":
            return
        frames = frameworks_frames()
        functions = {it.f_code.co_name for it in frames}
        if functions & TRAINING and not functions & ON_REQUEST:
            size_bytes = sum(it.nbytes for it in start.outputs)
            size_bytes *= len(start.members) if start.kind == "reduce_scatter" else 1
            origin = f"{start.kind} in {module_of(frames[0])}.{frames[0].f_code.co_name}"
            kind = kind_of(start, functions)
            self.transfers.append((kind, len(start.members), size_bytes, origin))

    def tell(self) -> None:
        """After a step. Nothing if the formulas do not cover one of the models."""
        models = self.observer.models if self.is_counting else []
        known = [(it, demand) for it in models if (demand := it.demand()) is not None]
        if known and len(known) == len(models):
            described = [self._describe(*it) for it in known]
            is_regular = len({tuple(it) for it in self.orders if it}) <= 1
            self.observer.tell(
                "traffic", transfers=self.transfers, models=described, is_regular=is_regular
            )
        self.clear()

    def clear(self) -> None:
        self.transfers = []
        self.forward.clear()
        self.backward.clear()
        del self.orders[:-1]

    def _begin_pass(self, model: Followed) -> None:
        if not self.observer.link.is_replaying:
            self.orders.append([])
        self.count([model], is_forward=True)

    def _describe(self, model: Followed, demand: Demand) -> Message:
        units = [
            (
                it.shard_numel,
                it.gathered_as.itemsize,
                it.reduced_as.itemsize if it.reduced_as else 0,
                self.forward[id(it.owner)],
                self.backward[id(it.owner)],
                it.is_gathered_after_update,
            )
            for it in demand.units
        ]
        return vars(demand) | {
            "units": units,
            "shard_ranks": model.shard_ranks(),
            "gathers_in_passes": model.gathers,
            "quantizes_weights": model.quantizes_weights(),
            "forward_passes": max(self.forward[id(model)], self.backward[id(model)]),
            # A step may do the reduction itself.
            "backward_passes": max(self.backward[id(model)], 0 if model.gathers else 1),
        }
