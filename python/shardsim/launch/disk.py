"""The disk's faults, on the real files of a script's saves."""

import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardsim import failures
from shardsim.launch import isolation
from shardsim.link import Link
from shardsim.patching import Function, around
from shardsim.protocol import Message


class Disk:
    """Asks before each file of a save whether it may be written. A failure leaves half of it."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.is_saving = False  # From a save's first sign to the next pass.
        self.is_writing = False

    def install(self) -> None:
        sys.addaudithook(self._audit)

        @around(os, "fsync")
        def sync(run: Function, file: Any) -> None:
            run(file)
            descriptor = file if isinstance(file, int) else file.fileno()
            self.link.tell({"do": "synced", "file": os.readlink(f"/proc/self/fd/{descriptor}")})

    def write(self, file: object, run: Callable[[], object]) -> object:
        """For a library that does not open its file through Python."""
        is_a_path = isinstance(file, str | os.PathLike)
        if not self.is_saving or self.is_writing or self.link.is_inherited() or not is_a_path:
            return run()
        path = os.path.realpath(str(file))
        self.is_writing = True
        try:
            failure = self.link.ask({"do": "write", "file": path})[0]["error"]
            result = run()
        finally:
            self.is_writing = False
        if not failure:
            return result
        _cut(Path(path))
        code = errno.ENOSPC if os.strerror(errno.ENOSPC) in failure else errno.EIO
        raise failures.as_the_real_one(OSError(code, os.strerror(code), path))

    def _audit(self, event: str, arguments: Any) -> None:
        if event == "os.rename" and self.is_saving:
            old, new = (os.path.realpath(os.fsdecode(it)) for it in arguments[:2])
            self.link.tell({"do": "renamed", "file": old, "to": new})
        if event == "open" and self.is_saving and not self.is_writing:
            file, _, flags = arguments
            is_bytecode = failures.is_called_by("_write_atomic", "<frozen")
            is_named = not isinstance(file, int)
            if flags & os.O_TRUNC and is_named and not is_bytecode and not self.link.is_replaying:
                self.write(file, lambda: os.close(os.open(file, flags, 0o666)))


def _cut(file: Path) -> None:
    if file.is_file():
        os.truncate(file, file.stat().st_size // 2)


def _alter(file: Path) -> None:
    """One byte in the middle."""
    data = bytearray(file.read_bytes() or b"\0")
    data[len(data) // 2] ^= 0x10
    file.write_bytes(data)


DAMAGE: dict[str, Callable[[Path], None]] = {
    "corrupt_file": _alter,
    "missing_file": Path.unlink,
    "power_loss": _cut,
}


def damage(view: Message, files: dict[str, str]) -> None:
    """For the fork server, between a job's end and its restart. `files` have their faults."""
    if not files:
        return
    if (process := os.fork()) == 0:
        status = 1
        try:
            isolation.join(view)
            isolation.enter(view, lambda _: None)
            for file, fault in files.items():
                if os.path.isfile(file):
                    DAMAGE[fault](Path(file))
            status = 0
        finally:
            os._exit(status)
    if os.waitpid(process, 0)[1] != 0:
        raise OSError(f"could not apply the faults of {', '.join(files)}")
