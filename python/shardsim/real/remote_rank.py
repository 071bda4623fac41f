"""A rank that another process of the launcher runs. Each but process 0 is this program.

The fork server forks a proxy for it, which passes its bytes on and ends as it does. So the rest of
the program cannot tell it from a local one.
"""

import contextlib
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path
from typing import NoReturn

from shardsim.channel import Channel, answering_for_rank
from shardsim.processes import (
    SET_CHILD_SUBREAPER,
    SET_PARENT_DEATH_SIGNAL,
    kill_descendants,
    prctl,
    reap,
)
from shardsim.protocol import Message
from shardsim.real import fresh_rank, meeting
from shardsim.releases import SetupError

PIECE_BYTES = 1 << 20
INCONCLUSIVE = 3


def _pass_on(local: socket.socket, remote: Channel) -> None:
    with contextlib.suppress(OSError):
        while piece := local.recv(PIECE_BYTES):
            remote.send({"do": "bytes"}, piece)


def be_proxy(order: Message, descriptor: int, remote: Channel) -> NoReturn:
    local = socket.socket(fileno=descriptor)
    remote.send(order)
    signal.signal(signal.SIGUSR2, lambda *_: remote.send({"do": "interrupt"}))
    threading.Thread(target=_pass_on, args=(local, remote), daemon=True).start()
    with answering_for_rank(descriptor, f"process {order['place']['rank']} was lost"):
        message, piece = remote.receive()
        while message["do"] == "bytes":
            local.sendall(piece)
            message, piece = remote.receive()
    if (code := os.waitstatus_to_exitcode(message["status"])) < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def run_rank(remote: Channel, scratch: str) -> None:
    """Until its proxy has gone."""
    order, _ = remote.receive()
    local, its_end = socket.socketpair()
    if (process := os.fork()) == 0:
        try:
            prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
            local.close()
            with answering_for_rank(its_end.fileno(), f"{order['python']} could not start a rank"):
                fresh_rank.start(order, its_end.fileno(), scratch, dict(os.environ))
        finally:
            os._exit(1)
    its_end.close()

    def follow() -> None:
        _pass_on(local, remote)
        with contextlib.suppress(OSError):
            remote.send({"do": "ended", "status": reap(process)})

    follower = threading.Thread(target=follow)
    follower.start()
    try:
        while True:
            message, piece = remote.receive()
            with contextlib.suppress(OSError):  # The proxy is about to hear of its end.
                if message["do"] == "bytes":
                    local.sendall(piece)
                elif follower.is_alive():
                    os.kill(process, signal.SIGUSR2)
    finally:
        local.shutdown(socket.SHUT_RDWR)
        follower.join()
        local.close()
        kill_descendants()


def main() -> None:
    file, rank, local_rank = sys.argv[1:]
    prctl(SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(INCONCLUSIVE))
    try:
        with tempfile.TemporaryDirectory(prefix="shardsim-", ignore_cleanup_errors=True) as scratch:
            for remote in meeting.connections(Path(file), int(rank), int(local_rank)):
                with remote.socket, contextlib.suppress(EOFError, OSError):
                    run_rank(remote, scratch)
    except SetupError as error:
        print(f"shardsim: {error}", file=sys.stderr)
        sys.exit(INCONCLUSIVE)


if __name__ == "__main__":
    main()
