"""Stands in for DeepSpeed's compiled operator for NVMe, on ordinary files.

A transfer takes place only when it is waited for, so a buffer that is used too soon is wrong.
"""

import functools
import os
from collections.abc import Callable

import torch
from torch import Tensor

from shardsim import failures
from shardsim.memory import Region, bytes_of
from shardsim.operator_stand_in import StandIn


def pin(tensor: Tensor, *_: object, **__: object) -> Tensor:
    """Only marks it. DeepSpeed sends other memory through a pinned buffer."""
    vars(tensor.untyped_storage())["is_pinned_for_io"] = True
    return tensor


def is_pinned(tensor: Tensor) -> bool:
    return "is_pinned_for_io" in vars(tensor.untyped_storage())


class Handle:
    def __init__(self) -> None:
        self.pending: list[Callable[[], int]] = []

    def sync_pread(self, buffer: Tensor, path: str, file_offset: int = 0) -> int:
        if not os.path.exists(path):
            raise failures.as_the_real_one(FileNotFoundError(f"AsyncIO cannot read {path}"))
        with open(path, "rb") as file:
            file.seek(file_offset)
            Region([buffer]).write(
                memoryview(file.read(buffer.nbytes).ljust(buffer.nbytes, b"\xff"))
            )
        return 1

    def sync_pwrite(self, buffer: Tensor, path: str, file_offset: int = 0) -> int:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(file_offset)
            file.write(bytes_of(buffer))
        return 1

    def async_pread(self, buffer: Tensor, path: str, file_offset: int = 0) -> int:
        self.pending.append(functools.partial(self.sync_pread, buffer.detach(), path, file_offset))
        return 0

    def async_pwrite(self, buffer: Tensor, path: str, file_offset: int = 0) -> int:
        self.pending.append(functools.partial(self.sync_pwrite, buffer.detach(), path, file_offset))
        return 0

    def wait(self) -> int:
        """Returns how many transfers it has completed."""
        if not self.pending:
            reason = "AsyncIO's wait aborts the process, since no transfer is pending"
            raise failures.as_the_real_one(AssertionError(reason))
        pending, self.pending = self.pending, []
        return sum(transfer() for transfer in pending)

    def new_cpu_locked_tensor(self, numel: int, example: Tensor) -> Tensor:
        return pin(torch.empty(numel, dtype=example.dtype))

    def free_cpu_locked_tensor(self, tensor: Tensor) -> bool:
        return True

    def is_pinned(self, tensor: Tensor) -> bool:
        return is_pinned(tensor)


class AsyncIO:
    def aio_handle(self, *_: object, **__: object) -> StandIn:
        return StandIn(Handle(), "AsyncIO")
