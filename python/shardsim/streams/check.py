"""Gives a rank its virtual GPU. Ranks are alike here, so only the first looks for races."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, UntypedStorage

from shardsim import failures
from shardsim.differences import Difference
from shardsim.flight import Flight
from shardsim.patching import Function, around
from shardsim.streams import wording
from shardsim.streams.operators import Operators, job_frame
from shardsim.streams.order import Event, Gpu, Stream
from shardsim.streams.races import Memory, Race, Use, has_memory

if TYPE_CHECKING:
    from shardsim.observer import Observer

API = ("Stream", "Event", "current_stream", "default_stream", "stream", "set_stream", "synchronize")
FRAMEWORKS = ("deepspeed/", "torch/")


class Streams:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        self.gpu = Gpu(self._begin)
        self.memory = Memory(self.gpu, self._note_race, lambda: wording.describe_free(observer))
        self.is_watching = False
        self.of_groups: dict[str, Stream] = {}
        self.known_races: set[object] = set()
        self.untold: list[Difference] = []

    def install(self) -> None:
        # FSDP2 takes its streams from these.
        self.lend_to(torch.cpu)
        self.lend_to(torch.accelerator, ("current_stream", "set_stream", "synchronize"))

        @around(Tensor, "record_stream")
        def record(_: Function, tensor: Any, stream: Stream) -> None:
            own = getattr(tensor, "_local_tensor", tensor)
            if self.is_watching and own.layout is torch.strided:
                self.memory.block_of(own.untyped_storage()).recorded.add(stream)

    def lend_to(self, owner: object, names: Iterable[str] = API) -> None:
        for name in names:
            lent = getattr(self.gpu, name)
            # torch.compile keeps a table of these functions, in which no two may be equal.
            setattr(owner, name, lent if isinstance(lent, type) else functools.partial(lent))

    def tell(self) -> None:
        """What has been checked and found since the last time."""
        if self.memory.count:
            self.observer.compared("streams", self.memory.count, self.untold)
            self.memory.count, self.untold = 0, []

    def keep_on_host(self, tensors: Iterable[Tensor]) -> None:
        """They would not be on the GPU."""
        for tensor in filter(has_memory, tensors) if self.is_watching else ():
            if not self.memory.is_on_host(tensor):
                self.memory.relocate(tensor.untyped_storage()).is_on_host = True

    def is_on_host(self, tensor: Tensor) -> bool:
        return self.is_watching and has_memory(tensor) and self.memory.is_on_host(tensor)

    def move_to_gpu(self, tensor: Tensor, *, non_blocking: bool) -> None:
        """It stays the same tensor here, but its past is that of the host's."""
        if not self.is_watching or not has_memory(tensor) or tensor.requires_grad:
            return
        stream, frame = self.gpu.current_stream(), job_frame(sys._getframe(2))
        self.memory.relocate(tensor.untyped_storage(), stream)
        if not non_blocking:
            stream.synchronize()
        elif frame is not None:
            use = Use(
                stream, stream.advance(), True, "a copy from the host", frame.f_code, frame.f_lineno
            )
            self.memory.use(tensor, use)

    def run_collective(self, group: str, flights: Iterable[Flight], *, waits: bool) -> Event:
        """Returns its end."""
        if group not in self.of_groups:
            self.of_groups[group] = self.gpu.Stream(name="the stream of a process group")
        own, current = self.of_groups[group], self.gpu.current_stream()
        own.wait_stream(current)
        stream = current if waits else own
        stream.wait_stream(own)
        number, frame = stream.advance(), sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(failures.PACKAGE):
            frame = frame.f_back
        if self.is_watching and (caller := job_frame(frame)):
            use = Use(stream, number, False, "a collective", caller.f_code, caller.f_lineno)
            for flight in flights:
                for region, writes in ((flight.source, False), (flight.target, True)):
                    for tensor in filter(has_memory, region.tensors):
                        self.memory.use(tensor, use._replace(writes=writes))
                        # The group keeps its tensors until the wait.
                        self.memory.block_of(tensor.untyped_storage()).recorded.add(own)
        own.wait_stream(stream)
        return own.record_event()

    def _begin(self) -> None:
        """With one stream there is no race, so nothing is watched until there is a second."""
        link = self.observer.link
        is_wanted = self.observer.observes or self.observer.settings.get("is_test")
        can_watch = link.rank == 0 and not link.is_inherited() and not link.backend
        if self.is_watching or not is_wanted or not can_watch:
            return
        self.is_watching = True
        # Under a mode, torch.compile leaves the job's functions alone, and would compile ours.
        torch.compiler.set_stance("force_eager")
        contextlib.ExitStack().enter_context(Operators(link, self.memory))  # For good.
        os.register_at_fork(after_in_child=torch._C._pop_torch_dispatch_stack)
        self._hook_what_is_no_operator()

    def _hook_what_is_no_operator(self) -> None:
        gpu, memory = self.gpu, self.memory

        def caller() -> str | None:
            """The job's file that has made the call, if one has."""
            frame = None if self.observer.link.is_replaying else job_frame(sys._getframe(1))
            return frame and failures.short_path(frame.f_code.co_filename)

        @around(torch.autograd, "_engine_run_backward")
        def backward(run: Function, *arguments: Any, **options: Any) -> Any:
            with (
                contextlib.nullcontext() if self.observer.link.is_replaying else gpu.backward_pass()
            ):
                return run(*arguments, **options)

        @around(UntypedStorage, "resize_")
        def resize(run: Function, storage: UntypedStorage, size_bytes: int) -> Any:
            result = run(storage, size_bytes)
            memory.allocate(storage, gpu.current_stream())
            return result

        def to_host(run: Function, tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            if has_memory(tensor) and caller() and not memory.is_on_host(tensor):
                gpu.current_stream().synchronize()
            return run(tensor, *arguments, **options)

        for name in ("cpu", "tolist", "numpy"):
            around(Tensor, name)(to_host)

        @around(Tensor, "to")
        def from_host(run: Function, tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            """The result is the same memory here, so the copy has to count as ended."""
            is_move = "device" in options or isinstance([*arguments, None][0], str | torch.device)
            if is_move and has_memory(tensor) and (file := caller()):
                # What a script moves, such as its batch, is taken to come from the host.
                waits = not file.startswith(FRAMEWORKS) and not options.get("non_blocking")
                if waits or memory.is_on_host(tensor):
                    gpu.current_stream().synchronize()
            return run(tensor, *arguments, **options)

        @around(torch, "tensor")
        def create(run: Function, *arguments: Any, **options: Any) -> Any:
            tensor, file = run(*arguments, **options), caller() or ""
            # "cpu" is the GPU's name too, but PyTorch's optimizers mean the host by it.
            if options.get("device") in (None, "cpu" if file.startswith("torch/optim/") else None):
                self.keep_on_host([tensor] if tensor.dim() == 0 else [])
            elif file:
                gpu.current_stream().synchronize()
            return tensor

    def _note_race(self, race: Race) -> None:
        """Races are equal if they are between the same lines, or about the same block."""
        block = self.memory.block_of(race.storage)
        lines = frozenset((it.code, it.line) for it in (race.first, race.second))
        if lines not in self.known_races and not block.has_raced:
            self.untold.append(wording.describe_race(self.observer, race))
        self.known_races.add(lines)
        block.has_raced = True
