"""Imports the libraries once, and forks the ranks. The program's fork_server.h starts it.

However the program ends, this ends too, with all that it has started and its scratch folder.
"""

import gc
import os
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NoReturn

from shardsim import releases, sharing
from shardsim.branches import Branches
from shardsim.cases import reproducer, script
from shardsim.channel import Channel, answering_for_rank
from shardsim.launch import command, disk, isolation
from shardsim.libraries import Libraries
from shardsim.processes import (
    SET_CHILD_SUBREAPER,
    SET_PARENT_DEATH_SIGNAL,
    forget,
    kill_descendants,
    prctl,
    reap,
)
from shardsim.protocol import Message
from shardsim.real import fresh_rank, remote_rank
from shardsim.real.meeting import Meeting

CHANNEL = 3


class ForkServer:
    def __init__(self) -> None:
        self.channel = Channel(CHANNEL)
        self.scratch: str | None = None
        self.is_prepared = False
        self.branches: Branches | None = None
        self.meeting: Meeting | None = None  # With the other processes of a launcher.
        self.shared: tempfile.TemporaryDirectory[str] | None = None  # Between their machines.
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
                self.folder.cleanup()
            if self.shared is not None:
                self.shared.cleanup()
        finally:
            os._exit(0)

    def move_to(self, target: str, *words: str) -> NoReturn:
        """Starts again, under the interpreter that has the target. `words` are a job's command."""
        if words:
            variables, (program, *_) = command.split_variables(list(words))
            if "PYTHONPATH" in variables:
                variables["PYTHONPATH"] = f"{os.environ['PYTHONPATH']}:{variables['PYTHONPATH']}"
            os.environ.update(variables)
            python = command.interpreter_of(program) or shutil.which("python3")
            if not command.is_a_script(program) and python and releases.has_module(python, "torch"):
                self.start_again(python, "stay", target)
        self.settle(target)

    def settle(self, target: str, *, is_users: bool = False) -> NoReturn:
        target = releases.default_target() if target == "default" else target
        environment = (
            releases.in_this_python(target) if is_users else releases.environment_of(target)
        )
        folder = str(environment.deepspeed or "")
        self.start_again(environment.python, "serve", target, folder)

    def start_again(self, python: str, *arguments: str) -> NoReturn:
        self.channel.socket.set_inheritable(True)
        os.execv(python, [python, "-m", "shardsim.fork_server", *arguments])

    def serve(self, target: str, deepspeed_folder: str) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="shardsim-", ignore_cleanup_errors=True)
        self.scratch, self.target = self.folder.name, target
        self.deepspeed_folder, self.environment = deepspeed_folder, dict(os.environ)
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        if deepspeed_folder:
            releases.put_on_path(Path(deepspeed_folder), Path(self.scratch))
        libraries = Libraries(self.scratch)
        greeting = {"scratch": self.scratch, "process_bytes": sharing.PROCESS_BYTES}
        self.channel.send(greeting | {"target": target, "versions": libraries.versions()})
        while True:
            request, _ = self.channel.receive()
            self.channel.send(self.answer(request, libraries))

    def answer(self, request: Message, libraries: Libraries) -> Message:
        if request["do"] == "import":
            libraries.load(request["modules"], optional=request["optional"])
            self.is_prepared = False
        elif request["do"] == "read_command":
            return libraries.read_command(request)
        elif request["do"] == "import_for":
            self.is_prepared = False
            return libraries.load_for(request)
        elif request["do"] == "isolate":
            return {"isolation": libraries.isolate_again()}
        elif request["do"] == "fork":
            return {"process": self.fork(request, libraries)}
        elif request["do"] == "meet":
            self.meeting = Meeting(request)
            if request["processes"] > request["ranks_per_machine"]:
                out = Path(request["file"]).parent
                self.shared = tempfile.TemporaryDirectory(None, ".shardsim-", out, True)
                libraries.scratch = self.shared.name
            return {"scratch": libraries.scratch}
        elif request["do"] == "make_folder":
            return {"folder": tempfile.mkdtemp(dir=libraries.scratch)}
        elif request["do"] == "damage":
            disk.damage(request["isolation"], request["files"])
        elif request["do"] == "reap":
            return {"status": reap(request["process"])}
        elif request["do"] == "clear":
            kill_descendants()
        elif request["do"] == "take_branches":
            self.branches = self.branches or Branches(libraries, is_fsdp2=self.target == "fsdp2")
            return {"files": self.branches.files, "taken": self.branches.take()}
        elif request["do"] == "write_script":
            return script.answer_for(request["case"])
        elif request["do"] == "reproduce":
            return reproducer.reproduce(request, libraries.versions())
        return {}

    def fork(self, request: Message, libraries: Libraries) -> int:
        _, (descriptor,), _, _ = socket.recv_fds(self.channel.socket, 1, 1)
        processes = len(request["real_ranks"]) or request["ranks"]
        if not self.is_prepared and processes >= sharing.WORTHWHILE_PROCESSES:
            sharing.prepare_to_fork()
            self.is_prepared = True
        remote = self.meeting.take(request["rank"]) if self.meeting and request["rank"] else None
        gc.freeze()  # The collector writes to each object that it visits.
        process = os.fork()
        if process == 0:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
                self.channel.socket.close()
                with answering_for_rank(descriptor, "a rank could not start"):
                    self.place(request, descriptor, remote, libraries)
                # A rank reaps its own workers, so there is no other way to hear of them.
                os.register_at_fork(
                    after_in_child=lambda: Path(f"{self.scratch}/forked-{os.getpid()}").touch()
                )
                self.folder._finalizer.detach()  # type: ignore[attr-defined]
                libraries.be_rank(Channel(descriptor), request, self.terminal)
            finally:
                os._exit(1)
        os.close(descriptor)
        if remote:
            remote.socket.close()
        return process

    def place(
        self, place: Message, descriptor: int, remote: Channel | None, libraries: Libraries
    ) -> None:
        """Returns only if the process that has just been forked is to be the rank itself."""
        if not self.meeting and place["backend"] != "nccl":
            isolation.join(place["settings"].get("isolation"))
            return
        order = {
            "do": "start_rank",
            "place": place,
            "ranks_per_machine": self.meeting and self.meeting.launcher["ranks_per_machine"],
            "python": sys.executable,
            "variables": libraries.variables | {"PYTHONPATH": os.environ["PYTHONPATH"]},
            "deepspeed": self.deepspeed_folder,
            "modules": list(libraries.loaded),
            "is_offline": libraries.is_offline,
        }
        if self.meeting:
            self.meeting.close()
        if remote:
            remote_rank.be_proxy(order, descriptor, remote)
        fresh_rank.start(order, descriptor, self.folder.name, self.environment)


def main() -> None:
    # With the caller's folder on the path, a checkout there would stand in for any release.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    server = ForkServer()
    try:
        stage, *arguments = sys.argv[1:]
        if stage == "move":
            server.move_to(*arguments)
        if stage == "stay":
            server.settle(arguments[0], is_users=True)
        server.serve(*arguments)
    except (EOFError, ConnectionError):
        pass
    except releases.SetupError as error:
        server.channel.send({"failure": str(error), "is_bad_input": error.is_bad_input})
    except Exception:
        cause = traceback.format_exc(limit=-3).rstrip()
        server.channel.send({"failure": f"{sys.executable} could not load the target:\n{cause}"})
    finally:
        server.end()


if __name__ == "__main__":
    main()
