"""A rank's connection to its thread in the simulator."""

import os
from typing import NoReturn

from shardsim import failures
from shardsim.channel import Bytes, Channel
from shardsim.protocol import Message


class Link:
    def __init__(self, channel: Channel, place: Message) -> None:
        self.channel = channel
        self.rank: int = place["rank"]
        self.ranks: int = place["ranks"]
        self.ranks_per_node: int = place["ranks_per_node"]
        self.real_ranks: list[int] = place["real_ranks"]  # Empty if all are.
        self.poison: int = place["poison"]
        self.has_faults: bool = place["has_faults"]
        self.backend: str | None = place["backend"]  # "gloo" or "nccl", if not the simulator.
        self.store_folder: str | None = place["store_folder"]  # In which real ranks meet.
        self.is_on_one_machine: bool = place["is_on_one_machine"]
        self.is_on_gpu = self.backend == "nccl"
        self.device_type = "cuda" if self.is_on_gpu else "cpu"
        self.device = f"cuda:{self.rank % self.ranks_per_node}" if self.is_on_gpu else "cpu"
        self.process = os.getpid()
        self.was_spoiled = False  # A fault has changed something that it sent.
        self.is_replaying = False  # What runs then is ours, and no part of the job.

    def is_inherited(self) -> bool:
        """By a process that the rank has forked, such as a data loader's worker."""
        return os.getpid() != self.process

    def tell(self, message: Message, *parts: Bytes) -> None:
        if not self.is_inherited() and not self.is_replaying:
            self.channel.send(message, *parts)

    def ask(self, message: Message, *parts: Bytes) -> tuple[Message, memoryview]:
        """Does not return if the job is stopped first, so no `except` can swallow that."""
        if self.is_inherited():
            reason = "a process that a rank has forked cannot take part in collectives"
            raise failures.as_the_real_one(RuntimeError(reason))
        if self.is_replaying:
            raise failures.UnsupportedError("it starts a collective")
        with self.channel.lock:
            self.channel.send(message, *parts)
            answer, payload = self.channel.receive()
        if answer.get("do") == "stop":
            self.leave({"do": "stack", "text": failures.stack_with_advice()})
        return answer, payload

    def leave(self, final_message: Message) -> NoReturn:
        failures.flush_output()
        self.tell(final_message)
        os._exit(0)
