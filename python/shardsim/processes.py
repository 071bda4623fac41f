"""Ends the fork server's children, and removes what they leave behind."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

SET_PARENT_DEATH_SIGNAL = 1
SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def forget(process: int) -> None:
    """LLVM's OpenMP leaves this shared memory behind, unless the process exits in good order."""
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{process}_{os.getuid()}")


def reap(child: int) -> int:
    """Returns its wait status. One that is already dying keeps its own."""
    os.kill(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    forget(child)
    return status


def kill_descendants() -> None:
    """Orphans become this process's children, so each round reaches one more generation."""
    while generation := children():
        for child in generation:
            os.kill(child, signal.SIGKILL)
        for child in generation:
            reap(child)
