"""The `shardsim` back end of torch.distributed."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from shardsim.failures import UnsupportedError
from shardsim.flight import Flight
from shardsim.group import Group, Labeller
from shardsim.link import Link

NAME = "shardsim"

Tensors = Sequence[Tensor]


class Work(dist.Work):
    def __init__(self, group: Group, last: Flight | None, outputs: Tensors) -> None:
        super().__init__()
        self.group = group
        self.last = last
        self.outputs = list(outputs)

    def wait(self, timeout: object = None) -> bool:
        if self.last is not None:
            self.group.wait(self.last)
        return True

    def is_completed(self) -> bool:
        """Computing takes no time here, so to poll is to wait."""
        return self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    def get_future(self) -> Any:
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
        future.set_result(self.result())
        return future


def waits(options: Any) -> bool:
    return not getattr(options, "asyncOp", True)


def op_of(options: Any) -> Any:
    return getattr(options, "reduceOp", options if options is not None else dist.ReduceOp.SUM)


# Its stubs give overloads for Python's callers. PyTorch's own calls have one form each.
ProcessGroup: Any = dist.ProcessGroup


class SimulatedGroup(ProcessGroup):  # type: ignore[misc]
    """The names of its methods are those that PyTorch 2.11 to 2.13 call."""

    def __init__(self, group: Group) -> None:
        super().__init__(group.index, group.size)
        self.group = group
        self.pairs: dict[str, Group] = {}

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._work(tensors, self.group.broadcast(tensors[0], opts.rootRank, waits(opts)))

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        flights = [self.group.all_reduce(each, op_of(opts), waits(opts)) for each in tensors]
        return self._work(tensors, *flights)

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        flight = self.group.reduce(tensors[0], opts.rootRank, op_of(opts), waits(opts))
        return self._work(tensors, flight)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self._work(outputs[0], self.group.all_gather(outputs[0], inputs[0], waits(opts)))

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        flights = [
            self.group.all_gather([of_member[i] for of_member in outputs], own, waits(opts))
            for i, own in enumerate(inputs)
        ]
        return self._work([], *flights)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [own], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        flights = [self.group.all_gather([output], own, waits(opts)) for output, own in pairs]
        return self._work(outputs, *flights)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        flights = [
            self.group.reduce_scatter(own, terms, op_of(opts), waits(opts))
            for own, terms in zip(outputs, inputs, strict=True)
        ]
        return self._work(outputs, *flights)

    def reduce_scatter_single(self, own: Tensor, terms: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter([own], [[terms]], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self.reduce_scatter(outputs, [[terms] for terms in inputs], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._work(outputs, self.group.uneven_all_to_all(outputs, inputs, waits(opts)))

    def all_to_all_single(
        self,
        output: Tensor,
        source: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Any = None,
    ) -> Work:
        def pieces(tensor: Tensor, splits: list[int]) -> Tensors:
            if not splits and len(tensor) % self.group.size != 0:
                raise ValueError(f"{len(tensor)} rows do not divide among {self.group.size} ranks")
            return list(tensor.detach().split(splits or [len(tensor) // self.size()] * self.size()))

        # Even without splits: another member may have some.
        return self.alltoall(pieces(output, output_splits), pieces(source, input_splits), opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        into = outputs[0] if outputs else []
        return self._work(into, self.group.gather(into, inputs[0], opts.rootRank, waits(opts)))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        pieces = inputs[0] if inputs else []
        flight = self.group.scatter(outputs[0], pieces, opts.rootRank, waits(opts))
        return self._work(outputs, flight)

    def barrier(self, opts: Any = None) -> Work:
        return self._work([], self.group.barrier(waits(opts)))

    def send(self, tensors: Tensors, receiver: int, tag: int) -> Work:
        return self._pass(tensors, self.group.index, receiver, tag)

    def recv(self, tensors: Tensors, sender: int, tag: int) -> Work:
        return self._pass(tensors, sender, self.group.index, tag)

    def recv_anysource(self, *_: object) -> Work:
        raise UnsupportedError("the simulator, like NCCL, needs the sender of each message")

    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _start_coalescing(self, device: object) -> None:
        pass

    def _end_coalescing(self, device: object) -> Work:
        return self._work([], *self.group.flights)

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self.group.name

    def getGroupDesc(self) -> str:
        return self.group.name

    def _work(self, outputs: Tensors, *flights: Flight) -> Work:
        return Work(self.group, flights[-1] if flights else None, outputs)

    def _pass(self, tensors: Tensors, sender: int, receiver: int, tag: int) -> Work:
        """A broadcast in a group of the two, which has no other direction or tag."""
        group = self.group
        name = f"{group.name} from {sender} to {receiver}, tag {tag}"
        if name not in self.pairs:
            members = sorted({group.members[sender], group.members[receiver]})
            self.pairs[name] = Group(group.link, members, name, group.label)
        pair = self.pairs[name]
        flight = pair.broadcast(tensors[0], int(sender > receiver), False, "a message")
        return Work(pair, flight, tensors)


def register(link: Link, label: Labeller) -> None:
    def create(options: Any, _: object) -> SimulatedGroup:
        members = options.global_ranks_in_group or range(link.ranks)
        return SimulatedGroup(Group(link, members, options.group_id, label))

    dist.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu"])


def join(link: Link) -> None:
    """Creates the default group. Ranks meet in the simulator, so each has a store of its own."""
    dist.init_process_group(NAME, store=dist.HashStore(), rank=link.rank, world_size=link.ranks)
