"""How the processes of a launcher find process 0: by a file in the output folder, then over TCP.

A process runs what process 0 tells it to, so each shows the other a secret from that file, which
only the user can read.
"""

import contextlib
import hmac
import json
import os
import socket
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from shardsim.channel import Channel
from shardsim.protocol import Message
from shardsim.releases import SetupError

SECRET_BYTES = 32
GREETING = struct.Struct(f"={SECRET_BYTES}sII")  # With the process's rank and local rank.
SECONDS_TO_GREET = 5
# Process 0 may have DeepSpeed to install first.
SECONDS_TO_OPEN = 1800


def _channel_over(connection: socket.socket) -> Channel:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return Channel(connection.detach())


class Meeting:
    """Process 0's end. Each of the others keeps one connection waiting, for its next rank."""

    def __init__(self, launcher: Message) -> None:
        self.launcher = launcher
        self.waiting: dict[int, Channel] = {}
        self.theirs, self.ours = (os.urandom(SECRET_BYTES) for _ in range(2))
        host, file = launcher["address"] or socket.gethostname(), Path(launcher["file"])
        try:
            self.listener = socket.create_server((host, 0), backlog=launcher["processes"])
        except OSError as error:
            raise SetupError(
                f"process 0 cannot listen at {host}; set MASTER_ADDR: {error}"
            ) from None
        invitation = [*self.listener.getsockname(), self.theirs.hex(), self.ours.hex()]
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as written:
            json.dump(invitation, written)
        os.replace(written.name, file)
        try:
            for rank in range(1, launcher["processes"]):
                self._await(rank)
        finally:
            file.unlink()

    def take(self, rank: int) -> Channel:
        self._await(rank)
        return self.waiting.pop(rank)

    def close(self) -> None:
        """The others end once all copies are closed."""
        self.listener.close()
        for channel in self.waiting.values():
            channel.socket.close()

    def _await(self, rank: int) -> None:
        deadline = time.monotonic() + self.launcher["timeout"]
        while rank not in self.waiting:
            if (left := deadline - time.monotonic()) <= 0:
                raise SetupError(
                    f"process {rank} did not reach process 0 at {self.listener.getsockname()[0]} "
                    f"within {self.launcher['timeout']:g} s. All must share the folder "
                    f"{Path(self.launcher['file']).parent}; MASTER_ADDR sets that address"
                )
            self.listener.settimeout(left)
            with contextlib.suppress(OSError, struct.error), self.listener.accept()[0] as caller:
                self._admit(caller)

    def _admit(self, caller: socket.socket) -> None:
        caller.settimeout(SECONDS_TO_GREET)
        secret, rank, local_rank = GREETING.unpack(caller.recv(GREETING.size))
        if not hmac.compare_digest(secret, self.theirs):
            return
        if local_rank != rank % self.launcher["ranks_per_machine"]:
            raise SetupError(
                f"process {rank} has the local rank {local_rank}, but each machine must have "
                f"{self.launcher['ranks_per_machine']} consecutive ranks, as the first has"
            )
        caller.sendall(self.ours)
        self.waiting[rank] = _channel_over(caller)


def connections(file: Path, rank: int, local_rank: int) -> Iterator[Channel]:
    """For any other process: one at a time, until process 0 has ended."""

    def connect(host: str, port: int, ours: str, theirs: str, seconds: int | None) -> Channel:
        with socket.create_connection((host, port), SECONDS_TO_GREET) as connection:
            connection.sendall(GREETING.pack(bytes.fromhex(ours), rank, local_rank))
            connection.settimeout(seconds)
            answer = connection.recv(SECRET_BYTES, socket.MSG_WAITALL)
            if not hmac.compare_digest(answer, bytes.fromhex(theirs)):
                raise ConnectionError
            return _channel_over(connection)

    deadline = time.monotonic() + SECONDS_TO_OPEN
    while True:
        # One that a killed job has left leads nowhere, and will be replaced.
        with contextlib.suppress(OSError), file.open() as opened:
            if os.fstat(opened.fileno()).st_uid == os.getuid():
                host, port, ours, theirs = json.load(opened)
                first = connect(host, port, ours, theirs, 2 * SECONDS_TO_GREET)
                break
        if time.monotonic() > deadline:
            raise SetupError(f"process {rank} found no word from process 0 in {file.parent}")
        time.sleep(0.2)
    yield first
    with contextlib.suppress(OSError):
        while True:
            yield connect(host, port, ours, theirs, None)
