"""The process that imports the libraries once, and forks the ranks. bridge/host.h starts it.

However the program ends, this ends too, with all that it has started and its scratch folder.
"""

import contextlib
import ctypes
import gc
import os
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from shardsim import releases, sharing
from shardsim.channel import Channel, Message

if TYPE_CHECKING:
    from shardsim.libraries import Libraries

CHANNEL = 3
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


class Host:
    def __init__(self) -> None:
        self.channel = Channel(CHANNEL)
        self.scratch: str | None = None
        self.is_prepared = False
        self.terminal = (os.dup(1), os.dup(2))
        prctl(SET_CHILD_SUBREAPER, 1)
        signal.signal(signal.SIGTERM, lambda *_: self.end())

    def end(self) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            kill_descendants()
            forget(os.getpid())
            if self.scratch is not None:
                for mark in Path(self.scratch).glob("forked-*"):
                    forget(int(mark.name.removeprefix("forked-")))
                shutil.rmtree(self.scratch, ignore_errors=True)
        finally:
            os._exit(0)

    def move_to(self, target: str) -> NoReturn:
        """Starts again, under the interpreter that has the target."""
        environment = releases.environment_of(target)
        self.channel.socket.set_inheritable(True)
        command = [environment.python, "-m", "shardsim.host", target]
        os.execv(environment.python, [*command, str(environment.deepspeed or "")])

    def serve(self, deepspeed_folder: str) -> None:
        self.scratch = tempfile.mkdtemp(prefix="shardsim-")
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        if deepspeed_folder:
            sys.path.insert(0, deepspeed_folder)
        from shardsim.libraries import Libraries

        libraries = Libraries(self.scratch)
        greeting = {"scratch": self.scratch, "process_bytes": sharing.PROCESS_BYTES}
        self.channel.send(greeting | {"versions": libraries.versions()})
        while True:
            request, _ = self.channel.receive()
            self.channel.send(self.answer(request, libraries))

    def answer(self, request: Message, libraries: "Libraries") -> Message:
        if request["do"] == "import":
            libraries.load(request["modules"], optional=request["optional"])
            self.is_prepared = False
        elif request["do"] == "import_for":
            self.is_prepared = False
            return libraries.load_for(request["script"])
        elif request["do"] == "fork":
            return {"process": self.fork(request, libraries)}
        elif request["do"] == "reap":
            return {"status": reap(request["process"])}
        elif request["do"] == "clear":
            kill_descendants()
        return {}

    def fork(self, request: Message, libraries: "Libraries") -> int:
        _, (descriptor,), _, _ = socket.recv_fds(self.channel.socket, 1, 1)
        if not self.is_prepared and request["processes"] >= sharing.WORTHWHILE_PROCESSES:
            sharing.prepare_to_fork()
            self.is_prepared = True
        gc.freeze()  # The collector writes to each object that it visits.
        process = os.fork()
        if process == 0:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
                self.channel.socket.close()
                # A rank reaps its own workers, so there is no other way to hear of them.
                os.register_at_fork(
                    after_in_child=lambda: Path(f"{self.scratch}/forked-{os.getpid()}").touch()
                )
                libraries.be_rank(Channel(descriptor), request, self.terminal)
            finally:
                os._exit(1)
        os.close(descriptor)
        return process


def main() -> None:
    # With the caller's folder on the path, a checkout there would stand in for any release.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    host = Host()
    try:
        if len(sys.argv) == 2:
            host.move_to(sys.argv[1])
        host.serve(sys.argv[2])
    except (EOFError, ConnectionError):
        pass
    except releases.SetupError as error:
        host.channel.send({"failure": str(error), "is_bad_input": error.is_bad_input})
    except Exception:
        cause = traceback.format_exc(limit=-3).rstrip()
        host.channel.send({"failure": f"{sys.executable} could not load the target:\n{cause}"})
    finally:
        host.end()


if __name__ == "__main__":
    main()
